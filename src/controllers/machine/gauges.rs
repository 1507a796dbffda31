//! The Prometheus gauges about Machines. Their values are computed at each scrape from the controller's cache of
//! Machines, so no reconcile has to update them.
//!
//! `hook_held_seconds` is how long a Machine's deletion has been waiting for the owners of hooks to remove them.

use std::sync::Arc;

use decant_api::{ConditionType, Reason};
use decant_core::Custom;
use decant_runtime::{clock, telemetry::metrics::ScrapeGuard};

use super::{hooks::HookPoint, stores::MachineStores};
use crate::cluster::undecodable::UndecodableGauge;

/// Registers the gauges. They are updated at each scrape until the returned guard is dropped.
pub fn export(stores: &Arc<MachineStores>) -> ScrapeGuard {
    let (metrics, stores) = (&stores.cluster.client.metrics, stores.clone());
    let machines = metrics.scraped_gauge("machines", "Machines by phase");
    let hook_held_seconds = metrics.scraped_gauge("hook_held_seconds", "How long hooks have held a deleting Machine");
    let undecodable = UndecodableGauge::new(metrics);
    metrics.on_scrape(move || {
        for machine in stores.machines.all() {
            let Some(status) = &machine.status else { continue };
            if let Some(phase) = status.phase {
                machines.with(&[("phase", phase.into())]).inc();
            }
            for (r#type, point) in
                [(ConditionType::Drainable, HookPoint::PreDrain), (ConditionType::Terminable, HookPoint::PreTerminate)]
            {
                if let Some(held) =
                    status.conditions.get(r#type).filter(|held| held.known_reason() == Some(Reason::HookPresent))
                {
                    let seconds = (clock::now() - held.last_transition_time).num_seconds().max(0);
                    hook_held_seconds.with(&[("machine", machine.name()), ("hook", &point.to_string())]).set(seconds);
                }
            }
        }
        undecodable.count(&stores.machines);
    })
}
