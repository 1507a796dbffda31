//! decant's Prometheus metrics. The process has one [`Registry`], and a [`Metrics`] handle for each cluster that it
//! serves.
//!
//! Each module declares its own metrics. Counters are increased where the counted thing happens. Gauges that describe
//! objects are computed at each scrape, so that a series cannot outlive its object.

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

/// All the metrics of the process, for every cluster.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<Families>>);

#[derive(Default)]
struct Families {
    exposed: registry::Registry,
    /// The metric families by name. All clusters share each family, because a scrape may list a metric only once.
    by_name: HashMap<&'static str, Box<dyn Any + Send>>,
    cleared_at_each_scrape: HashMap<&'static str, Family<LabelSet, Gauge>>,
    on_scrape: Vec<Weak<OnScrape>>,
}

impl Registry {
    /// Returns the handle for one cluster's metrics. If the cluster has a `name`, its series get the label `cluster`.
    pub fn for_cluster(&self, name: Option<&str>) -> Metrics {
        let cluster = name.map(|name| Arc::new(NamedCluster { name: name.to_owned(), removers: Mutex::default() }));
        Metrics { registry: self.clone(), cluster }
    }

    /// Computes the scraped gauges, and returns all metrics in the OpenMetrics text format.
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

/// The handle through which modules declare the metrics of one cluster.
#[derive(Clone, Default)]
pub struct Metrics {
    registry: Registry,
    cluster: Option<Arc<NamedCluster>>,
}

/// A cluster whose series have the label `cluster`. Such clusters come and go, so their series are removed when the
/// last handle that could update them is dropped.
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

/// Keeps a function that was passed to [`Metrics::on_scrape`] registered, until this guard is dropped.
#[must_use]
pub struct ScrapeGuard(#[expect(dead_code, reason = "held for its drop")] Arc<OnScrape>);

impl Metrics {
    /// Returns the handle for another cluster's metrics, in the same registry.
    pub fn for_cluster(&self, name: &str) -> Self {
        self.registry.for_cluster(Some(name))
    }

    /// Returns the name of the cluster, if its series have the label `cluster`.
    pub fn cluster_name(&self) -> Option<&str> {
        self.cluster.as_ref().map(|named| named.name.as_str())
    }

    /// Returns a span that gives log lines the same `cluster` field as this cluster's series.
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

    /// Declares a gauge that is emptied at the start of each scrape. A function that is passed to
    /// [`Metrics::on_scrape`] fills it again.
    pub fn scraped_gauge(&self, name: &'static str, help: &str) -> Series<Gauge> {
        let series = self.gauge(name, help);
        self.registry.0.lock().cleared_at_each_scrape.insert(name, series.family.clone());
        Series { is_cleared_at_each_scrape: true, ..series }
    }

    /// Declares a histogram of durations, with buckets from one second to four hours.
    pub fn seconds_histogram(&self, name: &'static str, help: &str) -> Series<Histogram> {
        self.series(name, help, || Histogram::new([1., 5., 15., 30., 60., 120., 300., 600., 1800., 3600., 14400.]))
    }

    /// Declares a histogram of durations, with buckets from a millisecond to five seconds.
    pub fn latency_histogram(&self, name: &'static str, help: &str) -> Series<Histogram> {
        self.series(name, help, || Histogram::new([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1., 2., 5.]))
    }

    /// Calls `fill` at each scrape, until the returned guard is dropped.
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
    /// Returns the series with these labels, and creates it if necessary. Never use error text as a label's value,
    /// because each distinct value creates a series.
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
