//! The actions with which a host applies a configuration change, and what each action means for running pods.
//!
//! The user names the actions with `decant needs-drain --action`, and `decide.rs` bases its answer on the most
//! disruptive of them.

use std::convert::Infallible;

use crate::error::excerpt;

/// One thing that a host does to apply a change. Parsing ignores case, spaces, hyphens and underscores, and never
/// fails: a name that is not recognized becomes `Unknown`.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum HostAction {
    Reboot,
    Drain,
    ReloadCrio,
    RestartCrio,
    /// An action that decant judges like a reload of CRI-O, by how the registries change.
    Special,
    None,
    Reload,
    Restart,
    DaemonReload,
    #[strum(to_string = "{0:?}")]
    Unknown(String),
}

/// What an action means for running pods, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// The action does not disturb pods.
    Harmless,
    /// The action puts the registry configuration into effect, so the need for a drain depends on how that changed.
    AppliesRegistries,
    /// The action is not recognized, so it is assumed to need a drain.
    Unknown,
    /// The action always needs a drain.
    Disrupts,
}

impl HostAction {
    pub(super) fn effect(&self) -> Effect {
        match self {
            Self::Reboot | Self::Drain => Effect::Disrupts,
            Self::ReloadCrio | Self::RestartCrio | Self::Special => Effect::AppliesRegistries,
            Self::None | Self::Reload | Self::Restart | Self::DaemonReload => Effect::Harmless,
            Self::Unknown(_) => Effect::Unknown,
        }
    }
}

impl std::str::FromStr for HostAction {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        let fold = |name: &str| name.replace([' ', '-', '_'], "").to_ascii_lowercase();
        let wanted = fold(name);
        let known = <Self as strum::IntoEnumIterator>::iter()
            .find(|action| action.effect() != Effect::Unknown && fold(&action.to_string()) == wanted);
        Ok(known.unwrap_or_else(|| Self::Unknown(excerpt(name))))
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn case_and_separators_do_not_matter() {
        for name in ["reload-crio", "reload crio", "RELOAD_CRIO", "ReloadCrio", " reload - crio "] {
            assert_eq!(name.parse(), Ok(HostAction::ReloadCrio), "{name}");
        }
    }

    #[test]
    fn a_near_miss_is_unknown() {
        for name in ["", "-", "reload.crio", "reloads", "n\u{43e}ne"] {
            assert_eq!(name.parse(), Ok(HostAction::Unknown(name.to_owned())));
        }
    }
}
