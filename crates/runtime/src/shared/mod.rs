//! Lets tasks that need the same value, or the same request, at the same time share it instead of each making its own.

pub(crate) mod by_key;
pub(crate) mod read;
