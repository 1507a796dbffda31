//! Makes the final decision of `decant needs-drain`, from the host's actions and the change to its `registries.conf`.
//!
//! A *hazard* is a change to the registries that running pods could notice, such as the removal of a mirror. `compare`
//! finds the hazards.

use decant_core::text;

use crate::{
    actions::{Effect, HostAction},
    compare,
    registries::Registries,
};

/// The host's registry configuration before and after the change.
pub struct RegistryChange {
    pub old: Registries,
    pub new: Registries,
}

/// What to answer when the change to the registries has hazards. This does not affect an action that needs a drain by
/// itself, such as a reboot.
#[derive(Clone, Copy)]
pub enum OnHazard {
    /// Answer that a drain is needed. This is the default.
    Drain,
    /// Answer [`DrainNeed::Waived`], because the user has accepted the hazards with `--allow-registry-change`.
    Allow,
}

/// Whether the change needs a drain. Each variant has the reason, as text for the user.
#[derive(Debug, PartialEq, Eq)]
pub enum DrainNeed {
    Drain(String),
    NoDrain(String),
    /// The change has hazards, and needs no drain only because the caller passed [`OnHazard::Allow`].
    Waived(String),
}

/// The error for an action that cannot be judged without the old and the new registry configuration.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the action {0} depends on how the registries change")]
pub struct ChangeNeeded(HostAction);

/// Decides whether a drain is needed, going by the most disruptive of the `actions`. With no actions, a reboot is
/// assumed. Fails if the answer depends on the registries and `change` is `None`.
pub fn decide(
    actions: &[HostAction],
    change: Option<&RegistryChange>,
    on_hazard: OnHazard,
) -> Result<DrainNeed, ChangeNeeded> {
    let Some(gravest) = actions.iter().max_by_key(|action| action.effect()) else {
        return Ok(DrainNeed::Drain("no action is given, so a reboot is assumed".to_owned()));
    };
    Ok(match gravest.effect() {
        Effect::Disrupts => DrainNeed::Drain(format!("the action {gravest} always needs a drain")),
        Effect::Unknown => DrainNeed::Drain(format!("the action {gravest} is unknown, so it may disrupt pods")),
        Effect::AppliesRegistries => weigh(change.ok_or_else(|| ChangeNeeded(gravest.clone()))?, on_hazard),
        Effect::Harmless => DrainNeed::NoDrain("no action disrupts pods".to_owned()),
    })
}

/// Decides whether putting this change to the registries into effect needs a drain.
fn weigh(RegistryChange { old, new }: &RegistryChange, on_hazard: OnHazard) -> DrainNeed {
    if old == new {
        return DrainNeed::NoDrain("the registries are unchanged".to_owned());
    }
    let hazards = compare::hazards(old, new);
    if hazards.is_empty() {
        return DrainNeed::NoDrain("the registries change only in safe ways".to_owned());
    }
    // The reason names at most three hazards, so that it stays short.
    let reason = text::list(hazards, 3);
    match on_hazard {
        OnHazard::Drain => DrainNeed::Drain(reason),
        OnHazard::Allow => DrainNeed::Waived(reason),
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    fn actions(names: &str) -> Vec<HostAction> {
        names.split_whitespace().map(|name| name.parse().unwrap()).collect()
    }

    fn search(old: &str, new: &str) -> RegistryChange {
        let [old, new] =
            [old, new].map(|list| Registries::parse(&format!("unqualified-search-registries = [{list}]")).unwrap());
        RegistryChange { old, new }
    }

    #[test]
    fn some_actions_always_drain() {
        for (names, reason) in [
            ("", "no action is given, so a reboot is assumed"),
            ("reboot", "the action reboot always needs a drain"),
            ("none drain reload-crio", "the action drain always needs a drain"),
            ("reboot kexec", "the action reboot always needs a drain"),
            ("kexec special none", r#"the action "kexec" is unknown, so it may disrupt pods"#),
        ] {
            for change in [None, Some(&search("", ""))] {
                assert_eq!(decide(&actions(names), change, OnHazard::Allow), Ok(DrainNeed::Drain(reason.into())));
            }
        }
    }

    #[test]
    fn harmless_actions_never_drain() {
        for names in ["none", "reload", "restart", "daemon-reload", "none reload restart daemon-reload"] {
            for change in [None, Some(&search("'a'", ""))] {
                let need = decide(&actions(names), change, OnHazard::Drain);
                assert_eq!(need, Ok(DrainNeed::NoDrain("no action disrupts pods".into())), "{names}");
            }
        }
    }

    #[test]
    fn runtime_actions_depend_on_the_registries() {
        let hazard = "registry a is removed from unqualified-search-registries";
        let safe = "the registries change only in safe ways";
        for names in ["reload-crio", "restart-crio", "special", "none special reload"] {
            for (new, on_hazard, need) in [
                ("'a'", OnHazard::Drain, DrainNeed::NoDrain("the registries are unchanged".into())),
                ("'a', 'b'", OnHazard::Drain, DrainNeed::NoDrain(safe.into())),
                ("'a', 'b'", OnHazard::Allow, DrainNeed::NoDrain(safe.into())),
                ("", OnHazard::Drain, DrainNeed::Drain(hazard.into())),
                ("", OnHazard::Allow, DrainNeed::Waived(hazard.into())),
            ] {
                assert_eq!(decide(&actions(names), Some(&search("'a'", new)), on_hazard), Ok(need), "{names}");
            }
            assert!(decide(&actions(names), None, OnHazard::Allow).is_err(), "{names}");
        }
    }
}
