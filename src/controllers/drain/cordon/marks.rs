//! Computes the patch that gives a Node the marks that its drains want. A mark is a cordon, taint, label, annotation or
//! condition that decant adds and later removes. This file does no I/O.
//!
//! decant removes only the marks that it added, and lists those in the Node's annotation `decant.dev/added`. The
//! annotation is updated by the same patch that adds the mark, and that patch carries a resourceVersion. The list is
//! therefore correct no matter when the process dies.
//!
//! A node is out of service while it has the annotation `decant.dev/held-since`, whether or not its cordon is in place.
//! `CORDONS` are the two forms of cordon: `spec.unschedulable`, and a `NoSchedule` taint of decant's own.

use decant_api::{CordonKind, Time, names};
use decant_core::stamp;
use decant_rules::model::{CORDONS, Mark, Marks, Node, Taint};
use serde_json::{Value, json};

/// Whether the Node's annotations show that decant has cordoned it or added any other mark.
pub fn has_marks(node: &Node) -> bool {
    node.is_out_of_service() || node.meta.annotations.has(names::ADDED)
}

/// The marks that a Node should have. A mark that decant added and that is in none of these sets is removed.
#[derive(Clone, Debug, Default)]
pub struct WantedMarks {
    /// Whether the Node should have the annotation `decant.dev/held-since`, which says that decant has taken it out of
    /// service.
    pub held: bool,
    /// Marks to add if they are missing.
    pub present: Marks,
    /// Marks to neither add nor remove.
    pub untouched: Marks,
    /// Marks to leave on the Node, but to stop recording as decant's, so that decant never removes them.
    pub handed_over: Marks,
    /// Whether the load-balancer label is wanted for an `evictionDelay`. The delay runs from when the label is added.
    pub delays_evictions: bool,
}

impl WantedMarks {
    /// Asks for the node to be taken out of service, with this kind of cordon and with the drain's conditions.
    pub fn hold(&mut self, cordon: CordonKind) {
        self.held = true;
        self.present.extend([cordon.into(), Mark::Conditions]);
    }

    /// Whether `mark` is to be added, or left as it is.
    pub fn keeps(&self, mark: Mark) -> bool {
        self.present.contains(&mark) || self.untouched.contains(&mark)
    }

    /// Makes sure that none of decant's current marks is removed from the Node.
    pub fn keep_all(&mut self, node: &Node) {
        self.held |= node.is_out_of_service();
        self.untouched.extend(node.own_marks());
    }
}

#[derive(Debug)]
pub struct MarkChange {
    pub patch: Value,
    pub added: Marks,
    pub removed: Marks,
    pub handed_over: Marks,
}

/// Returns the single patch that gives the Node the `wanted` marks, or `None` if no patch is needed.
pub fn mark_change(node: &Node, wanted: &WantedMarks, now: Time) -> Option<MarkChange> {
    // `before` and `after` are the marks that `decant.dev/added` lists before and after the patch. A wanted mark that
    // someone else has already put on the Node is not added, so it does not become decant's.
    let before = node.own_marks();
    let handed_over = &before & &wanted.handed_over;
    let added: Marks = wanted.present.iter().copied().filter(|mark| !mark.is_on(node)).collect();
    let removed = &(&(&before - &handed_over) - &wanted.present) - &wanted.untouched;
    let after = &(&(&before - &handed_over) - &removed) | &added;
    let record_is_right = after == before && wanted.held == node.is_out_of_service();
    // A mark that stands for conditions needs no patch here once it is recorded, because another work queue writes the
    // conditions.
    if record_is_right && added.iter().all(|mark| mark.is_in_the_status()) {
        return None;
    }

    let record = after.iter().map(Mark::to_string).reduce(|all, mark| format!("{all},{mark}"));
    let mut patch = json!({"metadata": {"annotations": {names::ADDED: record}}});

    let exactly_now = now.to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
    let gains_label_mid_hold = node.is_out_of_service() && (&after - &before).contains(&Mark::LoadBalancerLabel);
    let had_lost_its_cordon = node.is_out_of_service() && !node.is_cordoned();
    // An `evictionDelay` normally runs from when the node was taken out of service. If the label is added later, the
    // delay runs from that time instead.
    if wanted.delays_evictions && gains_label_mid_hold {
        patch["metadata"]["annotations"][names::DELAY_SINCE] = json!(exactly_now);
    }
    if wanted.held != node.is_out_of_service() {
        patch["metadata"]["annotations"][names::HELD_SINCE] = json!(wanted.held.then_some(exactly_now));
        // These annotations describe one period out of service, so they are removed when a period begins or ends.
        for of_the_hold in [names::RECORDONED_AT, names::DELAY_SINCE] {
            if node.meta.annotations.has(of_the_hold) {
                patch["metadata"]["annotations"][of_the_hold] = Value::Null;
            }
        }
    } else if had_lost_its_cordon && CORDONS.iter().any(|mark| added.contains(mark)) {
        // The time is in whole seconds. If a webhook undoes the cordon, a retry within the same second then changes
        // nothing in the Node, and so does not trigger yet another retry.
        patch["metadata"]["annotations"][names::RECORDONED_AT] = json!(stamp(now + chrono::TimeDelta::seconds(1)));
    }
    let mut taints = node.spec.taints.clone();
    let mut set_taint = |key: &str, effect: &str, on: bool| {
        taints.retain(|taint| taint.key != key || taint.effect != effect);
        taints.extend(on.then(|| Taint {
            key: key.into(),
            value: String::new(),
            effect: effect.into(),
            time_added: None,
        }));
    };
    for (mark, on) in added.iter().map(|mark| (mark, true)).chain(removed.iter().map(|mark| (mark, false))) {
        match mark {
            Mark::Unschedulable => patch["spec"]["unschedulable"] = json!(on.then_some(true)),
            Mark::CordonTaint => set_taint(names::CORDON_TAINT, "NoSchedule", on),
            Mark::QueuedTaint => set_taint(names::QUEUED_TAINT, "PreferNoSchedule", on),
            // A value other than "true" means that someone else has since set the label for their own purposes, so the
            // label is not removed.
            Mark::LoadBalancerLabel
                if on || node.meta.labels.get(names::EXCLUDE_FROM_LOAD_BALANCERS) == Some("true") =>
            {
                patch["metadata"]["labels"][names::EXCLUDE_FROM_LOAD_BALANCERS] = json!(on.then_some("true"));
            }
            Mark::ScaleDownDisabled if on || node.meta.annotations.get(names::SCALE_DOWN_DISABLED) == Some("true") => {
                patch["metadata"]["annotations"][names::SCALE_DOWN_DISABLED] = json!(on.then_some("true"));
            }
            // Someone else has changed or removed the label or annotation, or the mark stands for conditions, which
            // this patch cannot write.
            Mark::LoadBalancerLabel | Mark::ScaleDownDisabled | Mark::Conditions | Mark::PlannedCondition => {}
        }
    }
    if taints != node.spec.taints {
        patch["spec"]["taints"] = json!(taints);
    }
    Some(MarkChange { patch, added, removed, handed_over })
}

