//! Lists the objects of one of decant's kinds for `decant forget`. During an uninstall, the kind's
//! CustomResourceDefinition may already be gone, and that must not count as an error.

use std::sync::Arc;

use decant_api::names;
use decant_core::{Cached, Result};
use decant_runtime::{Client, Store};

/// Refills `store`, a local copy of the objects, from the API server and returns the objects. A kind that is not
/// installed has no objects, even for a user who may not list that kind.
///
/// The API server checks a user's permissions before it looks for the kind, so a 403 does not show that the kind
/// exists. API discovery does show that, and every user may read discovery.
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
