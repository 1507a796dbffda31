//! What a requester tells the rest of decant about itself.

use std::sync::Arc;

use decant_api::{DefaultAction, Duration, NodeDrain, OnTimeout};
use decant_core::Custom;
use decant_rules::model::Node;
use decant_runtime::StoreGroup;
use futures::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::{request, settings::RequesterSettings};
use crate::cluster::Cluster;

pub trait Requester: Sync {
    /// The value of the label `decant.dev/requester` on its NodeDrains. It is stored, so it can never change.
    fn label(&self) -> &'static str;

    /// Who asked for `drain`, for people.
    fn describe(&self, drain: &NodeDrain) -> String;

    /// The command by which a person cancels `drain`, if one may.
    fn how_to_cancel(&self, drain: &NodeDrain) -> Option<String>;

    /// The command by which a person changes a setting of `drain`. A requester that enforces its spec must name its own
    /// object instead, or the change would be undone.
    fn how_to_change(&self, drain: &NodeDrain, change: SettingChange) -> String {
        kubectl_patch("nodedrain", drain.name(), &change.spec())
    }

    /// Whether to offer settings that kill pods.
    fn offers_force(&self) -> bool {
        true
    }

    /// Whether a person wrote the `spec.reason` of its drains, so that it is worth showing.
    fn has_personal_reason(&self) -> bool {
        false
    }

    /// Whether it has finished with `drain`, though it has yet to delete it. The engine then leaves the Node as it is.
    fn is_requester_done(&self, _drain: &NodeDrain, _node: &Node) -> bool {
        false
    }

    /// What it runs in the controller, if anything.
    fn task(&self, _context: &TaskContext) -> Option<Box<dyn RequesterTask>> {
        None
    }

    fn owns(&self, drain: &NodeDrain) -> bool {
        request::label_of(drain) == Some(self.label())
    }
}

pub struct TaskContext<'a> {
    pub cluster: &'a Arc<Cluster>,
    pub settings: &'a RequesterSettings,
    /// Names the requester of any drain, for people.
    pub describe: fn(&NodeDrain) -> String,
}

/// Made anew each time that a replica becomes the leader.
pub trait RequesterTask {
    /// Its stores, besides the cluster's. The controller checks at start-up that they can be listed, keeps them current,
    /// and counts them in its readiness.
    fn stores(&self) -> StoreGroup<'_> {
        StoreGroup(Vec::new())
    }

    /// Runs for as long as it is polled, once every store has loaded.
    fn run(&self) -> LocalBoxFuture<'_, ()>;
}

/// A change to the settings of a drain that commands offer as a remedy.
#[derive(Clone, Copy)]
pub enum SettingChange {
    Surge,
    Stagger,
    Urgent,
    /// After it has given up.
    Resume,
    /// After its timeout.
    Force,
    Timeout(Duration),
    GracePeriodSeconds(i32),
}

impl SettingChange {
    /// As fields of a NodeDrain's spec.
    pub fn spec(self) -> Value {
        match self {
            Self::Surge => json!({"defaultAction": DefaultAction::Surge}),
            Self::Stagger => json!({"defaultAction": DefaultAction::Stagger}),
            Self::Urgent => json!({"urgent": true}),
            Self::Resume => json!({"onTimeout": OnTimeout::Wait}),
            Self::Force => json!({"onTimeout": OnTimeout::DeletePods}),
            Self::Timeout(timeout) => json!({"timeout": timeout}),
            Self::GracePeriodSeconds(seconds) => json!({"gracePeriodSeconds": seconds}),
        }
    }
}

pub fn kubectl_patch(kind: &str, name: &str, spec: &Value) -> String {
    format!("kubectl patch {kind} {name} --type=merge -p '{}'", json!({"spec": spec}))
}
