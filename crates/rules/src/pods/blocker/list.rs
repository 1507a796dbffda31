//! Sorts, groups and summarizes blockers for a NodeDrain's status and for command output. A blocker is a pod that
//! delays a drain, together with the cause and the remedy.

use std::collections::HashMap;

use decant_api::Blocker;
use decant_core::text;

/// The most blockers that a status lists.
pub const MOST_LISTED: usize = 20;

/// Sorts the blockers that need a person's action first, and then by reason and by pod.
pub fn sort(blockers: &mut [Blocker]) {
    blockers.sort_by(|a, b| (!a.needs_action, a.reason, &a.pod).cmp(&(!b.needs_action, b.reason, &b.pod)));
}

/// Groups sorted blockers that have the same message, keeping their order.
pub fn grouped(blockers: &[Blocker]) -> Vec<Vec<&Blocker>> {
    let mut groups: Vec<Vec<&Blocker>> = Vec::new();
    let mut places = HashMap::new();
    for blocker in blockers {
        let place = *places.entry(&blocker.message).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(blocker),
            None => groups.push(vec![blocker]),
        }
    }
    groups
}

/// Summarizes sorted blockers in one line, for a condition's message.
pub fn summary(blockers: &[Blocker]) -> String {
    const MOST_CAUSES: usize = 3;
    let groups = grouped(blockers);
    let causes = groups.iter().take(MOST_CAUSES).map(|group| {
        format!(
            "{} ({}): {}.",
            text::list(group.iter().map(|blocker| &blocker.pod), 3),
            group[0].reason,
            group[0].message
        )
    });
    let others = groups.iter().skip(MOST_CAUSES).map(Vec::len).sum();
    let others = (others > 0).then(|| format!("And {} for other causes.", text::count(others, "pod")));
    causes.chain(others).collect::<Vec<_>>().join(" ")
}
