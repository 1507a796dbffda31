//! Sharing one value, or one request, among the tasks that want it at the same time.

pub(crate) mod by_key;
pub(crate) mod read;
