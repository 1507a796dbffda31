//! Reports objects that the API server has stored but decant cannot parse. A store (a watch cache) sets such an object
//! aside, and decant does not act on it. This file makes the objects visible through an Event and a gauge.

use decant_api::EventReason;
use decant_core::{Cached, Undecodable};
use decant_rules::model::Event;
use decant_runtime::{
    Notice, Recorder, Store,
    telemetry::metrics::{Metrics, Series},
};
use futures::StreamExt;
use prometheus_client::metrics::gauge::Gauge;

/// Returns the objects of `store` that cannot be parsed, each with the name of its kind.
pub fn list<T: Cached>(store: &Store<T>) -> Vec<(String, std::sync::Arc<Undecodable>)> {
    store.undecodable().into_iter().map(|object| (store.query().kind().to_owned(), object)).collect()
}

/// Records a warning Event for each object of `store` that cannot be parsed, and again if the cause changes. The future
/// never completes.
pub async fn report<T: Cached>(store: &Store<T>, events: &Recorder) {
    let mut notices = store.notices();
    // This has the UID and the cause of each object that has been reported. `once_per` alone is not enough: it only
    // makes the API server reject a repeat until the first Event expires, and each repeat would still be logged and
    // sent. `once_per` covers a restart, which empties this list.
    let mut reported = Vec::new();
    loop {
        let objects = store.undecodable();
        for object in objects.iter().filter(|object| !reported.contains(&(object.uid.clone(), object.cause.clone()))) {
            let message =
                format!("decant cannot read this object, and leaves it alone until it is corrected: {}", object.cause);
            let event = Event::warning(EventReason::Undecodable, message).once_per(&object.cause);
            events.record(store.query(), object.identity(), &event);
        }
        reported = objects.iter().map(|object| (object.uid.clone(), object.cause.clone())).collect();
        // A store reports an object that it cannot parse with `Notice::Reset`, so ordinary changes are skipped.
        while let Some(Notice::Changed { .. }) = notices.next().await {}
    }
}

/// The number of objects of each kind that cannot be parsed. The gauge is emptied at the start of each scrape.
pub struct UndecodableGauge(Series<Gauge>);

impl UndecodableGauge {
    pub fn new(metrics: &Metrics) -> Self {
        Self(metrics.scraped_gauge("undecodable_objects", "Stored objects that cannot be read, by kind"))
    }

    /// Sets the gauge for the kind of `store`. Call this from a function that is passed to `Metrics::on_scrape`,
    /// because a value that is set at any other time is cleared before a scrape reads it.
    pub fn count<T: Cached>(&self, store: &Store<T>) {
        self.0.with(&[("kind", store.query().kind())]).set(store.undecodable().len().try_into().unwrap_or(i64::MAX));
    }
}
