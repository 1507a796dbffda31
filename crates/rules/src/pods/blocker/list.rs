//! Blockers as a list for people.

use std::collections::HashMap;

use decant_api::Blocker;
use decant_core::text;

/// How many blockers a status lists.
pub const MOST_LISTED: usize = 20;

/// Those that need action first.
pub fn sort(blockers: &mut [Blocker]) {
    blockers.sort_by(|a, b| (!a.needs_action, a.reason, &a.pod).cmp(&(!b.needs_action, b.reason, &b.pod)));
}

/// Sorted blockers, as runs that share a cause.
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

/// One line on sorted blockers, for a condition.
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
