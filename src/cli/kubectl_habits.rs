//! What people type from habit, mostly kubectl's, and what to do instead.

use clap::error::{ContextKind, ContextValue};

use super::output;

/// kubectl's flags for what decant always does.
#[derive(clap::Args)]
pub struct KubectlFlags {
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = ["true"])]
    ignore_daemonsets: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = ["true"])]
    delete_emptydir_data: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = ["true"])]
    force: Option<String>,
}

const BYPASS_BUDGETS: &str = "to delete pods regardless of their budgets, use --timeout 1s --on-timeout DeletePods";

impl KubectlFlags {
    pub fn explain(&self) {
        if self.force.is_some() {
            output::note(&format!(
                "note: --force changes nothing, since pods with no controller are always evicted; {BYPASS_BUDGETS}"
            ));
        }
    }
}

/// clap's own guess at these is worse than none: it offers `--selector`, which picks nodes, for `--pod-selector`.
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
