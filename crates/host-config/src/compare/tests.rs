//! Tests of which changes to a `registries.conf` need a drain, and of how each such change is described.

use proptest::{collection, prelude::*, sample};

use super::*;

fn between(old: &str, new: &str) -> String {
    hazards(&Registries::parse(old).unwrap(), &Registries::parse(new).unwrap()).join("; ")
}

/// The registry `r`, with mirrors written as `location:pull-from-mirror`.
fn registry(settings: &str, mirrors: &str) -> String {
    let tables = mirrors.split_whitespace().map(|mirror| match mirror.split_once(':') {
        Some((location, pull)) => format!("{{ location = '{location}', pull-from-mirror = '{pull}' }}"),
        None => format!("{{ location = '{mirror}' }}"),
    });
    format!("[[registry]]\nlocation = 'r'\n{settings}\nmirror = [{}]", tables.collect::<Vec<_>>().join(", "))
}

const BY_DIGEST: &str = "mirror-by-digest-only = true";
const SAFE: &str = "";

#[test]
fn the_search_list_may_only_grow_at_its_end() {
    for (old, new, expected) in [
        ("", "'a'", SAFE),
        ("'a', 'b'", "'a', 'b', 'c'", SAFE),
        ("'a', 'b'", "'a'", "registry b is removed from unqualified-search-registries"),
        ("'a', 'b'", "'b', 'a'", "registry a moves in unqualified-search-registries"),
        ("'a', 'b'", "'a', 'c', 'b'", "registry b moves in unqualified-search-registries"),
    ] {
        let [old, new] = [old, new].map(|list| format!("unqualified-search-registries = [{list}]"));
        assert_eq!(between(&old, &new), expected, "{old} to {new}");
    }
}

