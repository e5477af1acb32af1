//! A mutex for state shared between concurrent requests.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A mutex for short, synchronous access. It is never held across an `await`.
#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
