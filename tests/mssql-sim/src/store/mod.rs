//! What the server holds: databases, their catalogs and their rows.

pub mod access;
pub mod admission;
pub mod catalog;
pub mod database;
pub mod locks;
pub mod redo;
pub mod replicas;
pub mod security;
pub mod server;
pub mod table;
pub mod tracking;
pub mod transaction;
pub mod tree;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic on one connection must not take the others down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Orders a tree's items by part of their fields.
macro_rules! ordered_by {
    ($item:ty, |$this:ident| $key:expr) => {
        impl Ord for $item {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                let $this = self;
                let mine = $key;
                let $this = other;
                Ord::cmp(&mine, &$key)
            }
        }
        impl PartialOrd for $item {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }
        impl PartialEq for $item {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }
        impl Eq for $item {}
    };
}
pub(crate) use ordered_by;
