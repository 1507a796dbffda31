//! `decant drain`, as a requester. A request's id is the `--name` of its hold.

use decant_api::{NodeDrain, Target};
use decant_rules::model::Node;

use super::{
    request::{self, Request},
    requester::{Requester, SettingChange},
};

/// The `--name` of a hold, unless one is given.
pub const DEFAULT_HOLD: &str = "manual";

pub struct DrainCommand;

impl DrainCommand {
    pub fn request(hold: &str, node: &Node) -> Request {
        // With no controller running, a finalizer would block the NodeDrain's deletion.
        let request = Request::new(Self.label(), hold, node).without_finalizer();
        // People type the names of their own requests, so those are plain where they fit.
        let plain = format!("{hold}.{}", node.name());
        if plain.len() <= 253 { request.named(plain) } else { request }
    }
}

impl Requester for DrainCommand {
    fn label(&self) -> &'static str {
        "cli"
    }

    fn describe(&self, drain: &NodeDrain) -> String {
        format!("decant drain --name {}", request::id_of(drain).unwrap_or_default())
    }

    fn how_to_cancel(&self, drain: &NodeDrain) -> Option<String> {
        Some(format!("decant release {}", arguments(drain)))
    }

    fn how_to_change(&self, drain: &NodeDrain, change: SettingChange) -> String {
        let flag = match change {
            SettingChange::Surge => "--surge".to_owned(),
            SettingChange::Stagger => "--stagger".to_owned(),
            SettingChange::Urgent => "--urgent".to_owned(),
            SettingChange::Resume => "--on-timeout Wait".to_owned(),
            SettingChange::Force => "--on-timeout DeletePods".to_owned(),
            SettingChange::Timeout(timeout) => format!("--timeout {timeout}"),
            SettingChange::GracePeriodSeconds(seconds) => format!("--grace-period {seconds}"),
        };
        // The target is not inherited, and a mere cordon must not become a drain.
        let target = if drain.spec.target == Target::Cordoned { " --target Cordoned" } else { "" };
        format!("decant drain {} {flag}{target}", arguments(drain))
    }

    fn has_personal_reason(&self) -> bool {
        true
    }
}

/// What picks `drain` on the command line.
fn arguments(drain: &NodeDrain) -> String {
    let name = request::id_of(drain).filter(|name| *name != DEFAULT_HOLD).map(|name| format!(" --name {name}"));
    format!("{}{}", drain.spec.node_name, name.unwrap_or_default())
}
