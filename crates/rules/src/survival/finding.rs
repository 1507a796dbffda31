//! The findings of `decant check`. Each has a reason for programs, a cause, and the change to the manifests that fixes it.

use decant_api::{BlockerReason, names};
use decant_core::text;
use serde::Serialize;

use super::{Stranded, Subject};
use crate::pods::{Allowance, Cause, PodContext};

/// What a drain would do to a workload, worst first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum Verdict {
    Blocks,
    LosesWork,
    GoesDown,
    /// A finding with this verdict is only a note.
    Safe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub enum FindingReason {
    MultipleBudgets,
    BudgetUnsatisfiable,
    PodUnhealthy,
    BudgetExhausted,
    ReplacementUnschedulable,
    NeverCompletes,
    KeepsReturning,
    NoController,
    FailsJob,
    NotReady,
    LoneReplica,
    ReplicasTogether,
    TiedToNode,
    OperatorBudget,
    NoBudget,
    LocalVolume,
    LongGracePeriod,
    NoPreStopHook,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub reason: FindingReason,
    pub verdict: Verdict,
    pub cause: String,
    pub fix: String,
}

const ADD_A_BUDGET: &str = "add a PodDisruptionBudget with maxUnavailable: 1";

impl Finding {
    pub(super) fn new(
        reason: FindingReason,
        verdict: Verdict,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { reason, verdict, cause: cause.into(), fix: fix.into() }
    }

    pub(super) fn no_controller() -> Self {
        let (cause, fix) = (
            "the pod has no controller, so nothing recreates it",
            "run the pod from a Deployment, a StatefulSet or a Job",
        );
        Self::new(FindingReason::NoController, Verdict::LosesWork, cause, fix)
    }

    pub(super) fn fails_a_job(harm: String) -> Self {
        let fix = "give the Job a spec.podFailurePolicy whose first rule has action: Ignore for the pod condition DisruptionTarget";
        Self::new(FindingReason::FailsJob, Verdict::LosesWork, harm, fix)
    }

    pub(super) fn never_completes() -> Self {
        let cause = "a drain waits for the pods to complete, which they never do";
        let fix = format!(
            "remove the label {}=wait-completed from the pod template, or the rule that says so",
            names::POD_DRAIN[0]
        );
        Self::new(FindingReason::NeverCompletes, Verdict::Blocks, cause, fix)
    }

    pub(super) fn keeps_returning() -> Self {
        let cause = "the pod asks for its node by name and gets past a cordon, so it returns after every eviction";
        let fix =
            format!("put the label {}=skip in the pod template, to leave the pod on its node", names::POD_DRAIN[0]);
        Self::new(FindingReason::KeepsReturning, Verdict::Blocks, cause, fix)
    }

    pub(super) fn not_ready() -> Self {
        let cause = "no pod is ready, so the workload is down already";
        Self::new(FindingReason::NotReady, Verdict::GoesDown, cause, "wait for its pods or fix them, and check again")
    }

    /// Returns the finding for a pod that its PodDisruptionBudget (PDB) holds for this `cause`.
    pub(super) fn blocked(subject: &Subject, context: &PodContext, cause: &Cause) -> Self {
        let budgets = text::list(context.budgets.iter().map(|budget| &budget.meta.name), 5);
        // A blocker's message ends with advice for the operator of a drain, whose place the fix takes here.
        let words = cause.message.split("; ").next().unwrap_or_default();
        let is_uncountable =
            context.budget().is_some_and(|own| own.count_failure().is_some() || own.status.expected_pods == 0);
        let operator = context.budget().and_then(|budget| budget.meta.owner_references.first());
        let (reason, fix) = match (cause.reason, operator) {
            // An operator can lift its PDB only by moving the work to another pod.
            (BlockerReason::BudgetUnsatisfiable, Some(operator)) if !is_uncountable && subject.count().ready > 1 => {
                let cause = format!("{words}, but {operator} manages the PDB and is expected to lift it for a drain");
                let fix = "check in the operator's manual that it does so";
                return Self::new(FindingReason::OperatorBudget, Verdict::Safe, cause, fix);
            }
            (BlockerReason::MultipleBudgets, _) => (
                FindingReason::MultipleBudgets,
                format!("narrow the selectors of {budgets} until only one selects each pod"),
            ),
            (BlockerReason::BudgetUnsatisfiable, _) if is_uncountable => (
                FindingReason::BudgetUnsatisfiable,
                format!("give PodDisruptionBudget {budgets} a whole number as minAvailable"),
            ),
            // Kubernetes can evaluate maxUnavailable only for the pods of a controller that has a scale.
            (BlockerReason::BudgetUnsatisfiable, _) if subject.spec.is_none() => (
                FindingReason::BudgetUnsatisfiable,
                format!("lower minAvailable in PodDisruptionBudget {budgets}, or delete the PDB"),
            ),
            (BlockerReason::BudgetUnsatisfiable, _) => {
                let replicas = if subject.pods.len() < 2 { ", and run at least 2 replicas" } else { "" };
                (
                    FindingReason::BudgetUnsatisfiable,
                    format!("give PodDisruptionBudget {budgets} only maxUnavailable: 1{replicas}"),
                )
            }
            (BlockerReason::PodUnhealthy, _) => (
                FindingReason::PodUnhealthy,
                format!("give PodDisruptionBudget {budgets} unhealthyPodEvictionPolicy: AlwaysAllow"),
            ),
            (BlockerReason::ReplacementUnschedulable, _) => {
                let fix = "let the pods run on more nodes, or give the PDB a maxUnavailable that covers all its pods on one node";
                (FindingReason::ReplacementUnschedulable, fix.to_owned())
            }
            _ => (FindingReason::BudgetExhausted, "fix the pods that are not ready, or run more replicas".to_owned()),
        };
        let not_surged = context.surge.objection().map(|why| format!(", and Surge cannot help, since {why}"));
        Self::new(reason, Verdict::Blocks, words.to_owned() + &not_surged.unwrap_or_default(), fix)
    }

