//! Tells the rollout controller whether a NodeRollout's worker is still running. The worker here is a `decant rollout
//! start` process that does the work on each node itself, in place of a Job. This file does no I/O.
//!
//! The worker renews an annotation of the rollout (the heartbeat), and removes it on exit. The controller looks only at
//! whether the value changes, so the clock of the worker's machine does not matter.

use chrono::TimeDelta;
use decant_api::{ConditionType, NodeRollout, Reason, Time, names};
use decant_core::{Custom, stamp};

/// How often a worker renews its heartbeat.
pub const INTERVAL: std::time::Duration = std::time::Duration::from_secs(10);
/// A worker that has been silent for this long was killed, or its machine is asleep or cut off.
const LONGEST_SILENCE: TimeDelta = TimeDelta::seconds(30);

/// The value of [`names::WORKER_HEARTBEAT`].
pub fn value(revision: &str, now: Time) -> String {
    format!("{} {revision}", stamp(now))
}

/// Returns the rollout's heartbeat, unless it is absent or was written for another revision than the current one.
pub fn latest(rollout: &NodeRollout) -> Option<&str> {
    let is_current = |value: &&str| value.split_once(' ').is_some_and(|(_, own)| own == rollout.spec.revision);
    rollout.annotation(names::WORKER_HEARTBEAT).filter(is_current)
}

/// What the controller remembers of one rollout's heartbeats.
#[derive(Default)]
pub struct HeartbeatMonitor {
    /// The latest heartbeat, and the time from which the worker counts as gone unless the heartbeat changes.
    seen: Option<(String, Time)>,
}

impl HeartbeatMonitor {
    /// Returns the time from which the rollout's worker counts as gone, which may be in the future. Returns `None` if
    /// the rollout's work is not done by a `decant rollout start`.
    ///
    /// `is_stale` says that the controller's watches may be out of date. The deadline is then extended, because the
    /// silence may be the API server's and not the worker's.
    pub fn gone_from(&mut self, rollout: &NodeRollout, is_stale: bool, now: Time) -> Option<Time> {
        if rollout.spec.work.is_some() || !rollout.is_annotated(&[names::COMMAND]) {
            return None;
        }
        let value = latest(rollout).unwrap_or_default();
        let reason = rollout.status.as_ref().and_then(|status| status.conditions.reason(ConditionType::Complete));
        let gone_from = match &self.seen {
            // The worker has removed its heartbeat, or has written none for this revision.
            _ if value.is_empty() => now,
            // An unchanged heartbeat keeps its deadline. Stale watches extend only a deadline that has not passed.
            Some((earlier, from)) if earlier == value && (!is_stale || *from <= now) => *from,
            // An earlier leader found that the worker was gone, and only a new heartbeat shows that the worker is back.
            None if reason == Some(Reason::WorkerGone) => now,
            _ => now + LONGEST_SILENCE,
        };
        self.seen = Some((value.to_owned(), gone_from));
        Some(gone_from)
    }
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, object};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_worker_is_gone_once_its_heartbeat_is_removed_or_stays_the_same() {
        let mut monitor = HeartbeatMonitor::default();
        for (heartbeat, is_stale, second, is_gone) in [
            (Some("a 1"), false, 0, false),
            (Some("a 1"), false, 29, false),
            (Some("a 1"), false, 30, true),
            (Some("a 1"), true, 31, true),
            (Some("b 1"), false, 32, false),
            (Some("b 1"), true, 60, false),
            (Some("b 1"), false, 89, false),
            (Some("c 2"), false, 90, true),
            (Some("d 1"), false, 91, false),
            (None, false, 92, true),
        ] {
            let annotations = json!({names::COMMAND: "digest 1", names::WORKER_HEARTBEAT: heartbeat});
            let rollout =
                object("r", json!({"spec": {"nodeSelector": {}}}), json!({"metadata": {"annotations": annotations}}));
            let gone_from = monitor.gone_from(&rollout, is_stale, at(second));
            assert_eq!(gone_from.map(|from| from <= at(second)), Some(is_gone), "{heartbeat:?} at {second}");
        }
    }
}
