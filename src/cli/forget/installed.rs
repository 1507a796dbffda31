//! Listing one of decant's kinds during an uninstall, when its CustomResourceDefinition may be gone already.

use std::sync::Arc;

use decant_api::names;
use decant_core::{Cached, Result};
use decant_runtime::{Client, Store};

/// Lists the store's objects afresh. A kind that is not installed has no objects, even for a user who may not list it.
///
/// The API server checks a user's rights before it looks for the kind, so a refusal does not show that the kind exists.
/// Discovery does, and every user may read it.
pub async fn list<T: Cached>(client: &Client, store: &Store<T>) -> Result<Vec<Arc<T>>> {
    match store.relist().await {
        Err(error) if error.is_forbidden() || error.is_unknown_kind() => {
            if !matches!(client.discover(names::GROUP, store.query().kind()).await, Ok(None)) {
                return Err(error);
            }
            store.assume_empty();
            Ok(Vec::new())
        }
        listed => listed,
    }
}