    /// Returns the finding for a workload whose ready pods all leave in one `wave`.
    pub(super) fn outage(subject: &Subject, wave: &[&PodContext], auto_would_help: bool) -> Self {
        let ready: Vec<_> = wave.iter().filter(|context| context.pod.is_ready()).collect();
        let mut nodes: Vec<_> = ready.iter().map(|context| &context.pod.spec.node_name).collect();
        nodes.dedup();
        let has_a_budget = ready.iter().any(|context| !context.budgets.is_empty());
        let guard = if has_a_budget { crate::downtime::TIGHTEN_THE_BUDGET } else { ADD_A_BUDGET };
        let (reason, mut cause, fix) = match ready.iter().find_map(|context| (subject.stranded)(&context.pod)) {
            Some(stranded) => {
                let (why, fix) = match stranded {
                    Stranded::LocalVolume => (
                        "its volume is local to the node",
                        format!("run a replica with its own volume on another node, and {guard}"),
                    ),
                    Stranded::Pinned => {
                        ("it asks for the node by name", "select nodes by a label that several have".to_owned())
                    }
                    Stranded::NoRoom => {
                        ("no other node has room for it", "let it run on more nodes, or add a node".to_owned())
                    }
                };
                let cause = format!("it runs only on {}, and cannot move, since {why}", text::list(nodes, 3));
                (FindingReason::TiedToNode, cause, fix)
            }
            None if ready.len() == 1 && subject.pods.len() > 1 => (
                FindingReason::LoneReplica,
                "only 1 of its replicas is ready".to_owned(),
                "fix the pods that are not ready".to_owned(),
            ),
            None if ready.len() == 1 => (
                FindingReason::LoneReplica,
                "1 replica".to_owned(),
                format!("run at least 2 replicas if the application supports that, and {guard}"),
            ),
            None => {
                let together = if nodes.len() > 1 { ", and may be evicted together" } else { "" };
                let cause = format!("all {} ready replicas are on {}{together}", ready.len(), text::list(nodes, 3));
                (FindingReason::ReplicasTogether, cause, guard.to_owned())
            }
        };
        let objection = ready.iter().find_map(|context| context.surge.objection());
        let is_down_in_its_own_updates = subject.spec.is_some_and(|spec| spec.max_unavailable() >= spec.spec.replicas)
            && ready.iter().any(|context| context.care.allowance == Allowance::AsInARollingUpdate);
        if auto_would_help {
            cause += "; decant's Auto would keep it up";
        } else if let Some(why) = objection.filter(|_| reason != FindingReason::TiedToNode) {
            cause = format!("{cause}, and Surge cannot help, since {why}");
        } else if reason == FindingReason::LoneReplica && is_down_in_its_own_updates {
            cause += ", and Auto starts no replacement first, since its own update strategy lets it go down too";
        }
        Self::new(reason, Verdict::GoesDown, cause, fix)
    }

    pub(super) fn no_budget() -> Self {
        let cause = "no PodDisruptionBudget keeps a pod running, so the workload goes down if its pods come to share a node \
                     or if their nodes are drained in quick succession";
        Self::new(FindingReason::NoBudget, Verdict::Safe, cause, ADD_A_BUDGET)
    }
}
