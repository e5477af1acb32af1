//! Protocol-independent helpers.

pub mod atomic_file;
pub mod input_file;
pub mod json;
pub mod text;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even if it is poisoned, so that a panic in another thread does not prevent clean-up.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
