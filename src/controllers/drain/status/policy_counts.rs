//! Maintains the status of each DrainPolicy: how many of its nodes exist, are unavailable and are queued, the state of
//! its gates, and whether the policy is valid. A policy that cannot be decoded gets only the condition that says why it
//! is invalid.
//!
//! A gate is a health check that a DrainPolicy requires before a drain starts. A domain is a value of the policy's
//! `topologyKey`, such as a zone.

use chrono::TimeDelta;
use decant_api::{ConditionType, DrainPolicy, DrainPolicyStatus, Reason, Time};
use decant_core::{ObjectRef, Result};
use decant_rules::{
    model::Node,
    policy::{self, PolicyCount},
};
use decant_runtime::{Next, Reconciler, clock};
use tracing::{Span, error_span};

use crate::{
    cluster::{Cluster, DrainLookups},
    controllers::drain::checks::Checks,
};

/// The shortest time between two counts for one policy. Counting examines every node, and the counts are only for
/// display.
const INTERVAL: TimeDelta = TimeDelta::seconds(1);

pub struct PolicyCounts<'a> {
    pub cluster: &'a Cluster,
    pub checks: &'a Checks<'a>,
}

impl Reconciler for PolicyCounts<'_> {
    const NAME: &'static str = "policy-status";
    const CONCURRENCY: usize = 2;
    type Key = ObjectRef<DrainPolicy>;
    /// When the policy's nodes were last counted.
    type State = Time;

    fn span(policy: &Self::Key) -> Span {
        error_span!("policy", %policy)
    }

    async fn reconcile(&self, key: &Self::Key, counted_at: &mut Time) -> Result<Next> {
        let name = key.name();
        let (policies, now) = (&self.cluster.policies, clock::now());
        // The range also makes the count due if the clock has been set back.
        if (*counted_at..*counted_at + INTERVAL).contains(&now) {
            return Ok(Next::At(*counted_at + INTERVAL));
        }
        *counted_at = now;
        if let Some(policy) = policies.get(name) {
            let status = self.count(&policy, now);
            if policy.status.as_ref() != Some(&status) {
                policies.set_status(&policy, &status).await?;
            }
        } else if let Some(policy) = policies.undecodable().into_iter().find(|policy| policy.name == name) {
            let old: DrainPolicyStatus = serde_json::from_value(policy.object["status"].clone()).unwrap_or_default();
            let mut status = old.clone();
            judge(&mut status, Some(&policy.cause), policy.object["metadata"]["generation"].as_i64(), now);
            if status != old {
                policies.replace_status(policy.identity(), policy.object.clone(), &status).await?;
            }
        } else {
            return Ok(Next::Done);
        }
        Ok(Next::OnChange)
    }
}

impl PolicyCounts<'_> {
    fn count(&self, policy: &DrainPolicy, now: Time) -> DrainPolicyStatus {
        let nodes = self.cluster.nodes.all();
        let is_queued = |node: &Node| self.cluster.drains.of_node(node.name()).iter().any(|drain| drain.is_queued());
        let count = PolicyCount::new(policy, &nodes, Node::is_out_of_service);
        let mut status = policy.status.clone().unwrap_or_default();
        (status.nodes, status.unavailable) = (count.nodes, count.unavailable);
        status.queued = nodes.iter().filter(|node| policy::selects(policy, node) && is_queued(node)).count();
        let busy: Vec<_> = count.busy_domains.iter().map(String::as_str).collect();
        status.domain = policy::current_domain(status.domain.as_deref(), &busy, status.queued > 0);
        status.gates =
            policy.spec.gates.iter().map(|gate| self.checks.answers().gate_status(policy, &gate.name)).collect();
        judge(&mut status, policy::why_invalid(policy).as_ref(), policy.metadata.generation, now);
        status
    }
}

/// Sets the policy's `Valid` condition.
fn judge(status: &mut DrainPolicyStatus, why_invalid: Option<&String>, generation: Option<i64>, now: Time) {
    let (reason, message) = why_invalid.map_or((Reason::Valid, "the policy is in force".to_owned()), |why_invalid| {
        (Reason::Invalid, format!("{why_invalid}; no drain that this policy might govern starts until it is corrected"))
    });
    status.conditions.set(ConditionType::Valid, why_invalid.is_none(), reason, &message, now);
    status.conditions.observe(generation);
}
