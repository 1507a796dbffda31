//! Each pod's action and wave.

use crate::{
    api::{PodRule, RuleAction, Time, names},
    cluster::objects::Pod,
};

const CRITICAL_ORDER: i64 = 1000;
/// After any order that a rule can give.
pub const OWN_POD_ORDER: i64 = i64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Stay(Stay),
    Evict,
    Surge,
    WaitCompleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    Mirror,
    DaemonSet,
    Skipped,
    Finished,
    /// decant's own pod, which no other node could run.
    LastController,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fate {
    pub action: Action,
    /// Waves go in ascending order.
    pub order: i64,
    /// A rule set the order, so it is kept. The default order is only a preference.
    pub is_ordered_by_rule: bool,
    pub source: Source,
}

/// What chose the action.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Default,
    Label,
    /// A DrainPolicy, and the index of its rule.
    Rule(String, usize),
    /// It is of a Job that was sent to the drained node, which is what the node was drained for.
    Maintenance,
}

/// What the rest of the cluster says about a pod.
#[derive(Clone, Debug, Default)]
pub struct Setting<'a> {
    pub has_daemon_set: bool,
    pub own_pod: Option<OwnPod>,
    /// The first rule that matches, with its policy's name and its index.
    pub rule: Option<(&'a str, usize, &'a PodRule)>,
    /// When the first of the drains that hold its node finished.
    pub drained_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnPod {
    Movable,
    Stuck,
}

pub fn fate(pod: &Pod, setting: &Setting) -> Fate {
    let critical = matches!(pod.spec.priority_class_name.as_str(), "system-cluster-critical" | "system-node-critical");
    let mut fate = Fate {
        action: Action::Evict,
        order: if critical { CRITICAL_ORDER } else { 0 },
        is_ordered_by_rule: false,
        source: Source::Default,
    };
    if pod.meta.annotations.has(names::MIRROR_POD) {
        fate.action = Action::Stay(Stay::Mirror);
    } else if setting.has_daemon_set {
        fate.action = Action::Stay(Stay::DaemonSet);
    } else if pod.is_finished() {
        fate.action = Action::Stay(Stay::Finished);
    } else if setting.own_pod == Some(OwnPod::Stuck) {
        fate.action = Action::Stay(Stay::LastController);
    } else if let Some(action) = labelled_action(pod) {
        (fate.action, fate.source) = (action, Source::Label);
    } else if let Some((policy, index, rule)) = setting.rule {
        fate.action = match rule.action {
            RuleAction::Evict => Action::Evict,
            RuleAction::Skip => Action::Stay(Stay::Skipped),
            RuleAction::WaitCompleted => Action::WaitCompleted,
            RuleAction::Surge => Action::Surge,
        };
        fate.is_ordered_by_rule = rule.order.is_some();
        (fate.order, fate.source) = (rule.order.map_or(fate.order, i64::from), Source::Rule(policy.to_owned(), index));
    }
    let came_after_the_drain = setting.drained_at.is_some_and(|at| pod.meta.created() >= at);
    let is_maintenance = came_after_the_drain && pod.is_of_a_job() && pod.gets_past_a_cordon();
    if is_maintenance && !matches!(fate.action, Action::Stay(_)) {
        (fate.action, fate.source) = (Action::WaitCompleted, Source::Maintenance);
    }
    if setting.own_pod.is_some() {
        fate.order = OWN_POD_ORDER;
    }
    fate
}

fn labelled_action(pod: &Pod) -> Option<Action> {
    names::POD_DRAIN.iter().filter_map(|label| pod.meta.labels.get(label)).find_map(action_named)
}

/// A drain label whose value means nothing, as `key=value`.
pub fn unknown_label(pod: &Pod) -> Option<String> {
    names::POD_DRAIN.iter().find_map(|key| {
        Some(format!("{key}={}", pod.meta.labels.get(key).filter(|value| action_named(value).is_none())?))
    })
}

fn action_named(value: &str) -> Option<Action> {
    // Cluster API takes WaitCompleted as well.
    match value.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
        "skip" => Some(Action::Stay(Stay::Skipped)),
        "waitcompleted" => Some(Action::WaitCompleted),
        "surge" => Some(Action::Surge),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::pod;

    #[test]
    fn first_match_wins() {
        let labelled = |labels| json!({"metadata": {"labels": labels}});
        let plain = Setting::default;
        let daemon = || Setting { has_daemon_set: true, ..plain() };
        let own = |own| Setting { own_pod: Some(own), ..plain() };
        for (fields, setting, action, order) in [
            (json!({}), plain(), Action::Evict, 0),
            (json!({"spec": {"volumes": [{"name": "tmp", "emptyDir": {}}]}}), plain(), Action::Evict, 0),
            (json!({"metadata": {"annotations": {names::MIRROR_POD: "x"}}}), plain(), Action::Stay(Stay::Mirror), 0),
            (labelled(json!({"decant.dev/drain": "wait-completed"})), daemon(), Action::Stay(Stay::DaemonSet), 0),
            (labelled(json!({"decant.dev/drain": "skip"})), plain(), Action::Stay(Stay::Skipped), 0),
            (labelled(json!({"decant.dev/drain": "Skip"})), plain(), Action::Stay(Stay::Skipped), 0),
            (labelled(json!({"cluster.x-k8s.io/drain": "skip"})), plain(), Action::Stay(Stay::Skipped), 0),
            (labelled(json!({"cluster.x-k8s.io/drain": "wait-completed"})), plain(), Action::WaitCompleted, 0),
            (
                labelled(json!({"decant.dev/drain": "wait-completed", "cluster.x-k8s.io/drain": "skip"})),
                plain(),
                Action::WaitCompleted,
                0,
            ),
            (labelled(json!({"cluster.x-k8s.io/drain": "WaitCompleted"})), plain(), Action::WaitCompleted, 0),
            (labelled(json!({"decant.dev/drain": "surge"})), plain(), Action::Surge, 0),
            (labelled(json!({"decant.dev/drain": "sometimes"})), plain(), Action::Evict, 0),
            (json!({"status": {"phase": "Succeeded"}}), plain(), Action::Stay(Stay::Finished), 0),
            (json!({"status": {"phase": "Failed"}}), plain(), Action::Stay(Stay::Finished), 0),
            (json!({"spec": {"priorityClassName": "system-node-critical"}}), plain(), Action::Evict, 1000),
            (json!({"spec": {"priorityClassName": "system-cluster-critical"}}), plain(), Action::Evict, 1000),
            (json!({}), own(OwnPod::Movable), Action::Evict, OWN_POD_ORDER),
            (json!({}), own(OwnPod::Stuck), Action::Stay(Stay::LastController), OWN_POD_ORDER),
        ] {
            let fate = fate(&pod("p", fields.clone()), &setting);
            assert_eq!((fate.action, fate.order), (action, order), "{fields}");
        }
    }
}