#[test]
fn a_registry_must_stay_where_it_is() {
    for (old, new, expected) in [
        ("{ location = 'r' }", "", "registry r is removed"),
        ("{ prefix = '*.p' }", "", "registry *.p is removed"),
        ("{ location = 'r' }, { location = 's' }", "{ location = 's' }, { location = 'r', prefix = '' }", SAFE),
        ("{ location = 'r' }", "{ location = 'r', prefix = 'r' }", r#"registry r changes prefix from "" to "r""#),
        (
            "{ prefix = 'p', location = 'r' }",
            "{ prefix = 'p', location = 's' }",
            r#"registry p changes location from "r" to "s""#,
        ),
    ] {
        let [old, new] = [old, new].map(|list| format!("registry = [{list}]"));
        assert_eq!(between(&old, &new), expected, "{old} to {new}");
    }
}

#[test]
fn a_registry_must_keep_its_settings() {
    for (old, new, expected) in [
        ("", "blocked = false\ninsecure = false", SAFE),
        ("", "blocked = true", "registry r changes blocked from false to true"),
        ("", "Blocked = true", "registry r changes blocked from false to true"),
        ("blocked = true", "", "registry r changes blocked from true to false"),
        ("", "insecure = true", "registry r changes insecure from false to true"),
        ("insecure = true", "", "registry r changes insecure from true to false"),
        ("", BY_DIGEST, SAFE),
        (BY_DIGEST, "", "registry r turns mirror-by-digest-only off"),
    ] {
        assert_eq!(between(&registry(old, "m"), &registry(new, "m")), expected, "{old} to {new}");
    }
}

#[test]
fn a_mirror_must_stay_and_may_only_narrow_to_digests() {
    let changes = |how| format!("registry r changes pull-from-mirror of mirror m from {how}");
    let loses = "registry r loses mirror m";
    for (old, new, expected) in [
        ("m n", "n m", SAFE),
        ("m", "m:all", SAFE),
        ("m", "m:digest-only", SAFE),
        ("m:tag-only", "m:digest-only", SAFE),
        ("m", "m:tag-only", &changes("all to tag-only")),
        ("m:tag-only", "m", &changes("tag-only to all")),
        ("m:digest-only", "m", &changes("digest-only to all")),
        ("m:digest-only n", "n", loses),
        ("m:digest-only m:tag-only", "m:digest-only", loses),
        ("m:all m:tag-only", "m:digest-only", loses),
    ] {
        for settings in ["", BY_DIGEST] {
            assert_eq!(between(&registry(settings, old), &registry(settings, new)), expected, "{old} to {new}");
        }
    }
}

#[test]
fn an_added_mirror_must_serve_only_digests() {
    for (settings, new, expected) in [
        ("", "m n:digest-only", SAFE),
        ("", "m m:digest-only", SAFE),
        (BY_DIGEST, "m n", SAFE),
        ("", "m n", "registry r gains mirror n that is not digest-only"),
        ("", "m n:tag-only", "registry r gains mirror n that is not digest-only"),
        ("", "m m:tag-only", "registry r gains mirror m that is not digest-only"),
    ] {
        assert_eq!(between(&registry("", "m"), &registry(settings, new)), expected, "{settings} {new}");
    }
}

#[test]
fn an_added_registry_must_serve_only_digests() {
    let for_tags = "registry r is added with mirror n that is not digest-only";
    for (settings, mirrors, expected) in [
        ("", "m:digest-only n:digest-only", SAFE),
        (BY_DIGEST, "", SAFE),
        ("", "", "registry r is added with neither mirrors nor mirror-by-digest-only"),
        ("", "m:digest-only n", for_tags),
        ("", "n:digest-only n:tag-only", for_tags),
        (BY_DIGEST, "n", for_tags),
        ("blocked = true", "m:digest-only", "registry r is added with blocked = true"),
        ("prefix = 'r'", "m:digest-only", SAFE),
        ("prefix = 'p'", "m:digest-only", r#"registry p is added with the location "r", which redirects its pulls"#),
    ] {
        assert_eq!(between("", &registry(settings, mirrors)), expected, "{settings} {mirrors}");
    }
}

fn any_registries() -> impl Strategy<Value = Registries> {
    let pulls = collection::btree_set(sample::select(vec![Pull::All, Pull::DigestOnly, Pull::TagOnly]), 1..3);
    let registry = ("[a-c]?", "[a-c]", any::<[bool; 3]>(), collection::btree_map("[m-p]", pulls, 0..4)).prop_map(
        |(prefix, location, [blocked, insecure, mirror_by_digest_only], mirrors)| {
            let name = if prefix.is_empty() { location.clone() } else { prefix.clone() };
            (name, RegistryEntry { prefix, location, blocked, insecure, mirror_by_digest_only, mirrors })
        },
    );
    (collection::vec("[a-c]", 0..4), collection::vec(registry, 0..4))
        .prop_map(|(search, registries)| Registries { search, by_name: registries.into_iter().collect() })
}

fn write(registries: &Registries) -> String {
    let mut lines = vec![format!("unqualified-search-registries = {:?}", registries.search)];
    for RegistryEntry { prefix, location, blocked, insecure, mirror_by_digest_only, mirrors } in
        registries.by_name.values()
    {
        lines.push(format!("[[registry]]\nprefix = '{prefix}'\nlocation = '{location}'\nblocked = {blocked}"));
        lines.push(format!("insecure = {insecure}\nmirror-by-digest-only = {mirror_by_digest_only}"));
        for (location, pulls) in mirrors {
            let table = |pull| format!("[[registry.mirror]]\nlocation = '{location}'\npull-from-mirror = '{pull}'");
            lines.extend(pulls.iter().map(table));
        }
    }
    lines.join("\n")
}

proptest! {
    #![proptest_config(decant_core::fixtures::seeded())]

    #[test]
    fn a_file_compared_with_itself_never_needs_a_drain(registries in any_registries()) {
        let file = write(&registries);
        prop_assert_eq!(Registries::parse(&file).unwrap(), registries);
        prop_assert_eq!(between(&file, &file), SAFE);
    }

    #[test]
    fn removing_any_mirror_always_needs_a_drain(old in any_registries()) {
        for (name, registry) in &old.by_name {
            for (location, pulls) in &registry.mirrors {
                for pull in pulls {
                    let mut new = old.clone();
                    new.by_name.get_mut(name).unwrap().mirrors.get_mut(location).unwrap().remove(pull);
                    let expected = format!("registry {name} loses mirror {location}");
                    prop_assert_eq!(between(&write(&old), &write(&new)), expected);
                }
            }
        }
    }
}
