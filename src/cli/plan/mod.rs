//! `decant plan`: what the engine would do with each pod, by its own decision code. It only reads.

mod render;

use serde::Serialize;

use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    output::{self, OutputFormat},
    surge_rights::SurgeRights,
    targets::Targets,
};
use crate::{
    api::{self, Blocker, DefaultAction, PodRef},
    cluster::{Cluster, Load, Loads},
    drain::{self, Eligibility},
    model::{Node, Pod, Readiness, kinds},
    rules::{
        admission,
        pods::{
            ActionSource, Cause, OWN_POD_ORDER, PodAction, PodContext, StayReason, blocker,
            surge::{self, SurgeState},
            unknown_label,
        },
    },
    runtime::{Client, Custom},
    text,
};

#[derive(clap::Args)]
#[command(after_help = "Exit status 1 means that a pod would need someone to act. It needs no controller and no CRDs.")]
pub struct Plan {
    #[command(flatten)]
    targets: Targets,
    /// Plan as for `drain --surge`
    #[arg(long)]
    surge: bool,
    /// Print for programs
    #[arg(long, short, ignore_case = true, value_name = "FORMAT")]
    output: Option<OutputFormat>,
}

#[derive(Serialize)]
struct PlanReport {
    nodes: Vec<NodePlan>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodePlan {
    node: String,
    unreachable: bool,
    /// The DrainPolicies that select it.
    policies: Vec<String>,
    /// Why a drain would not start now.
    waits_for: Option<String>,
    pods: Vec<PodPlan>,
    blockers: Vec<Blocker>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodPlan {
    pod: PodRef,
    action: &'static str,
    /// From 1. Null for a pod that stays.
    wave: Option<usize>,
    /// As in a DrainPolicy's rules. Null for a pod that stays.
    order: Option<i64>,
    why: Option<String>,
    /// Nothing will start it again elsewhere.
    unmanaged: bool,
    /// Volumes whose contents go with it.
    lost_volumes: Vec<String>,
    /// What may not go as its owner expects.
    warnings: Vec<String>,
}

impl Plan {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let nodes = self.targets.resolve(&connection.client).await?;
        let loads = Loads {
            nodes: Load::Required,
            daemon_sets: Load::Required,
            budgets: Load::Required,
            policies: Load::IfInstalled,
            // They only tell which Jobs came after a drain.
            drains: Load::IfReadable,
        };
        let cluster = connection.load(loads).await?;
        let mut report = PlanReport { nodes: Vec::new() };
        for node in &nodes {
            report.nodes.push(self.plan(&cluster, node).await?);
        }
        if let Some(format) = self.output {
            format.print(&report)?;
        } else {
            let rights = SurgeRights::check(connection).await;
            output::print(&report.nodes.iter().map(|plan| plan.render(&rights)).collect::<Vec<_>>().join("\n"))?;
        }
        match report.nodes.iter().flat_map(|plan| &plan.blockers).filter(|blocker| blocker.needs_action).count() {
            0 => Ok(()),
            pods => {
                Err(Failure::NotDone(format!("{} would block the drain until someone acts", text::count(pods, "pod"))))
            }
        }
    }

    async fn plan(&self, cluster: &Cluster, node: &Node) -> Outcome<NodePlan> {
        let default_action = if self.surge { DefaultAction::Surge } else { DefaultAction::Evict };
        let (policies, mut blockers, now) = (cluster.policy_snapshot(), Vec::new(), api::now());
        let pods = cluster.client.list::<Pod>(kinds::pods_on(node.name())).await?;
        let mut contexts = cluster.pod_contexts(node, pods, default_action);
        for context in &mut contexts {
            let cause = expected_cause(&cluster.client, node, context).await?;
            blockers.extend(
                cause.map(|cause| cause.into_blocker(&context.pod, chrono::SubsecRound::trunc_subsecs(now, 0), now)),
            );
        }
        blocker::sort(&mut blockers);
        contexts.sort_by_key(|context| (!context.must_go(None), context.treatment.order));
        let mut orders: Vec<_> =
            contexts.iter().filter(|context| context.must_go(None)).map(|context| context.treatment.order).collect();
        orders.dedup();
        Ok(NodePlan {
            node: node.name().to_owned(),
            unreachable: node.readiness() == Readiness::Unreachable,
            policies: policies.selecting(node).map(|policy| policy.name().to_owned()).collect(),
            waits_for: admission::why_queued(node, &cluster.nodes.all(), &policies, now),
            pods: contexts.iter().map(|context| PodPlan::new(context, &orders)).collect(),
            blockers,
        })
    }
}

/// Makes the reads that the engine would, and says what would hold the pod.
async fn expected_cause(client: &Client, node: &Node, context: &mut PodContext) -> Outcome<Option<Cause>> {
    let pod = context.pod.clone();
    let is_unready_and_unsurged = !pod.is_ready() && !context.is_surged();
    match context.treatment.action {
        PodAction::Stay(_) => return Ok(None),
        _ if pod.meta.is_deleting() && node.readiness() == Readiness::Unreachable => return Ok(None),
        _ if pod.meta.is_deleting() => return Ok(blocker::terminating(&pod, api::now()).0),
        PodAction::WaitCompleted => return Ok(Some(blocker::waits_for_completion(context))),
        // A replacement is taken to be as unready as the pod, unless the node is to blame.
        PodAction::Surge if is_unready_and_unsurged && (node.is_ready() || blocker::expected(context).is_none()) => {
            context.surge = SurgeState::Ineligible(surge::NOT_READY.to_owned());
        }
        PodAction::Surge => match drain::read_eligibility(client, &pod, &context.budgets).await? {
            Eligibility::Ineligible(why) => context.surge = SurgeState::Ineligible(why),
            Eligibility::Surge(..) => match context.budgets.as_slice() {
                [] => return Ok(None),
                [budget]
                    if budget.count_failure().is_none()
                        && budget.status.current_healthy
                            >= budget.status.desired_healthy - i64::from(!pod.is_ready()) =>
                {
                    return Ok(None);
                }
                [_] => context.surge = SurgeState::Ineligible(surge::NOT_ENOUGH.to_owned()),
                _ => {}
            },
        },
        PodAction::Evict => {}
    }
    if let Some(query) = context.budget_query().filter(|_| blocker::expected(context).is_some()) {
        context.budget_pods = client.list::<Pod>(query).await?;
    }
    let why_not_surged = if let SurgeState::Ineligible(why) = &context.surge { Some(why.as_str()) } else { None };
    Ok(blocker::expected(context).map(|cause| blocker::despite_surge(cause, why_not_surged, &context.surge)))
}

impl PodPlan {
    fn new(context: &PodContext, orders: &[i64]) -> Self {
        let PodContext { pod, treatment, surge, .. } = context;
        let goes = context.must_go(None);
        let is_evicted = goes && treatment.action != PodAction::WaitCompleted;
        let has_owner = pod.meta.controller().is_some() || context.is_surged();
        let may_return = pod.meta.controller().is_some() && pod.tolerates_a_cordon();
        let action = match (treatment.action, surge) {
            (PodAction::Stay(_), _) => "Stay",
            (PodAction::Evict, _) | (_, SurgeState::Ineligible(_)) => "Evict",
            (PodAction::Surge, _) => "Surge",
            (PodAction::WaitCompleted, _) => "WaitCompleted",
        };
        let why = match (treatment.action, surge, &treatment.source) {
            (PodAction::Stay(StayReason::Mirror), ..) => Some("static pod".to_owned()),
            (PodAction::Stay(StayReason::DaemonSet), ..) => Some("DaemonSet".to_owned()),
            (PodAction::Stay(StayReason::Finished), ..) => Some("finished".to_owned()),
            (PodAction::Stay(StayReason::LastController), ..) => Some("decant's own, with nowhere to go".to_owned()),
            (_, SurgeState::Ineligible(why), _) => Some(format!("not surged, since {why}")),
            (.., ActionSource::Label) => Some("its label".to_owned()),
            (.., ActionSource::Maintenance) => Some("a Job sent to the drained node".to_owned()),
            (.., ActionSource::Rule(policy, index)) => Some(format!("DrainPolicy {policy} rule {}", index + 1)),
            _ if treatment.order == OWN_POD_ORDER => Some("decant's own".to_owned()),
            (.., ActionSource::Default) => (treatment.order != 0).then(|| "critical".to_owned()),
        };
        Self {
            pod: pod.reference(),
            action,
            wave: orders.iter().position(|order| *order == treatment.order).filter(|_| goes).map(|index| index + 1),
            order: goes.then_some(treatment.order),
            why,
            unmanaged: is_evicted && !has_owner,
            lost_volumes: pod.scratch_volumes().filter(|_| goes).map(str::to_owned).collect(),
            warnings: [
                unknown_label(pod).map(|label| format!("its label {label} is not skip, wait-completed or surge")),
                (goes && may_return).then(|| "it tolerates the cordon, and may be put back".to_owned()),
            ]
            .into_iter()
            .flatten()
            .collect(),
        }
    }
}
