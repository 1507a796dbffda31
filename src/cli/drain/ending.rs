//! Decides whether a NodeDrain that `decant drain` is waiting for has succeeded or failed.
//!
//! A successful drain means that the node is safe to reboot. A success in the NodeDrain's status is therefore confirmed
//! by reading the current state of the node from the API server.

use decant_api::{NodeDrain, Reason, Target};
use decant_core::Result;
use decant_rules::safety::{Hazard, Safety};

use crate::{
    cli::{failure::Outcome, remedy},
    cluster::{Cluster, Intent},
    controllers::requesters::SettingChange,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    NotYet,
    /// The NodeDrain's status reports success, but the confirmation found this obstacle, so the command keeps waiting.
    InDoubt(String),
    Succeeded,
    /// The drain failed. The text completes a sentence that begins with the node's name.
    Failed(String),
}

const UNREACHABLE: &str =
    "was unreachable, so its pods may still be running; once it is back, release it and drain it again";

/// Decides how `drain` stands. `asked` is the target that this command asked for. The NodeDrain's own target is not
/// used, because someone else may change that field while the command waits.
pub async fn of(cluster: &Cluster, drain: &NodeDrain, asked: Target) -> Outcome<Ending> {
    Ok(match reported(drain, asked) {
        Ending::Succeeded => match confirm(cluster, drain, asked).await {
            Err(error) if error.is_transient() => Ending::InDoubt(format!("cannot check the node: {error}")),
            confirmed => confirmed?,
        },
        other => other,
    })
}

/// Decides from the NodeDrain's status alone. A `Drained` condition for an earlier generation of the spec is ignored.
fn reported(drain: &NodeDrain, asked: Target) -> Ending {
    let drained = drain.drained().filter(|drained| drained.observed_generation == drain.metadata.generation);
    match drained.and_then(decant_api::Condition::known_reason) {
        Some(Reason::NodeGone) => Ending::Failed("is gone".to_owned()),
        Some(_) if asked == Target::Cordoned && drain.is_cordoned() => Ending::Succeeded,
        Some(_) if asked == Target::Cordoned => Ending::NotYet,
        Some(Reason::Drained | Reason::Forced) if !drain.has_late_pods() => Ending::Succeeded,
        Some(Reason::Unreachable) => Ending::Failed(UNREACHABLE.to_owned()),
        Some(Reason::GaveUp) => Ending::Failed(format!(
            "was given up on, and stays cordoned; to resume the drain: {}",
            remedy::Place::Here.change(drain, SettingChange::Resume)
        )),
        // The command keeps waiting for a drain that is queued, evicting or past its timeout, for pods that arrived
        // after the drain, and for a reason that this version does not know.
        _ => Ending::NotYet,
    }
}

/// Confirms a reported success against the Node as it is now. The condition `Drained=True` is final, so a NodeDrain
/// that finished long ago says nothing about the node's present state.
async fn confirm(cluster: &Cluster, drain: &NodeDrain, asked: Target) -> Result<Ending> {
    let node = cluster.nodes.refresh(&drain.spec.node_name).await?;
    let Some(node) = node.filter(|node| Some(&node.meta.uid) == drain.node_uid()) else {
        return Ok(Ending::Failed("is gone".to_owned()));
    };
    if !node.has_cordon(drain.spec.cordon) {
        return Ok(Ending::Failed("has been uncordoned; release it, and drain it again".to_owned()));
    }
    if asked != Target::Drained {
        return Ok(Ending::Succeeded);
    }
    Ok(match cluster.check_safety(&node, Intent::Reboot(drain)).await? {
        Safety::Safe => Ending::Succeeded,
        Safety::Unconfirmed => Ending::Failed(UNREACHABLE.to_owned()),
        Safety::NotSafe(Hazard::LatePods(wait) | Hazard::ControlPlane(wait) | Hazard::VolumesAttached(wait)) => {
            Ending::InDoubt(wait.message)
        }
        Safety::NotSafe(Hazard::NodeGone | Hazard::Released | Hazard::Uncordoned | Hazard::CordonWasLifted) => {
            Ending::InDoubt("its cordon has just changed".to_owned())
        }
    })
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{condition, drain};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_empty_node_is_a_success() {
        for (holds, reason, remaining, generation, succeeded) in [
            (true, "Drained", 0, None, Some(true)),
            (true, "Forced", 0, None, Some(true)),
            (true, "Drained", 1, None, None),
            (true, "Drained", 0, Some(2), None),
            (true, "Unreachable", 0, None, Some(false)),
            (true, "NodeGone", 0, None, Some(false)),
            (true, "SomeLaterReason", 0, None, None),
            (false, "GaveUp", 1, None, Some(false)),
            (false, "TimedOut", 0, None, None),
        ] {
            let status = json!({"pods": {"total": 1, "remaining": remaining}, "conditions": [condition("Drained", holds, reason)]});
            let drain = drain("d", json!({"metadata": {"generation": generation}, "status": status}));
            let ending = Some(reported(&drain, Target::Drained)).filter(|ending| *ending != Ending::NotYet);
            assert_eq!(ending.map(|ending| ending == Ending::Succeeded), succeeded, "{reason} {remaining}");
        }
    }
}
