//! Handles the subcommands and flags that people type from habit, mostly from `kubectl drain`. Flags for what decant
//! always does are accepted and ignored. For the others, the error says what to use instead.

use clap::error::{ContextKind, ContextValue};

use super::output;

/// The flags of `kubectl drain` that ask for what decant always does.
#[derive(clap::Args)]
pub struct KubectlFlags {
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = ["true"])]
    ignore_daemonsets: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = ["true"])]
    delete_emptydir_data: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = ["true"])]
    force: Option<String>,
}

const BYPASS_BUDGETS: &str =
    "to delete pods regardless of PodDisruptionBudgets, use --timeout 1s --on-timeout DeletePods";

impl KubectlFlags {
    /// Tells a user who gave `--force` that the flag has no effect.
    pub fn explain(&self) {
        if self.force.is_some() {
            output::note(&format!(
                "note: --force changes nothing, since pods with no controller are always evicted; {BYPASS_BUDGETS}"
            ));
        }
    }
}

/// Returns advice if `error` is about a subcommand or flag that people type from habit. clap's own suggestions would
/// mislead: for `--pod-selector` it offers `--selector`, which selects nodes.
pub fn advice(error: &clap::Error) -> Option<String> {
    let typed = error.get(ContextKind::InvalidSubcommand).or(error.get(ContextKind::InvalidArg));
    let (Some(ContextValue::String(typed)), None) = (typed, error.get(ContextKind::InvalidValue)) else { return None };
    let instead = match typed.as_str() {
        "cordon" => "use decant drain NODE --target Cordoned",
        "uncordon" => "use decant release NODE",
        "cancel" => "decant undo cancels a Machine's deletion, and decant release ends a drain",
        "--dry-run" => "decant plan NODE shows what a drain would do",
        "--disable-eviction" => BYPASS_BUDGETS,
        "--pod-selector" => "label the pods that should stay decant.dev/drain=skip, or write a DrainPolicy rule",
        _ => return None,
    };
    Some(format!("there is no {typed} here; {instead}"))
}
