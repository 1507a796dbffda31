//! Finds the latest DrainRecord of a request.
//!
//! The API server has to read every record to answer a list, even one with a label selector. When many requests end
//! together, a list for each could overload it. Callers therefore share their lists, and the lists are paced.

use std::{collections::HashMap, sync::Arc};

use decant_api::{Time, names};
use decant_core::{Metadata, Result, Version};
use decant_rules::model::kinds;
use decant_runtime::{Client, SharedRead};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// The pause after a list is this many times as long as the list took.
const PAUSE_PER_LIST: u32 = 4;

/// The creation time, the resourceVersion and the name of a record. Of two records, the later is the greater.
type Found = (Time, Version, String);

#[derive(Default)]
pub struct RecordFinder {
    latest_by_request: SharedRead<Result<Arc<HashMap<String, Found>>>>,
    next_list_at: Mutex<Option<Instant>>,
}

impl RecordFinder {
    /// Returns the name of the latest record with this request ID, if there is any.
    pub async fn latest(&self, client: &Client, request_id: &str) -> Result<Option<String>> {
        let latest = self.latest_by_request.get(self.list(client)).await?;
        Ok(latest.get(request_id).map(|(.., name)| name.clone()))
    }

    async fn list(&self, client: &Client) -> Result<Arc<HashMap<String, Found>>> {
        let due = self.next_list_at.lock().unwrap_or_else(Instant::now);
        sleep_until(due).await;
        let (began, mut latest) = (Instant::now(), HashMap::<String, Found>::new());
        let take = |Metadata { meta, .. }: Metadata| {
            let found = (meta.created(), meta.resource_version, meta.name.clone());
            let request_id = meta.labels.get(names::REQUEST_ID).unwrap_or_default();
            if latest.get(request_id).is_none_or(|earlier| *earlier < found) {
                latest.insert(request_id.to_owned(), found);
            }
        };
        let listed = client.for_each_metadata(&kinds::records().with_labels(names::REQUEST_ID.to_owned()), take).await;
        *self.next_list_at.lock() = Some(Instant::now() + began.elapsed() * PAUSE_PER_LIST);
        listed.map(|()| Arc::new(latest))
    }
}
