//! Looks up what the DrainPolicies say about a node and its pods: which policies select the node, whether they are
//! valid, paused or outside their windows, and which of their rules matches a pod.
//!
//! The limits that need a count of nodes are in `limits.rs`.
//!
//! A window is a recurring period in which the policy lets drains start.

use std::sync::Arc;

use chrono::TimeDelta;
use decant_api::{DrainPolicy, Duration, LabelSelector, PodRule, Time};
use decant_core::{Custom, Error, Labels, Undecodable, stamp};

use super::window;
use crate::{
    gates,
    model::{Node, Pod, WorkloadName},
};

/// Every DrainPolicy, sorted by name.
#[derive(Clone, Debug, Default)]
pub struct Policies {
    pub readable: Vec<Arc<DrainPolicy>>,
    /// The policies that this version of decant cannot parse.
    pub unreadable: Vec<Arc<Undecodable>>,
    /// The reason why these lists may be out of date, if there is one.
    pub problem: Option<Error>,
}

/// A policy's reason for not letting a drain start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    pub message: String,
    /// When to check the policy again. This is when the next window opens, or a day from now if no opening was found,
    /// so the objection need not end then. It is `None` if only a change to the policy can end the objection.
    pub until: Option<Time>,
}

pub fn selects(policy: &DrainPolicy, node: &Node) -> bool {
    policy.spec.node_selector.as_ref().is_none_or(|selector| node.meta.labels.selected_by(selector))
}

/// Returns the node's topology domain, or `None` if the policy has no `topologyKey`. Nodes that lack the label are in
/// the domain "".
pub fn domain<'a>(policy: &DrainPolicy, node: &'a Node) -> Option<&'a str> {
    Some(node.meta.labels.get(policy.spec.topology_key.as_ref()?).unwrap_or_default())
}

/// Returns why the policy is not valid. This covers only the windows' time zones and the health checks in `spec.gates`,
/// which the CRD's schema cannot fully check.
pub fn why_invalid(policy: &DrainPolicy) -> Option<String> {
    let mut gates = policy.spec.gates.iter().enumerate();
    let bad_gate = gates.find_map(|(index, gate)| Some(format!("spec.gates[{index}]{}", gates::why_invalid(gate)?)));
    bad_time_zone(policy).or(bad_gate)
}

fn bad_time_zone(policy: &DrainPolicy) -> Option<String> {
    policy.spec.windows.iter().enumerate().find_map(|(index, window)| {
        let cause = format!(
            "spec.windows[{index}].timeZone {:?} is not an IANA time zone, such as Europe/Berlin",
            window.time_zone
        );
        window::zone(window).is_none().then_some(cause)
    })
}

impl Policies {
    #[cfg(any(test, feature = "fixtures"))]
    pub fn of(readable: Vec<Arc<DrainPolicy>>) -> Self {
        Self { readable, ..Self::default() }
    }

    pub fn selecting<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Arc<DrainPolicy>> {
        self.readable.iter().filter(|policy| selects(policy, node))
    }

    /// Returns why the policies for `node` are not known, or `None` if they are. They are not known if the lists may be
    /// out of date, or if a policy that might select the node cannot be parsed. No pod is evicted in that case, because
    /// an unknown rule might say to leave the pod on the node.
    pub fn why_unknown(&self, node: &Node) -> Option<Error> {
        let might_select = |policy: &&Arc<Undecodable>| {
            let selector = serde_json::from_value::<LabelSelector>(policy.object["spec"]["nodeSelector"].clone());
            // A policy whose selector is absent or cannot be parsed is assumed to select every node.
            selector.ok().is_none_or(|selector| node.meta.labels.selected_by(&selector))
        };
        let unreadable = self.unreadable.iter().find(might_select);
        let unreadable = unreadable.map(|policy| Error::Undecodable {
            what: format!("DrainPolicy {}", policy.name),
            cause: policy.cause.clone(),
        });
        self.problem.clone().or(unreadable)
    }

