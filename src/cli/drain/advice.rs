//! What to say before a drain, where it will not do what its flags suggest.

use std::sync::Arc;

use decant_api::{DefaultAction, NodeDrain, OnTimeout, Target};
use decant_core::{Custom, stamp};
use decant_rules::{
    model::{Node, kinds},
    policy::{self, PolicyCount},
};
use decant_runtime::{Client, clock};

use crate::{
    cli::{failure::Outcome, output, remedy, surge_rights::SurgeRights},
    cluster::{Cluster, DrainLookups},
    controllers::requesters::{self, SettingChange, request::Request},
};

/// `on_timeout` is the flag, if it was given.
pub fn about_request(cluster: &Cluster, request: &Request, on_timeout: Option<OnTimeout>) -> Outcome {
    let (node, existing) = (&request.spec.node_name, request.find(&cluster.drains));
    // It may be someone else's, under the same name, and either one's release ends it.
    if let Some(drain) = &existing {
        let why = drain.spec.reason.as_ref().map(|reason| format!(" for: {reason}")).unwrap_or_default();
        output::line(&format!("{node}: attached to the hold made at {}{why}", stamp(drain.created())))?;
    }
    let oldest = cluster
        .drains
        .of_node(node)
        .into_iter()
        .filter(|drain| !drain.is_deleting())
        .find(|drain| !drain.is_finished() && drain.spec.target == Target::Drained);
    let wanted = match request.spec.default_action {
        DefaultAction::Surge => Some(("surge", SettingChange::Surge)),
        DefaultAction::Stagger => Some(("stagger", SettingChange::Stagger)),
        DefaultAction::Evict => None,
    };
    let differs = |oldest: &Arc<NodeDrain>| {
        oldest.name() != request.name() && oldest.spec.default_action != request.spec.default_action
    };
    if let Some((oldest, (verb, change))) = oldest.filter(differs).zip(wanted) {
        output::note(&format!(
            "warning: {} has an older drain of {node}, which decides how pods go; to {verb}: {}",
            requesters::describe(&oldest),
            remedy::Place::Here.change(&oldest, change)
        ));
    }
    let timeout = request.spec.timeout;
    let started = existing.and_then(|drain| drain.status.as_ref()?.started_at).unwrap_or_else(clock::now);
    if on_timeout == Some(OnTimeout::DeletePods)
        && started + timeout.delta() > clock::now() + chrono::TimeDelta::minutes(1)
    {
        output::line(&format!(
            "{node}: pods are deleted only once it has been evicting for {timeout}; --timeout sets that"
        ))?;
    }
    Ok(())
}

pub fn about_surge(requests: &[Request], rights: &SurgeRights) {
    if let SurgeRights::Missing(grant) = rights
        && requests.iter().any(|request| request.spec.default_action == DefaultAction::Surge)
    {
        output::note(&format!("warning: Surge is not enabled. {}", remedy::Place::Here.offer(0, grant).trim_end()));
    }
}

/// A drained node keeps its slot until it is released, so one command cannot take more nodes than a policy allows.
pub async fn about_limits(client: &Client, nodes: &[Arc<Node>]) {
    // This is only advice, so a missing right costs nothing else.
    let policies = if nodes.len() > 1 { client.list(kinds::policies()).await.unwrap_or_default() } else { Vec::new() };
    let fleet = if policies.is_empty() { Vec::new() } else { client.list(kinds::nodes()).await.unwrap_or_default() };
    for policy in policies.iter().filter(|_| !fleet.is_empty()) {
        let mut count = PolicyCount::new(policy, &fleet, |_| false);
        let does_not_fit = nodes.iter().filter(|node| policy::selects(policy, node)).any(|node| {
            let is_refused = count.objection(node, clock::now()).is_some();
            count.hold(node);
            is_refused
        });
        if does_not_fit {
            output::note(&format!(
                "warning: DrainPolicy {} does not let all of these be out at once; the rest wait until others are released",
                policy.name()
            ));
        }
    }
}
