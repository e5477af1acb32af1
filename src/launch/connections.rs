//! A run's open connections, and the results of its closed ones.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::client::{Connection, ConnectionResult};
use crate::util::lock;

#[derive(Default)]
pub(crate) struct ConnectionRegistry {
    open: Mutex<Vec<Connection>>,
    results: Mutex<Vec<ConnectionResult>>,
    opened_count: AtomicUsize,
}

impl ConnectionRegistry {
    /// Returns the number of the next connection, counted from 1.
    pub fn allocate_number(&self) -> usize {
        self.opened_count.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn register_connection(&self, connection: &Connection) {
        lock(&self.open).push(connection.clone());
    }

    pub fn close_connection(&self, connection: &Connection) {
        let result = connection.close();
        lock(&self.results).extend(result);
        lock(&self.open).retain(|open| open != connection);
    }

    pub fn close_all(&self) {
        let open = lock(&self.open).clone();
        for connection in &open {
            self.close_connection(connection);
        }
    }

    pub fn take_results(&self) -> Vec<ConnectionResult> {
        std::mem::take(&mut lock(&self.results))
    }
}
