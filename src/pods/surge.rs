//! Surge: starting a Deployment pod's replacement before evicting it.
//!
//! Taking off the pod's `pod-template-hash` label makes its ReplicaSet let go of it and make another, while the pod
//! goes on serving and counting in its budget. The Deployment is never edited, so nothing fights an autoscaler.

use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::blocker::{Cause, Urgency};
use crate::{
    api::{BlockerReason, Time, Uid, names},
    cluster::objects::{Budget, Claim, Owner, Pod, PodPhase, Service, Workload},
};

/// What a surged pod remembers, in the annotation [`names::SURGED`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub pod_template_hash: String,
    pub replica_set: Reference,
    pub deployment: Reference,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub uid: Uid,
}

impl Reference {
    fn owner(&self, kind: &str, controller: Option<bool>) -> Owner {
        let (name, uid) = (self.name.clone(), self.uid.clone());
        Owner { api_version: "apps/v1".into(), kind: kind.into(), name, uid, controller, block_owner_deletion: None }
    }
}

impl Origin {
    /// `None` unless the pod is surged. One whose label someone has put back is not.
    pub fn of(pod: &Pod) -> Option<Self> {
        serde_json::from_str(pod.meta.annotations.get(names::SURGED)?)
            .ok()
            .filter(|_| !pod.meta.labels.has(names::POD_TEMPLATE_HASH))
    }

    /// The patch that surges the pod. The Deployment becomes an owner, so that the pod cannot outlive it.
    pub fn detach(&self, pod: &Pod) -> Value {
        let mut owners = pod.meta.owner_references.clone();
        owners.retain(|owner| owner.uid != self.deployment.uid);
        owners.push(self.deployment.owner("Deployment", None));
        let record = json!(self).to_string();
        json!({"metadata": {"labels": {names::POD_TEMPLATE_HASH: null}, "annotations": {names::SURGED: record}, "ownerReferences": owners}})
    }

    /// The patch that gives the pod back. It names the ReplicaSet itself, so that the pod is never without an owner.
    pub fn restore(&self, pod: &Pod) -> Value {
        let mut owners = pod.meta.owner_references.clone();
        owners.retain(|owner| owner.uid != self.deployment.uid);
        if pod.meta.controller().is_none() {
            owners.push(self.replica_set.owner("ReplicaSet", Some(true)));
        }
        let hash = &self.pod_template_hash;
        json!({"metadata": {"labels": {names::POD_TEMPLATE_HASH: hash}, "annotations": {names::SURGED: null}, "ownerReferences": owners}})
    }
}

/// Its ReplicaSet, if it looks like a Deployment's pod.
pub fn replica_set(pod: &Pod) -> Option<&Owner> {
    pod.meta.controller().filter(|owner| owner.is_apps("ReplicaSet") && pod.meta.labels.has(names::POD_TEMPLATE_HASH))
}

/// The UID of what replaces the pod: its controller, or the ReplicaSet that Surge took it from.
pub fn controller(pod: &Pod) -> Option<Uid> {
    pod.meta.controller().map(|owner| owner.uid.clone()).or_else(|| Some(Origin::of(pod)?.replica_set.uid))
}

/// Why the pod must be evicted in the ordinary way, if it must.
pub fn objection(
    pod: &Pod,
    deployment: &Workload,
    budgets: &[Arc<Budget>],
    services: &[Arc<Service>],
    claims: &[Claim],
) -> Option<String> {
    const HASH: &str = names::POD_TEMPLATE_HASH;
    let setting =
        deployment.forbids_surge().map(|setting| format!("Deployment {} has {setting}", deployment.meta.name));
    let claim = claims.iter().find(|claim| !claim.is_shareable());
    let budget =
        budgets.iter().find(|budget| budget.spec.selector.as_ref().is_some_and(|selector| selector.mentions(HASH)));
    let service = services
        .iter()
        .find(|service| service.spec.selector.has(HASH) && pod.meta.labels.includes(&service.spec.selector));
    setting
        .or(claim.map(|claim| format!("its claim {} is ReadWriteOnce", claim.meta.name)))
        .or(budget.map(|budget| format!("budget {} selects on {HASH}", budget.meta.name)))
        .or(service.map(|service| format!("Service {} selects on {HASH}", service.meta.name)))
}

