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

pub struct UndecodableGauge(Series<Gauge>);

impl UndecodableGauge {
    pub fn new(metrics: &Metrics) -> Self {
        Self(metrics.scraped_gauge("undecodable_objects", "Stored objects that cannot be read, by kind"))
    }

    pub fn count<T: Cached>(&self, store: &Store<T>) {
        self.0.with(&[("kind", store.query().kind())]).set(store.undecodable().len().try_into().unwrap_or(i64::MAX));
    }
}
