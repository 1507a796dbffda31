//! `decant plan`: what the engine would do with each pod, by its own decision code. It only reads.

mod text;

use serde::Serialize;

use super::{
    Connection,
    failure::{Failure, Outcome},
    output::{self, Format},
    surge_rights::SurgeRights,
    targets::Targets,
};
use crate::{
    api::{self, Blocker, DefaultAction, PodRef},
    cluster::{
        Caches, Custom, Query,
        objects::{Node, Pod, Readiness},
    },
    drain::{self, Finding},
    pods::{
        Action, OWN_POD_ORDER, Source, Stay, Subject,
        blocker::{self, Cause},
        surge::{self, Situation},
        unknown_label,
    },
    policy::Policies,
    text::count,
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
    output: Option<Format>,
}

#[derive(Serialize)]
struct Report {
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
        let caches = connection.caches()?;
        let nodes = self.targets.resolve(&caches).await?;
        tokio::try_join!(caches.nodes.relist(), caches.daemon_sets.relist(), caches.budgets.relist())?;
        match caches.policies.relist().await {
            Ok(policies) if !policies.is_empty() => drop(caches.namespaces.relist().await?),
            Err(error) if !error.is_unknown_kind() => return Err(error.into()),
            _ => {}
        }
        // Only to tell which Jobs came after a drain, so the plan is made without them if need be.
        let _ = caches.drains.relist().await;
        let mut report = Report { nodes: Vec::new() };
        for node in &nodes {
            report.nodes.push(self.plan(&caches, node).await?);
        }
        if let Some(format) = self.output {
            format.print(&report)?;
        } else {
            let rights = SurgeRights::check(&caches).await;
            output::print(&report.nodes.iter().map(|plan| plan.render(&rights)).collect::<Vec<_>>().join("\n"))?;
        }
        match report.nodes.iter().flat_map(|plan| &plan.blockers).filter(|blocker| blocker.needs_action).count() {
            0 => Ok(()),
            pods => Err(Failure::NotDone(format!("{} would block the drain until someone acts", count(pods, "pod")))),
        }
    }

    async fn plan(&self, caches: &Caches, node: &Node) -> Outcome<NodePlan> {
        let default_action = if self.surge { DefaultAction::Surge } else { DefaultAction::Evict };
        let (mut subjects, mut blockers, now) = (Vec::new(), Vec::new(), api::now());
        let policies = Policies::new(caches);
        for pod in caches.cluster.list::<Pod>(Query::pods_on(node.name())).await? {
            let mut subject = Subject::new(pod, node, caches, &policies).with_default(default_action);
            let cause = foresee(caches, node, &mut subject).await?;
            blockers.extend(
                cause.map(|cause| cause.into_blocker(&subject.pod, chrono::SubsecRound::trunc_subsecs(now, 0), now)),
            );
            subjects.push(subject);
        }
        blocker::sort(&mut blockers);
        subjects.sort_by_key(|subject| (!subject.must_go(None), subject.fate.order));
        let mut orders: Vec<_> =
            subjects.iter().filter(|subject| subject.must_go(None)).map(|subject| subject.fate.order).collect();
        orders.dedup();
        Ok(NodePlan {
            node: node.name().to_owned(),
            unreachable: node.readiness() == Readiness::Unreachable,
            policies: policies.selecting(node).map(|policy| policy.name().to_owned()).collect(),
            waits_for: drain::foresee_admission(caches, node, now),
            pods: subjects.iter().map(|subject| PodPlan::new(subject, &orders)).collect(),
            blockers,
        })
    }
}