/// What is known of a pod that is surged, or is to be.
#[derive(Clone, Debug, Default)]
pub enum Situation {
    #[default]
    Unstudied,
    /// It cannot be surged, for this reason.
    Ordinary(String),
    /// A step failed, and is tried again at this time.
    Failed(Cause, Time),
    Loading,
    Known(Family),
}

/// The pod's Deployment and ReplicaSet, if they still exist, and all of the Deployment's pods.
#[derive(Clone, Debug)]
pub struct Family {
    pub origin: Origin,
    pub deployment: Option<Arc<Workload>>,
    pub replica_set: Option<Arc<Workload>>,
    pub pods: Vec<Arc<Pod>>,
}

/// Where the pod's eviction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Wanted,
    /// No drain wants it any more, and none was sent or all were refused.
    Off,
    InFlight,
    /// One was sent, and may yet take effect.
    InDoubt,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Chore(Chore),
    Wait(Option<Cause>, Option<Time>),
    Evict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    Study,
    Detach,
    Restore,
}

pub fn step(pod: &Pod, situation: &Situation, eviction: Eviction, now: Time) -> Step {
    match situation {
        Situation::Unstudied => Step::Chore(Chore::Study),
        Situation::Ordinary(_) => Step::Evict,
        Situation::Failed(cause, retry_at) => Step::Wait(Some(cause.clone()), Some(*retry_at)),
        Situation::Loading => Step::Wait(None, None),
        Situation::Known(family) => {
            // The family's watch has decant's own patch before the node's watch does.
            let copy = family.pods.iter().find(|copy| copy.meta.uid == pod.meta.uid);
            let newest =
                copy.filter(|copy| copy.meta.resource_version > pod.meta.resource_version).map_or(pod, Arc::as_ref);
            match Origin::of(newest) {
                _ if newest.meta.is_deleting() => Step::Wait(None, None),
                Some(_) => family.see_through(newest, eviction, now),
                None if eviction == Eviction::Wanted => family.begin(newest),
                None => Step::Wait(None, None),
            }
        }
    }
}

fn surging(message: String, next: Option<Time>) -> Step {
    Step::Wait(Some(Cause::new(BlockerReason::Surging, Urgency::IfItLasts, message)), next)
}

impl Family {
    fn others<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Pod>> + Clone {
        self.pods
            .iter()
            .filter(|other| other.meta.uid != pod.meta.uid && !other.meta.is_deleting() && !other.is_finished())
    }

    fn begin(&self, pod: &Pod) -> Step {
        let Some(deployment) = &self.deployment else { return Step::Evict };
        // There is nothing to keep serving.
        if deployment.spec.replicas == 0 || self.replica_set.is_none() || pod.status.phase == PodPhase::Pending {
            return Step::Evict;
        }
        match self.others(pod).find(|other| Origin::of(other).is_some()) {
            // The surged one waits for this one to be available, so this one must not wait for it.
            Some(_) if !pod.is_ready() => Step::Evict,
            Some(other) => {
                let (deployment, other) = (&deployment.meta.name, &other.meta.name);
                surging(
                    format!("Deployment {deployment} is surged one pod at a time; wait for {other} to be replaced"),
                    None,
                )
            }
            None => Step::Chore(Chore::Detach),
        }
    }

