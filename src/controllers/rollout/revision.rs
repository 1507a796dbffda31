//! Detects a change of a NodeRollout's work that comes without a new `spec.revision`. A revision stands for one
//! definition of the work and of the checks that follow it, and each node is done once per revision. If the work could
//! change within a revision, the nodes that are already done would count as having had work that they never had. This
//! file does no I/O.

use decant_api::{NodeRollout, NodeRolloutSpec, Procedure, RolloutStatus, RolloutStep, names};
use decant_core::{Custom, text};

/// Returns why `spec` is refused, if its work or checks differ from those that `status` has stored for the same
/// revision, and that revision has already been applied to a node.
pub fn why_changed(spec: &NodeRolloutSpec, status: &RolloutStatus) -> Option<String> {
    let stored = status.revisions.iter().find(|stored| stored.name == spec.revision)?;
    let field = first_difference(&stored.procedure, &Procedure::of(spec))?;
    has_been_applied(&spec.revision, status).then(|| refusal(&format!("spec.{field}"), &spec.revision))
}

/// Like [`why_changed`], for the command that `decant rollout start` runs for each node.
pub fn why_command_changed(rollout: &NodeRollout, revision: &str, command: &[String]) -> Option<String> {
    let stored = command_for(rollout, revision)?;
    let has_been_run = rollout.status.as_ref().is_some_and(|status| has_been_applied(revision, status));
    (stored != command_record(revision, command) && has_been_run).then(|| refusal("COMMAND", revision))
}

/// Returns the value of the annotation [`names::COMMAND`]. The value has only a digest of the command, because the
/// command may contain a password.
pub fn command_record(revision: &str, command: &[String]) -> String {
    format!("{} {revision}", text::digest(&command.iter().map(String::as_str).collect::<Vec<_>>()))
}

/// Returns the rollout's [`command_record`] for `revision`. `None` means that no `decant rollout start` does this
/// revision's work.
pub fn command_for<'a>(rollout: &'a NodeRollout, revision: &str) -> Option<&'a str> {
    rollout.annotation(names::COMMAND).filter(|record| record.split_once(' ').is_some_and(|(_, own)| own == revision))
}

/// Whether any node is done or skipped under `revision`, or is active and has been worked on. A failed node does not
/// count. Until then, a mistake in the revision can simply be corrected.
fn has_been_applied(revision: &str, status: &RolloutStatus) -> bool {
    // The counts in `status.nodes` are those of the latest revision only.
    let is_counted = status.revisions.last().is_some_and(|last| last.name == revision);
    let is_under_way = status.active.iter().any(|entry| entry.revision == revision && entry.has_been_worked_on());
    is_under_way || (is_counted && status.nodes.done + status.nodes.skipped > 0)
}

fn refusal(what: &str, revision: &str) -> String {
    format!(
        "{what} has changed, but nodes have already had revision {revision:?} as it was; give the new work a new \
         revision (spec.revision, or --revision), or put {what} back"
    )
}

fn first_difference(old: &Procedure, new: &Procedure) -> Option<&'static str> {
    // A step's timeout, pull secrets, resources, priority and ServiceAccount are not compared. They change how the step
    // runs, and not what it does.
    let differ = |old: &Option<RolloutStep>, new: &Option<RolloutStep>| {
        let [old, new] = [old, new]
            .map(|step| step.as_ref().map(|step| (&step.image, &step.command, &step.env, &step.env_from, step.host)));
        old != new
    };
    let fields = [
        ("work", differ(&old.work, &new.work)),
        ("expect", old.expect != new.expect),
        ("reboot", old.reboot != new.reboot),
        ("verify", differ(&old.verify, &new.verify)),
        ("prepare", differ(&old.prepare, &new.prepare)),
    ];
    fields.into_iter().find_map(|(field, differs)| differs.then_some(field))
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, merge};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_work_and_its_proof_are_fixed_once_a_node_has_had_the_revision() {
        let stored = json!({"nodeSelector": {}, "expect": "true", "work": {"image": "a"}});
        for (change, done, refused) in [
            (json!({"expect": "false"}), 1, Some("spec.expect")),
            (json!({"reboot": true}), 1, Some("spec.reboot")),
            (json!({"work": {"image": "b"}}), 1, Some("spec.work")),
            (json!({"work": null}), 1, Some("spec.work")),
            (json!({"verify": {"image": "a"}}), 1, Some("spec.verify")),
            (json!({"work": {"image": "b"}}), 0, None),
            (json!({"work": {"image": "b"}, "revision": "2"}), 1, None),
            (json!({"work": {"timeout": "1h"}, "soak": "1m", "maxParallel": 3}), 1, None),
        ] {
            let nodes = json!({"total": 2, "done": done, "skipped": 0, "active": 0, "failed": 0});
            let status = json!({"nodes": nodes, "revisions": [{"name": "1", "since": at(0), "procedure": stored}]});
            let mut spec = stored.clone();
            merge(&mut spec, &change);
            let why = why_changed(&serde_json::from_value(spec).unwrap(), &serde_json::from_value(status).unwrap());
            assert_eq!(why.as_ref().and_then(|why| why.split(' ').next()), refused, "{change}");
        }
    }
}