/// Makes the reads that the engine would, and says what would hold the pod.
async fn foresee(caches: &Caches, node: &Node, subject: &mut Subject) -> Outcome<Option<Cause>> {
    let pod = subject.pod.clone();
    match subject.fate.action {
        Action::Stay(_) => return Ok(None),
        _ if pod.meta.is_deleting() && node.readiness() == Readiness::Unreachable => return Ok(None),
        _ if pod.meta.is_deleting() => return Ok(blocker::terminating(&pod, api::now()).0),
        Action::WaitCompleted => return Ok(Some(blocker::waits_for_completion(subject))),
        // A replacement is taken to be as unready as the pod, unless the node is to blame.
        Action::Surge
            if !pod.is_ready() && !subject.is_surged() && (node.is_ready() || blocker::expected(subject).is_none()) =>
        {
            subject.surge = Situation::Ordinary(surge::NOT_READY.to_owned());
        }
        Action::Surge => match drain::study_surge(&caches.cluster, &pod, &subject.budgets).await? {
            Finding::Ordinary(why) => subject.surge = Situation::Ordinary(why),
            Finding::Surge(..) => match subject.budgets.as_slice() {
                [] => return Ok(None),
                [budget]
                    if budget.count_failure().is_none()
                        && budget.status.current_healthy
                            >= budget.status.desired_healthy - i64::from(!pod.is_ready()) =>
                {
                    return Ok(None);
                }
                [_] => subject.surge = Situation::Ordinary(surge::NOT_ENOUGH.to_owned()),
                _ => {}
            },
        },
        Action::Evict => {}
    }
    if let Some(query) = subject.budget_query().filter(|_| blocker::expected(subject).is_some()) {
        subject.budget_pods = caches.cluster.list::<Pod>(query).await?;
    }
    let why_not_surged = if let Situation::Ordinary(why) = &subject.surge { Some(why.as_str()) } else { None };
    Ok(blocker::expected(subject).map(|cause| cause.despite_surge(why_not_surged, &subject.surge)))
}

impl PodPlan {
    fn new(subject: &Subject, orders: &[i64]) -> Self {
        let Subject { pod, fate, surge, .. } = subject;
        let goes = subject.must_go(None);
        let action = match (fate.action, surge) {
            (Action::Stay(_), _) => "Stay",
            (Action::Evict, _) | (_, Situation::Ordinary(_)) => "Evict",
            (Action::Surge, _) => "Surge",
            (Action::WaitCompleted, _) => "WaitCompleted",
        };
        let why = match (fate.action, surge, &fate.source) {
            (Action::Stay(Stay::Mirror), ..) => Some("static pod".to_owned()),
            (Action::Stay(Stay::DaemonSet), ..) => Some("DaemonSet".to_owned()),
            (Action::Stay(Stay::Finished), ..) => Some("finished".to_owned()),
            (Action::Stay(Stay::LastController), ..) => Some("decant's own, with nowhere to go".to_owned()),
            (_, Situation::Ordinary(why), _) => Some(format!("not surged, since {why}")),
            (.., Source::Label) => Some("its label".to_owned()),
            (.., Source::Maintenance) => Some("a Job sent to the drained node".to_owned()),
            (.., Source::Rule(policy, index)) => Some(format!("DrainPolicy {policy} rule {}", index + 1)),
            _ if fate.order == OWN_POD_ORDER => Some("decant's own".to_owned()),
            (.., Source::Default) => (fate.order != 0).then(|| "critical".to_owned()),
        };
        Self {
            pod: pod.reference(),
            action,
            wave: orders.iter().position(|order| *order == fate.order).filter(|_| goes).map(|index| index + 1),
            order: goes.then_some(fate.order),
            why,
            unmanaged: goes
                && pod.meta.controller().is_none()
                && !subject.is_surged()
                && fate.action != Action::WaitCompleted,
            lost_volumes: pod.scratch_volumes().filter(|_| goes).map(str::to_owned).collect(),
            warnings: [
                unknown_label(pod).map(|label| format!("its label {label} is not skip, wait-completed or surge")),
                (goes && pod.meta.controller().is_some() && pod.tolerates_a_cordon())
                    .then(|| "it tolerates the cordon, and may be put back".to_owned()),
            ]
            .into_iter()
            .flatten()
            .collect(),
        }
    }
}