/// The command with which a person can lift a cordon that decant has left in place.
pub fn how_to_lift(cordon: impl Into<Mark>, node: &str) -> String {
    match cordon.into() {
        Mark::CordonTaint => format!("kubectl taint node {node} {}-", names::CORDON_TAINT),
        _ => format!("kubectl uncordon {node}"),
    }
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, merge, node, seeded};
    use proptest::prelude::*;
    use strum::VariantArray;

    use super::*;

    /// Applies the change, and checks that nothing is left to do.
    fn settle(fields: &mut Value, wanted: &WantedMarks) {
        if let Some(change) = mark_change(&node("n", fields.clone()), wanted, at(0)) {
            merge(fields, &change.patch);
        }
        assert!(mark_change(&node("n", fields.clone()), wanted, at(0)).is_none(), "{fields}");
    }

    fn holding(kinds: &[CordonKind]) -> WantedMarks {
        let mut wanted = WantedMarks::default();
        kinds.iter().for_each(|kind| wanted.hold(*kind));
        wanted.present.extend(wanted.held.then_some(Mark::LoadBalancerLabel));
        wanted
    }

    #[test]
    fn the_record_is_stored_in_this_form() {
        let mut fields = json!({});
        settle(&mut fields, &holding(CordonKind::VARIANTS));
        assert_eq!(
            fields["metadata"]["annotations"],
            json!({
                "decant.dev/added": "unschedulable,cordon-taint,load-balancer-label,conditions",
                "decant.dev/held-since": "2027-01-15T08:00:00.000Z",
            })
        );
    }

    #[test]
    fn a_cordon_that_is_handed_over_outlasts_the_other_holds() {
        let (mut fields, mut wanted) = (json!({}), holding(&[CordonKind::Unschedulable]));
        settle(&mut fields, &wanted);
        wanted.handed_over.insert(Mark::Unschedulable);
        settle(&mut fields, &wanted);
        settle(&mut fields, &WantedMarks::default());
        assert_eq!(fields, json!({"metadata": {"annotations": {}, "labels": {}}, "spec": {"unschedulable": true}}));
    }

    #[test]
    fn a_label_that_another_has_taken_over_stays() {
        let mut fields = json!({});
        settle(&mut fields, &holding(&[CordonKind::Taint]));
        fields["metadata"]["labels"][names::EXCLUDE_FROM_LOAD_BALANCERS] = json!("karpenter");
        settle(&mut fields, &WantedMarks::default());
        assert!(Mark::LoadBalancerLabel.is_on(&node("n", fields)));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_holds_leave_the_node_as_it_was(
            before in any::<[bool; 3]>(),
            holds in prop::collection::vec(prop::sample::subsequence(CordonKind::VARIANTS, 0..=2), 1..6),
        ) {
            let mut taints = vec![json!({"key": "gpu", "value": "a", "effect": "NoExecute", "timeAdded": at(0)})];
            taints.extend(before[1].then(|| json!({"key": names::CORDON_TAINT, "effect": "NoSchedule"})));
            let mut fields = json!({
                "metadata": {"labels": {names::EXCLUDE_FROM_LOAD_BALANCERS: before[2].then_some("true")}},
                "spec": {"unschedulable": before[0], "taints": taints},
            });
            let original = node("n", fields.clone());
            for kinds in &holds {
                settle(&mut fields, &holding(kinds));
                let held = node("n", fields.clone());
                for kind in CordonKind::VARIANTS {
                    prop_assert_eq!(held.has_cordon(*kind), kinds.contains(kind) || original.has_cordon(*kind));
                }
            }
            settle(&mut fields, &WantedMarks::default());
            prop_assert_eq!(node("n", fields), original);
        }
    }
}
