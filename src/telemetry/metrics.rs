//! Counters are bumped where things happen. Gauges are worked out from the caches at each scrape, so a series
//! cannot outlive its object.

use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

/// Label values are static, so error text and object names cannot get into them.
type Fixed<const N: usize> = [(&'static str, &'static str); N];
type Named<const N: usize> = [(&'static str, String); N];
type Survey = Box<dyn Fn(&Gauges) + Send>;

pub struct Metrics {
    registry: Registry,
    survey: Mutex<Option<Survey>>,
    gauges: Gauges,
    pub leader: Gauge,
    pub drains_finished: Family<Fixed<1>, Counter>,
    pub drain_duration: Histogram,
    pub evictions: Family<Fixed<1>, Counter>,
    pub reconcile_errors: Family<Fixed<2>, Counter>,
    pub api_requests: Family<Named<2>, Counter>,
}

pub struct Gauges {
    pub drains: Family<Fixed<1>, Gauge>,
    pub queue_length: Family<Fixed<1>, Gauge>,
    pub blockers: Family<Fixed<2>, Gauge>,
    pub timed_out: Family<Named<1>, Gauge>,
    pub needs_action: Family<Named<1>, Gauge>,
    pub machines: Family<Fixed<1>, Gauge>,
    pub hook_held_seconds: Family<Named<2>, Gauge>,
    pub undecodable: Family<Fixed<1>, Gauge>,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("decant");
        let r = &mut registry;
        let drain_duration = Histogram::new([1., 5., 15., 30., 60., 120., 300., 600., 1800., 3600., 14400.]);
        r.register("drain_duration_seconds", "Time from the start of evicting to Drained=True", drain_duration.clone());
        Self {
            survey: Mutex::default(),
            gauges: Gauges {
                drains: add(r, "drains", "NodeDrains by phase"),
                queue_length: add(r, "queue_length", "NodeDrains that wait for their turn, by reason"),
                blockers: add(r, "blockers", "Blockers listed in NodeDrains, by reason"),
                timed_out: add(r, "drain_timed_out", "1 for a node with an unfinished drain past its timeout"),
                needs_action: add(r, "drain_needs_action", "1 for a node with a blocker that needs a person to act"),
                machines: add(r, "machines", "Machines by phase"),
                hook_held_seconds: add(r, "hook_held_seconds", "How long hooks have held a deleting Machine"),
                undecodable: add(r, "undecodable_objects", "Stored objects that cannot be read, by kind"),
            },
            leader: add(r, "leader", "1 if this replica is the leader"),
            drains_finished: add(r, "drains_finished", "Drains that ended, by result"),
            drain_duration,
            evictions: add(r, "evictions", "Evictions and forced deletions, by outcome"),
            reconcile_errors: add(r, "reconcile_errors", "Passes that failed, by controller and category"),
            api_requests: add(r, "api_requests", "Requests to the API server, by method and status code"),
            registry,
        }
    }

    /// Sets what fills the gauges. Only the leader has one.
    pub fn set_survey(&self, survey: Option<Survey>) {
        *self.survey.lock() = survey;
    }

    pub fn render(&self) -> String {
        let survey = self.survey.lock();
        let Gauges {
            drains,
            queue_length,
            blockers,
            timed_out,
            needs_action,
            machines,
            hook_held_seconds,
            undecodable,
        } = &self.gauges;
        for family in [drains, queue_length, machines, undecodable] {
            family.clear();
        }
        blockers.clear();
        timed_out.clear();
        needs_action.clear();
        hook_held_seconds.clear();
        if let Some(survey) = &*survey {
            survey(&self.gauges);
        }
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