    fn see_through(&self, pod: &Pod, eviction: Eviction, now: Time) -> Step {
        // A Deployment that was deleted without its dependents leaves its ReplicaSet in charge.
        let Some(workload) = self.deployment.as_ref().or(self.replica_set.as_ref()) else { return Step::Evict };
        let wanted = workload.spec.replicas;
        // Times are stored in whole seconds, so the Deployment may count a pod up to a second earlier than is true.
        let warm_up = TimeDelta::seconds(workload.spec.min_ready_seconds.into());
        let available_at =
            |other: &Pod| other.ready_since().map(|since| if warm_up.is_zero() { now } else { since + warm_up });
        let is_available = |other: &&Arc<Pod>| available_at(other).is_some_and(|at| at <= now);
        let others = self.others(pod).filter(|other| replica_set(other).is_some());
        let siblings = others
            .clone()
            .filter(|other| replica_set(other).is_some_and(|owner| owner.uid == self.origin.replica_set.uid));
        let sibling_places = self.replica_set.as_ref().map_or(0, |set| set.spec.replicas);

        // Given the pod back, a ReplicaSet that is full deletes one regardless of budgets. That is harmless only if
        // it has an unavailable one to delete, or is meant to have none.
        let is_harmless = (wanted == 0 && self.replica_set.is_some())
            || siblings.clone().filter(is_available).count() < sibling_places;
        match eviction {
            Eviction::InFlight => return Step::Wait(None, None),
            Eviction::Off if is_harmless => return Step::Chore(Chore::Restore),
            _ if wanted == 0 && is_harmless => return Step::Chore(Chore::Restore),
            _ => {}
        }
        let available = others.clone().filter(is_available).count();
        let mut coming = siblings.clone().filter(|other| !is_available(other)).peekable();
        let is_stuck = siblings.count() >= sibling_places
            && coming.peek().is_some()
            && coming.all(|other| other.unschedulable().is_some());
        if available >= wanted || is_stuck {
            return Step::Evict;
        }
        let name = &self.origin.deployment.name;
        let message = format!(
            "Deployment {name} has {available} of {wanted} other pods available; it is evicted once all are, \
             and if that lasts, see why with kubectl -n {} describe deployment {name}",
            pod.meta.namespace
        );
        surging(message, others.filter_map(|other| available_at(other)).filter(|at| *at > now).min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, budget, merge, object, pod};

    fn origin() -> Origin {
        let reference = |name: &str| Reference { name: name.into(), uid: name.into() };
        Origin { pod_template_hash: "1".into(), replica_set: reference("old"), deployment: reference("web") }
    }

    fn member(name: &str, state: &str) -> Arc<Pod> {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "old", "uid": if state == "newer" { "new" } else { "old" }, "controller": true});
        let mut fields = json!({"metadata": {"labels": {names::POD_TEMPLATE_HASH: "1"}, "ownerReferences": [owner]}});
        let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        let more = match state {
            "surged" => origin().detach(&pod(name, json!({}))),
            "starting" => json!({"status": {"conditions": []}}),
            "unschedulable" => json!({"status": {"conditions": [unschedulable]}}),
            "terminating" => json!({"metadata": {"deletionTimestamp": at(0)}}),
            _ => json!({}),
        };
        merge(&mut fields, &more);
        pod(name, fields)
    }

    fn workload(spec: Value) -> Arc<Workload> {
        object("web", json!({}), Value::from_iter([("spec", spec)]))
    }

    fn step_of(own: &str, others: &[&str], replicas: [Option<usize>; 2], eviction: Eviction) -> &'static str {
        let [deployment, replica_set] = replicas.map(|replicas| Some(workload(json!({"replicas": replicas?}))));
        let pods = others.iter().enumerate().map(|(n, state)| member(&n.to_string(), state)).collect();
        match step(
            &member("own", own),
            &Situation::Known(Family { origin: origin(), deployment, replica_set, pods }),
            eviction,
            at(0),
        ) {
            Step::Chore(Chore::Detach) => "detach",
            Step::Chore(Chore::Restore) => "restore",
            Step::Evict => "evict",
            _ => "wait",
        }
    }

    #[test]
    fn each_rule_of_a_surge() {
        use Eviction::*;
        const ONE: [Option<usize>; 2] = [Some(1), Some(1)];
        const TWO: [Option<usize>; 2] = [Some(2), Some(2)];
        for (own, others, replicas, eviction, expected) in [
            ("ready", &[][..], ONE, Wanted, "detach"),
            ("ready", &["surged"], TWO, Wanted, "wait"),
            ("starting", &["surged"], TWO, Wanted, "evict"),
            ("starting", &[], ONE, Wanted, "detach"),
            ("ready", &[], [Some(0), Some(0)], Wanted, "evict"),
            ("surged", &[], ONE, Wanted, "wait"),
            ("surged", &["starting", "terminating"], ONE, Wanted, "wait"),
            ("surged", &["ready"], ONE, Wanted, "evict"),
            ("surged", &["ready"], TWO, Wanted, "wait"),
            ("surged", &["ready", "newer"], TWO, Wanted, "evict"),
            ("surged", &["unschedulable"], ONE, Wanted, "evict"),
            ("surged", &["unschedulable"], TWO, Wanted, "wait"),
            ("surged", &["unschedulable", "starting"], TWO, Wanted, "wait"),
            ("surged", &[], [Some(0), Some(0)], Wanted, "restore"),
            ("surged", &[], [None, None], Wanted, "evict"),
            ("surged", &["starting"], [None, Some(1)], Wanted, "wait"),
            ("surged", &["starting"], ONE, Off, "restore"),
            ("surged", &["unschedulable"], ONE, Off, "restore"),
            ("surged", &["unschedulable"], ONE, InFlight, "wait"),
            ("surged", &["unschedulable"], ONE, InDoubt, "evict"),
            ("surged", &["ready"], ONE, Off, "evict"),
            ("surged", &["newer"], [Some(1), None], Off, "evict"),
            ("surged", &[], [Some(1), Some(0)], Off, "wait"),
        ] {
            assert_eq!(
                step_of(own, others, replicas, eviction),
                expected,
                "{own} beside {others:?} of {replicas:?}, {eviction:?}"
            );
        }
    }

    #[test]
    fn a_replacement_counts_once_it_has_been_ready_for_min_ready_seconds() {
        let workload = Some(workload(json!({"replicas": 1, "minReadySeconds": 10})));
        let family = Family {
            origin: origin(),
            deployment: workload.clone(),
            replica_set: workload,
            pods: vec![member("new", "ready")],
        };
        let step_at =
            |seconds| step(&member("own", "surged"), &Situation::Known(family.clone()), Eviction::Wanted, at(seconds));
        assert!(matches!(step_at(9), Step::Wait(Some(_), Some(next)) if next == at(10)));
        assert_eq!(step_at(10), Step::Evict);
    }

    #[test]
    fn a_pod_that_must_not_run_twice_or_would_lose_its_place_is_not_surged() {
        let (own, hash) = (member("own", "ready"), |value| json!({names::POD_TEMPLATE_HASH: value}));
        let claim = |mode| object::<Claim>("data", json!({}), json!({"spec": {"accessModes": [mode]}}));
        let service = |value| object("web", json!({}), json!({"spec": {"selector": hash(value)}}));
        let strategy = |strategy| objection(&own, &workload(json!({"strategy": strategy})), &[], &[], &[]);
        let plain = workload(json!({}));
        let objections = [
            strategy(json!({"type": "Recreate"})),
            strategy(json!({"rollingUpdate": {"maxSurge": 0}})),
            strategy(json!({"rollingUpdate": {"maxSurge": "0%"}})),
            objection(&own, &plain, &[], &[], &[claim("ReadWriteOnce")]),
            objection(&own, &plain, &[], &[], &[claim("ReadWriteOncePod")]),
            objection(&own, &plain, &[], &[service("1")], &[]),
            objection(
                &own,
                &plain,
                &[budget("b", json!({"spec": {"selector": {"matchLabels": hash("1")}}}))],
                &[],
                &[],
            ),
        ];
        assert!(objections.iter().all(Option::is_some), "{objections:?}");
        assert_eq!(strategy(json!({"rollingUpdate": {"maxSurge": "25%"}})), None);
        assert_eq!(
            objection(&own, &plain, &[budget("b", json!({}))], &[service("2")], &[claim("ReadWriteMany")]),
            None
        );
    }

    #[test]
    fn the_record_is_stored_in_this_form() {
        assert_eq!(
            member("own", "surged").meta.annotations.get("decant.dev/surged"),
            Some(
                r#"{"deployment":{"name":"web","uid":"web"},"podTemplateHash":"1","replicaSet":{"name":"old","uid":"old"}}"#
            )
        );
    }
}
