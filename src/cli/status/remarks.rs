//! Collects the remarks at the end of `decant status`. A remark describes a problem outside the deletions and drains
//! themselves, such as a misspelled hook, a Machine with no node, an invalid DrainPolicy, or the unavailable nodes that
//! keep a drain queued.

use decant_api::{ConditionType, DrainPolicy, MachinePhase, Reason, names};
use decant_core::{Custom, text};
use decant_rules::{
    model::{Node, kinds},
    policy,
};
use decant_runtime::Client;

use super::report::StatusReport;
use crate::controllers::machine::hooks;

pub async fn gather(client: &Client, policies: &[std::sync::Arc<DrainPolicy>], report: &StatusReport) -> Vec<String> {
    let machines = || report.machines.iter().map(|machine| &machine.object);
    let mut remarks: Vec<_> = machines()
        .filter_map(|machine| Some(format!("Machine {}: {}", machine.name(), hooks::misspelling(machine)?)))
        .take(5)
        .collect();
    // The controller puts the reason in an annotation when the API server refuses to write an object's status.
    let refusals = machines().filter_map(|machine| {
        Some(format!("Machine {}: {}", machine.name(), machine.annotation(names::STATUS_REFUSED)?))
    });
    let of_drains = report
        .drains
        .iter()
        .filter_map(|drain| Some(format!("NodeDrain {}: {}", drain.name, drain.object.status_refusal()?)));
    remarks.extend(refusals.chain(of_drains).take(5));
    let unlinked = machines().filter(|machine| {
        machine.status.as_ref().is_some_and(|status| {
            status.phase == Some(MachinePhase::Pending) && !status.conditions.is_true(ConditionType::NodeLinked)
        })
    });
    let unlinked = text::list(unlinked.map(|machine| machine.name()), 5);
    remarks.extend((!unlinked.is_empty()).then(|| format!("No node is linked to Machine {unlinked}")));

    remarks.extend(policies.iter().filter_map(|policy| {
        Some(format!(
            "DrainPolicy {} is not valid, and lets no drain start: {}",
            policy.name(),
            policy::why_invalid(policy)?
        ))
    }));
    let queued: Vec<_> =
        report.drains.iter().filter(|drain| drain.reason == Some(Reason::Queued.to_string())).collect();
    // A queued NodeDrain's own message does not name the unavailable nodes, because the controller would have to
    // rewrite every queued NodeDrain whenever those nodes changed. The nodes are listed here instead.
    let nodes =
        if queued.is_empty() { Vec::new() } else { client.list::<Node>(kinds::nodes()).await.unwrap_or_default() };
    for policy in policies {
        let selected: Vec<_> = nodes.iter().map(AsRef::as_ref).filter(|node| policy::selects(policy, node)).collect();
        if selected.iter().any(|node| queued.iter().any(|drain| drain.node == node.name())) {
            remarks.extend(unavailable(policy, &selected));
        }
    }
    remarks
}

/// Lists the unavailable nodes among those that `policy` selects. Returns `None` if all the nodes are available.
fn unavailable(policy: &DrainPolicy, selected: &[&Node]) -> Option<String> {
    let state = |node: &Node| match (node.is_out_of_service(), node.is_cordoned(), node.is_ready()) {
        (true, ..) => Some("cordoned by decant"),
        (_, true, _) => Some("cordoned"),
        (.., is_ready) => (!is_ready).then_some("not Ready"),
    };
    let out: Vec<_> = selected.iter().filter_map(|node| Some(format!("{} ({})", node.name(), state(node)?))).collect();
    let most =
        policy.spec.max_unavailable.map(|most| format!(", and allows {}", most.of(selected.len()))).unwrap_or_default();
    let counts = format!("{} of {} unavailable{most}", out.len(), text::count(selected.len(), "node"));
    (!out.is_empty()).then(|| format!("DrainPolicy {} has {counts}: {}", policy.name(), text::list(&out, 10)))
}
