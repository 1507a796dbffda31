//! Tests that a store's contents end up correct in whatever order lists, watch events and answers arrive, including
//! after etcd has been restored from a backup.

use decant_core::Metadata;
use proptest::prelude::*;
use serde_json::json;

use super::*;

fn object(uid: u64, version: u64) -> Item<Metadata> {
    let metadata = json!({"name": "a", "uid": uid.to_string(), "resourceVersion": version.to_string()});
    Item::Object(serde_json::from_value(json!({"metadata": metadata})).unwrap())
}

fn held(contents: &Contents<Metadata>) -> Option<Version> {
    contents.identity("a").map(|held| held.version)
}

#[test]
fn a_late_answer_does_not_bring_back_a_deleted_object() {
    let mut contents = Contents::default();
    contents.watched(object(1, 1));
    contents.watched_deletion(object(1, 3).identity());
    contents.merge(object(1, 2));
    assert_eq!(held(&contents), None);
}

#[test]
fn a_late_event_does_not_bring_back_an_object_known_to_be_deleted() {
    let mut contents = Contents::default();
    contents.merge(object(1, 1));
    contents.mark_deleted("a".into(), "1");
    contents.watched(object(1, 2));
    assert_eq!(held(&contents), None);
    contents.watched(object(2, 4));
    assert_eq!(held(&contents), Some(Version(4)));
}

#[test]
fn a_list_removes_what_it_lacks_but_not_what_came_after_it() {
    let mut contents = Contents::default();
    contents.merge(object(1, 5));
    contents.listed(&BTreeSet::new(), Version(4));
    assert_eq!(held(&contents), Some(Version(5)));
    contents.listed(&BTreeSet::new(), Version(6));
    assert_eq!(held(&contents), None);
}

#[test]
fn a_deletion_is_remembered_past_a_list_only_if_its_events_are_still_to_come() {
    // Object 1 was created at version 5, changed at 7 and deleted at 9. Object 2 took its name at 11.
    for (found, version, is_remembered) in
        [(None, 4, true), (Some((1, 5)), 6, true), (None, 10, false), (Some((2, 11)), 12, false)]
    {
        let mut contents = Contents::default();
        contents.merge(object(1, 5));
        contents.mark_deleted("a".into(), "1");
        found.into_iter().for_each(|(uid, version)| contents.merge(object(uid, version)));
        contents.listed(&found.map(|_| "a".into()).into_iter().collect(), Version(version));
        assert_eq!(contents.is_deleted("a", "1"), is_remembered, "{found:?} at {version}");
        contents.merge(object(1, 7));
        assert!(contents.identity("a").is_none_or(|held| held.uid == "2"), "{found:?} at {version}");
    }
}

/// Applies a list from the API server at `version`, which contains either the given object or no object.
fn list(contents: &mut Contents<Metadata>, read: &FreshRead, found: Option<(u64, u64)>, version: u64) {
    if let Some((uid, version)) = found {
        contents.read(read, object(uid, version));
    }
    contents.read_all(read, &found.map(|_| "a".into()).into_iter().collect(), Version(version));
}

#[test]
fn a_fresh_list_is_the_truth_whatever_its_versions() {
    // The contents are complete to version 20. A restore takes the list's version back, or bumps it.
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
        let mut contents = Contents::default();
        if let Some((uid, version)) = had {
            contents.watched(object(uid, version));
        }
        contents.advance(Version(20));
        let read = contents.begin_read();
        list(&mut contents, &read, found, version);
        let expected = (found.map(|(_, version)| Version(version)), went_back, Version(version));
        assert_eq!((held(&contents), contents.went_back, contents.complete_to()), expected, "{had:?} {found:?}");
    }
}

#[test]
fn a_slow_read_undoes_nothing_that_came_while_it_was_on_its_way() {
    let changed: fn(&mut Contents<Metadata>) = |contents| contents.watched(object(1, 7));
    let deleted: fn(&mut Contents<Metadata>) = |contents| contents.watched_deletion(object(1, 7).identity());
    let listed: fn(&mut Contents<Metadata>) = |contents| {
        let read = contents.begin_read();
        list(contents, &read, None, 7);
    };
    for (meanwhile, expected) in [(changed, Some(Version(7))), (deleted, None), (listed, None)] {
        let mut contents = Contents::default();
        contents.watched(object(1, 5));
        let read = contents.begin_read();
        meanwhile(&mut contents);
        list(&mut contents, &read, Some((1, 5)), 6);
        assert_eq!((held(&contents), contents.went_back), (expected, false));
    }
}

proptest! {
    #![proptest_config(decant_core::fixtures::seeded())]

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
        let mut contents = Contents::default();
        let mut newest = None;
        for (&(uid, version, exists), (_, answer)) in states.iter().zip(&history) {
            if let Some((uid, version, true)) = answer.map(|at| states[at % states.len()]) {
                contents.merge(object(uid, version));
            }
            if exists { contents.watched(object(uid, version)) } else { contents.watched_deletion(object(uid, version).identity()) }
            prop_assert!(held(&contents).is_none() || held(&contents) >= newest);
            newest = newest.max(held(&contents));
        }
        prop_assert_eq!(held(&contents), exists.then_some(Version(states.len() as u64)));
    }
}
