//! One [`Registry`] for the process, and a [`Metrics`] for each cluster that it serves.
//!
//! Each module declares its own metrics. Counters are increased where things happen. Gauges of objects are worked out at
//! each scrape, so that a series cannot outlive its object.

use std::{
    any::Any,
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry,
};
use tracing::{Span, error_span};

type LabelSet = Vec<(&'static str, String)>;
type OnScrape = dyn Fn() + Send + Sync;

#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<Families>>);

#[derive(Default)]
struct Families {
    exposed: registry::Registry,
    /// Clusters share each family, since a scrape may name a metric only once.
    by_name: HashMap<&'static str, Box<dyn Any + Send>>,
    cleared_at_each_scrape: HashMap<&'static str, Family<LabelSet, Gauge>>,
    on_scrape: Vec<Weak<OnScrape>>,
}

impl Registry {
    /// The series of a cluster that has a name get the label `cluster`.
    pub fn for_cluster(&self, name: Option<&str>) -> Metrics {
        let cluster = name.map(|name| Arc::new(NamedCluster { name: name.to_owned(), removers: Mutex::default() }));
        Metrics { registry: self.clone(), cluster }
    }

    pub fn render(&self) -> String {
        let families = &mut *self.0.lock();
        families.cleared_at_each_scrape.values().for_each(Family::clear);
        families.on_scrape.retain(|fill| fill.strong_count() > 0);
        for fill in families.on_scrape.iter().filter_map(Weak::upgrade) {
            fill();
        }
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &families.exposed);
        text
    }
}

#[derive(Clone, Default)]
pub struct Metrics {
    registry: Registry,
    cluster: Option<Arc<NamedCluster>>,
}

/// Its series go with the last thing that could change them, since such clusters come and go.
struct NamedCluster {
    name: String,
    removers: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Drop for NamedCluster {
    fn drop(&mut self) {
        self.removers.get_mut().drain(..).for_each(|remove| remove());
    }
}

/// One cluster's series of one metric.
#[derive(Clone)]
pub struct Series<M> {
    family: Family<LabelSet, M>,
    cluster: Option<Arc<NamedCluster>>,
    is_cleared_at_each_scrape: bool,
}

/// Keeps a function of [`Metrics::on_scrape`] in use until it is dropped.
#[must_use]
pub struct ScrapeGuard(#[expect(dead_code, reason = "held for its drop")] Arc<OnScrape>);

impl Metrics {
    /// Another cluster's, in the same registry.
    pub fn for_cluster(&self, name: &str) -> Self {
        self.registry.for_cluster(Some(name))
    }

    /// Gives log lines the field `cluster` that the series have.
    pub fn span(&self) -> Span {
        self.cluster
            .as_ref()
            .map_or_else(Span::none, |named| error_span!(parent: None, "cluster", cluster = named.name))
    }
    pub fn counter(&self, name: &'static str, help: &str) -> Series<Counter> {
        self.series(name, help, Counter::default)
    }

    pub fn gauge(&self, name: &'static str, help: &str) -> Series<Gauge> {
        self.series(name, help, Gauge::default)
    }

    /// A gauge that is empty at the start of each scrape, for a function of [`Metrics::on_scrape`] to fill.
    pub fn scraped_gauge(&self, name: &'static str, help: &str) -> Series<Gauge> {
        let series = self.gauge(name, help);
        self.registry.0.lock().cleared_at_each_scrape.insert(name, series.family.clone());
        Series { is_cleared_at_each_scrape: true, ..series }
    }

    /// With buckets from a second to four hours.
    pub fn seconds_histogram(&self, name: &'static str, help: &str) -> Series<Histogram> {
        self.series(name, help, || Histogram::new([1., 5., 15., 30., 60., 120., 300., 600., 1800., 3600., 14400.]))
    }

    pub fn on_scrape(&self, fill: impl Fn() + Send + Sync + 'static) -> ScrapeGuard {
        let fill: Arc<OnScrape> = Arc::new(fill);
        self.registry.0.lock().on_scrape.push(Arc::downgrade(&fill));
        ScrapeGuard(fill)
    }

    fn series<M: 'static>(&self, name: &'static str, help: &str, new: fn() -> M) -> Series<M>
    where
        Family<LabelSet, M>: registry::Metric + Clone,
    {
        let families = &mut *self.registry.0.lock();
        let known = families.by_name.get(name).and_then(|family| family.downcast_ref::<Family<LabelSet, M>>());
        let family = known.cloned().unwrap_or_else(|| {
            let family = Family::new_with_constructor(new);
            families.exposed.register(format!("decant_{name}"), help, family.clone());
            families.by_name.insert(name, Box::new(family.clone()));
            family
        });
        Series { family, cluster: self.cluster.clone(), is_cleared_at_each_scrape: false }
    }
}

impl<M: Clone + Send + Sync + 'static> Series<M> {
    /// The series with these labels, which exists from now on. Error text must not be a label's value.
    pub fn with(&self, labels: &[(&'static str, &str)]) -> M {
        let cluster = self.cluster.as_ref().map(|named| ("cluster", named.name.as_str()));
        let labels: LabelSet = cluster.iter().chain(labels).map(|(key, value)| (*key, (*value).to_owned())).collect();
        if let Some(named) = &self.cluster
            && !self.is_cleared_at_each_scrape
            && self.family.get(&labels).is_none()
        {
            let (family, labels) = (self.family.clone(), labels.clone());
            named.removers.lock().push(Box::new(move || _ = family.remove(&labels)));
        }
        self.family.get_or_create(&labels).clone()
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn clusters_share_a_metric_and_a_scraped_series_goes_with_its_guard() {
        let registry = Registry::default();
        let [own, other] = [None, Some("east")].map(|cluster| {
            let metrics = registry.for_cluster(cluster);
            let things = metrics.scraped_gauge("things", "Things");
            if cluster.is_some() {
                metrics.counter("deeds", "Deeds").with(&[]).inc();
            }
            metrics.on_scrape(move || _ = things.with(&[]).inc())
        });
        registry.render();
        let series = |text: String| text.lines().filter(|line| line.starts_with("decant")).map(str::to_owned).collect();
        let both: std::collections::BTreeSet<_> = series(registry.render());
        assert_eq!(
            Vec::from_iter(both),
            ["decant_deeds_total{cluster=\"east\"} 1", "decant_things 1", "decant_things{cluster=\"east\"} 1"]
        );
        assert_eq!(registry.render().matches("# TYPE decant_things").count(), 1);
        drop(other);
        assert_eq!(Vec::from_iter(series(registry.render())), ["decant_things 1"]);
        drop(own);
    }
}
