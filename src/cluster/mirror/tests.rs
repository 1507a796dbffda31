use proptest::prelude::*;
use serde_json::json;

use super::{super::objects::Metadata, *};

fn object(uid: u64, version: u64) -> Item<Metadata> {
    let metadata = json!({"name": "a", "uid": uid.to_string(), "resourceVersion": version.to_string()});
    Item::Object(serde_json::from_value(json!({"metadata": metadata})).unwrap())
}

fn held(mirror: &Mirror<Metadata>) -> Option<Version> {
    mirror.identity("a").map(|held| held.version)
}

#[test]
fn a_late_answer_does_not_bring_back_a_deleted_object() {
    let mut mirror = Mirror::default();
    mirror.watched(object(1, 1));
    mirror.watched_deletion(object(1, 3).identity());
    mirror.offer(object(1, 2));
    assert_eq!(held(&mirror), None);
}

#[test]
fn a_late_event_does_not_bring_back_a_buried_object() {
    let mut mirror = Mirror::default();
    mirror.offer(object(1, 1));
    mirror.bury("a".into(), "1");
    mirror.watched(object(1, 2));
    assert_eq!(held(&mirror), None);
    mirror.watched(object(2, 4));
    assert_eq!(held(&mirror), Some(Version(4)));
}

#[test]
fn a_list_removes_what_it_lacks_but_not_what_came_after_it() {
    let mut mirror = Mirror::default();
    mirror.offer(object(1, 5));
    mirror.listed(&BTreeSet::new(), Version(4));
    assert_eq!(held(&mirror), Some(Version(5)));
    mirror.listed(&BTreeSet::new(), Version(6));
    assert_eq!(held(&mirror), None);
}

/// Takes in a fresh list at `version` that has this object, or none.
fn list(mirror: &mut Mirror<Metadata>, read: &FreshRead, found: Option<(u64, u64)>, version: u64) {
    if let Some((uid, version)) = found {
        mirror.read(read, object(uid, version));
    }
    mirror.read_all(read, &found.map(|_| "a".into()).into_iter().collect(), Version(version));
}

#[test]
fn a_fresh_list_is_the_truth_whatever_its_versions() {
    // The mirror is complete to version 20. A restore takes the list's version back, or bumps it.
    for (had, found, version, went_back) in [
        (Some((1, 10)), Some((1, 10)), 20, false),
        (Some((1, 10)), Some((1, 25)), 30, false),
        (Some((1, 10)), None, 30, false),
        (Some((1, 10)), Some((1, 5)), 8, true),
        (Some((1, 10)), Some((1, 5)), 900, true),
        (Some((2, 10)), Some((1, 5)), 900, true),
        (Some((1, 10)), None, 8, true),
        (None, Some((1, 5)), 8, true),
        (None, Some((1, 5)), 900, true),
    ] {
        let mut mirror = Mirror::default();
        if let Some((uid, version)) = had {
            mirror.watched(object(uid, version));
        }
        mirror.advance(Version(20));
        let read = mirror.begin_read();
        list(&mut mirror, &read, found, version);
        let expected = (found.map(|(_, version)| Version(version)), went_back, Version(version));
        assert_eq!((held(&mirror), mirror.went_back, mirror.complete_to()), expected, "{had:?} {found:?}");
    }
}

#[test]
fn a_slow_read_undoes_nothing_that_came_while_it_was_on_its_way() {
    let changed: fn(&mut Mirror<Metadata>) = |mirror| mirror.watched(object(1, 7));
    let deleted: fn(&mut Mirror<Metadata>) = |mirror| mirror.watched_deletion(object(1, 7).identity());
    let listed: fn(&mut Mirror<Metadata>) = |mirror| {
        let read = mirror.begin_read();
        list(mirror, &read, None, 7);
    };
    for (meanwhile, expected) in [(changed, Some(Version(7))), (deleted, None), (listed, None)] {
        let mut mirror = Mirror::default();
        mirror.watched(object(1, 5));
        let read = mirror.begin_read();
        meanwhile(&mut mirror);
        list(&mut mirror, &read, Some((1, 5)), 6);
        assert_eq!((held(&mirror), mirror.went_back), (expected, false));
    }
}

proptest! {
    #![proptest_config(crate::fixtures::seeded())]

    /// One name is created, changed and deleted. Answers from any point of that history arrive between events.
    #[test]
    fn ends_at_the_truth_and_never_goes_back(history in prop::collection::vec(any::<(bool, Option<usize>)>(), 1..30)) {
        let (mut uid, mut exists) = (0, false);
        let mut states = Vec::new();
        for (version, (delete, _)) in (1..).zip(&history) {
            uid += u64::from(!exists);
            exists = !(exists && *delete);
            states.push((uid, version, exists));
        }
        let mut mirror = Mirror::default();
        let mut newest = None;
        for (&(uid, version, exists), (_, answer)) in states.iter().zip(&history) {
            if let Some((uid, version, true)) = answer.map(|at| states[at % states.len()]) {
                mirror.offer(object(uid, version));
            }
            if exists { mirror.watched(object(uid, version)) } else { mirror.watched_deletion(object(uid, version).identity()) }
            prop_assert!(held(&mirror).is_none() || held(&mirror) >= newest);
            newest = newest.max(held(&mirror));
        }
        prop_assert_eq!(held(&mirror), exists.then_some(Version(states.len() as u64)));
    }
}
