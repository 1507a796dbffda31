//! Writes the status of one of decant's objects. If the API server refuses the write, this file reports the refusal in
//! an Event and an annotation, because the object would otherwise seem to be stuck for no reason.

use std::sync::Arc;

use decant_api::{EventReason, names};
use decant_core::{Error, Finalized, Result, text};
use decant_rules::model::Event;
use decant_runtime::Store;
use serde::Serialize;
use serde_json::json;

use super::stores::Cluster;

impl Cluster {
    /// Replaces the status, provided that the object is unchanged since it was read. Returns the object as the status
    /// write left it, or `None` if the object is gone.
    ///
    /// A refusal cannot be reported in the status, so it goes in an Event and in an annotation that decant's commands
    /// show. The next successful write removes the annotation with a further patch, which the returned copy does not
    /// show.
    pub async fn write_status<T: Finalized>(
        &self,
        store: &Store<T>,
        object: &T,
        status: &impl Serialize,
    ) -> Result<Option<Arc<T>>> {
        let annotation = |value: Option<&str>| json!({"metadata": {"annotations": {names::STATUS_REFUSED: value}}});
        let is_annotated = |object: &T| object.is_annotated(&[names::STATUS_REFUSED]);
        // A conflict, a deleted object, throttling (429) and an error without an HTTP status are not refusals.
        let is_refusal = |error: &Error| !error.is_stale() && error.code().is_some_and(|code| code != 429);
        let written = store.set_status(object, status).await;
        // The annotation is only for people, so a failure to patch it is ignored. The next status write tries again.
        match &written {
            Ok(Some(stored)) if is_annotated(stored) => drop(store.patch(stored, annotation(None)).await),
            Err(error) if is_refusal(error) && !is_annotated(object) => {
                let cause = text::shorten(&error.to_string(), 500);
                let message =
                    format!("decant cannot write the status, and starts nothing that it cannot record: {cause}");
                // The key is constant, so the object gets no second Event of this kind until the first has expired.
                self.events.on(object, &Event::warning(EventReason::StatusRefused, &message).once_per("status"));
                drop(store.patch(object, annotation(Some(&message))).await);
            }
            _ => {}
        }
        written
    }
}
