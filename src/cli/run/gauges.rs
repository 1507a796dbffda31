//! Fills the gauges from the caches, at each scrape.

use crate::{
    api::{self, ConditionType, DrainPhase, Reason},
    cluster::{Caches, Custom},
    machine::hooks::Point,
    telemetry::metrics::Gauges,
};

pub fn survey(caches: &Caches, gauges: &Gauges) {
    let now = api::now();
    for drain in caches.drains.all() {
        let phase = drain.status.as_ref().and_then(|status| status.phase).unwrap_or(DrainPhase::Queued);
        gauges.drains.get_or_create(&[("phase", phase.into())]).inc();
        if phase == DrainPhase::Queued {
            let reason = drain.drained().and_then(api::Condition::known_reason).unwrap_or(Reason::Queued);
            gauges.queue_length.get_or_create(&[("reason", reason.into())]).inc();
        }
        let node = [("node", drain.spec.node_name.clone())];
        if drain.has_timed_out(now) && !drain.is_deleting() {
            gauges.timed_out.get_or_create(&node).set(1);
        }
        for blocker in drain.blockers() {
            let needs_action = if blocker.needs_action { "true" } else { "false" };
            gauges.blockers.get_or_create(&[("reason", blocker.reason.into()), ("needs_action", needs_action)]).inc();
            if blocker.needs_action {
                gauges.needs_action.get_or_create(&node).set(1);
            }
        }
    }
    for machine in caches.machines.all() {
        let Some(status) = &machine.status else { continue };
        if let Some(phase) = status.phase {
            gauges.machines.get_or_create(&[("phase", phase.into())]).inc();
        }
        for (r#type, point) in
            [(ConditionType::Drainable, Point::PreDrain), (ConditionType::Terminable, Point::PreTerminate)]
        {
            if let Some(held) =
                status.conditions.get(r#type).filter(|held| held.known_reason() == Some(Reason::HookPresent))
            {
                let labels = [("machine", machine.name().to_owned()), ("hook", point.to_string())];
                gauges
                    .hook_held_seconds
                    .get_or_create(&labels)
                    .set((now - held.last_transition_time).num_seconds().max(0));
            }
        }
    }
    for kind in ["DrainPolicy", "Machine", "NodeDrain"] {
        gauges.undecodable.get_or_create(&[("kind", kind)]).set(0);
    }
    for (kind, _) in caches.undecodable() {
        gauges.undecodable.get_or_create(&[("kind", kind)]).inc();
    }
}