    /// Returns the longest `evictionDelay` of the policies that select `node`. The delay gives open connections time to
    /// finish between the node's removal from load balancers and the first eviction.
    pub fn eviction_delay(&self, node: &Node) -> Option<Duration> {
        self.selecting(node).filter_map(|policy| policy.spec.eviction_delay).max()
    }

    /// Returns the earliest time for the first eviction on `node`, and the `evictionDelay` that sets that time. The
    /// delay is counted from when decant took the node out of service, or out of load balancers if that was later.
    /// Returns `None` if no policy sets a delay, or if the node is still in service.
    pub fn first_eviction(&self, node: &Node) -> Option<(Time, Duration)> {
        let delay = self.eviction_delay(node)?;
        Some((node.delay_since()?.checked_add_signed(delay.delta())?, delay))
    }

    /// Returns the first rule that matches `pod`, with its policy's name and its index in the policy. The policies that
    /// select `node` are searched in the order of their names.
    pub fn rule_for<'a>(
        &'a self,
        node: &'a Node,
        pod: &Pod,
        namespace: &Labels,
    ) -> Option<(&'a str, usize, &'a PodRule)> {
        self.selecting(node).find_map(|policy| {
            first_match(&policy.spec.rules, pod, namespace).map(|(index, rule)| (policy.name(), index, rule))
        })
    }
}

/// Returns the first rule that matches `pod`, with its index. `namespace` has the labels of the pod's namespace.
pub fn first_match<'a>(rules: &'a [PodRule], pod: &Pod, namespace: &Labels) -> Option<(usize, &'a PodRule)> {
    let matches = |selector: &Option<LabelSelector>, labels: &Labels| {
        selector.as_ref().is_none_or(|selector| labels.selected_by(selector))
    };
    let is_annotated =
        |rule: &PodRule| rule.annotations.iter().all(|(key, value)| pod.meta.annotations.get(key) == Some(value));
    // A Deployment's pod matches both of the kinds Deployment and ReplicaSet.
    let is_owned_by = |kind: &String| {
        pod.meta.controller().is_some_and(|owner| owner.kind == *kind)
            || WorkloadName::of(&pod.meta).is_some_and(|workload| workload.kind == *kind)
    };
    rules.iter().enumerate().find(|(_, rule)| {
        matches(&rule.selector, &pod.meta.labels)
            && matches(&rule.namespace_selector, namespace)
            && is_annotated(rule)
            && (rule.owner_kinds.is_empty() || rule.owner_kinds.iter().any(is_owned_by))
    })
}

/// Returns an objection if `policy` is invalid or paused. Such a policy lets no drain start, not even one with
/// `spec.urgent`, which bypasses a policy's windows and limits.
pub fn why_stopped(policy: &DrainPolicy) -> Option<Objection> {
    let invalid = why_invalid(policy).map(|why| format!("is not valid: {why}"));
    let what = invalid.or(policy.spec.paused.then(|| "is paused".to_owned()))?;
    Some(Objection { message: format!("DrainPolicy {} {what}", policy.name()), until: None })
}

/// Returns an objection if the policy has windows and none of them is open. A policy with no windows lets drains start
/// at any time.
pub fn why_outside_windows(policy: &DrainPolicy, now: Time) -> Option<Objection> {
    let objection =
        |what: String, until| Some(Objection { message: format!("DrainPolicy {} {what}", policy.name()), until });
    let windows = &policy.spec.windows;
    if windows.is_empty() || windows.iter().any(|window| window::is_open(window, now)) {
        None
    } else {
        let openings = windows.iter().filter_map(|window| Some((window::next_opening(window, now)?, window)));
        match openings.min_by_key(|(opens, _)| *opens) {
            Some((opens, window)) => {
                let local = window::zone(window)
                    .filter(|_| window.time_zone != "UTC")
                    .map(|zone| opens.with_timezone(&zone).format(" (%a %H:%M %Z)").to_string());
                objection(
                    format!("has no window open; the next opens at {}{}", stamp(opens), local.unwrap_or_default()),
                    Some(opens),
                )
            }
            None => objection("has no window open".to_owned(), Some(now + TimeDelta::days(1))),
        }
    }
}
