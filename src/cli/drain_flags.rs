//! The flags that say how a node is drained. `drain`, `remove` and `rollout start` all have them.

use decant_api::{DefaultAction, DrainSettings, Duration, OnTimeout};

use super::flags::{self, Grace, choice};

#[derive(clap::Args)]
#[command(next_help_heading = "The drain")]
pub struct DrainFlags {
    /// Why, for whoever finds the node cordoned
    #[arg(long, value_parser = reason, value_name = "TEXT")]
    reason: Option<String>,
    /// Start the replacement of each Deployment pod before evicting it
    #[arg(long, conflicts_with = "default_action")]
    surge: bool,
    /// Move the pods of each workload that has no budget one at a time
    #[arg(long, conflicts_with_all = ["default_action", "surge"])]
    stagger: bool,
    /// Go first, and past windows, gates, requireFit and limits. Never past a pause or a budget
    #[arg(long)]
    pub urgent: bool,
    /// How pods go, unless a label or a DrainPolicy says otherwise [default: Evict]
    #[arg(long, value_parser = choice::<DefaultAction>(), ignore_case = true, value_name = "ACTION")]
    default_action: Option<DefaultAction>,
    /// The seconds that each pod gets to stop [default: its own]
    #[arg(long, alias = "grace-period-seconds", value_parser = flags::grace, value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: Option<Grace>,
    /// How long evicting a node's pods may take before --on-timeout applies [default: 1h]
    #[arg(long, alias = "drain-timeout", value_parser = flags::duration, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// What happens then. DeletePods bypasses disruption budgets [default: Wait]
    #[arg(long, value_parser = choice::<OnTimeout>(), ignore_case = true, value_name = "ACTION")]
    pub on_timeout: Option<OnTimeout>,
}

fn reason(text: &str) -> Result<String, &'static str> {
    (text.chars().count() <= 1024).then(|| text.to_owned()).ok_or("it is longer than 1024 characters")
}

impl DrainFlags {
    /// `base`, with what the flags that were given say instead.
    pub fn over(&self, base: DrainSettings) -> DrainSettings {
        let by_switch = self.surge.then_some(DefaultAction::Surge).or(self.stagger.then_some(DefaultAction::Stagger));
        DrainSettings {
            reason: self.reason.clone().or(base.reason),
            timeout: self.timeout.or(base.timeout),
            on_timeout: self.on_timeout.or(base.on_timeout),
            grace_period_seconds: match self.grace_period {
                Some(Grace::Seconds(seconds)) => Some(seconds),
                Some(Grace::Own) => None,
                None => base.grace_period_seconds,
            },
            default_action: by_switch.or(self.default_action).or(base.default_action),
            urgent: self.urgent || base.urgent,
        }
    }
}

/// The JSON merge patch that replaces any earlier settings with these. It names the fields that these leave out too.
pub fn replacing_patch(settings: &DrainSettings) -> serde_json::Value {
    let DrainSettings { reason, timeout, on_timeout, grace_period_seconds, default_action, urgent } = settings;
    serde_json::json!({
        "reason": reason, "timeout": timeout, "onTimeout": on_timeout, "gracePeriodSeconds": grace_period_seconds,
        "defaultAction": default_action, "urgent": urgent.then_some(true),
    })
}
