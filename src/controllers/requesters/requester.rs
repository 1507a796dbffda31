//! The traits that every requester implements. A requester is whatever creates a NodeDrain and later deletes it, such
//! as a Machine or a rollout. [`Requester`] tells the rest of decant how to describe, change and cancel the requester's
//! NodeDrains, and [`RequesterTask`] is the controller that the requester runs, if it has one.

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
    /// The value of the label `decant.dev/requester` on this requester's NodeDrains. The value is stored in clusters,
    /// so it can never change.
    fn label(&self) -> &'static str;

    /// Returns a description, for people, of who asked for `drain`.
    fn describe(&self, drain: &NodeDrain) -> String;

    /// Returns the command with which a person cancels `drain`, or `None` if a person may not cancel it.
    fn how_to_cancel(&self, drain: &NodeDrain) -> Option<String>;

    /// Says what the command from [`Requester::how_to_cancel`] does, in words that follow "To".
    fn purpose_of_cancelling(&self) -> &'static str {
        "cancel"
    }

    /// Returns the command with which a person changes a setting of `drain`. The default patches the NodeDrain. A
    /// requester that keeps its NodeDrains' specs in sync with an object of its own must return a command that changes
    /// that object, because it would revert a change to the NodeDrain.
    fn how_to_change(&self, drain: &NodeDrain, change: SettingChange) -> String {
        kubectl_patch("nodedrain", drain.name(), &change.spec())
    }

    /// Whether decant's commands may suggest settings that kill pods as a remedy for this requester's drains.
    fn offers_force(&self) -> bool {
        true
    }

    /// Whether a person wrote the `spec.reason` of this requester's NodeDrains, so that the reason is worth showing.
    fn has_personal_reason(&self) -> bool {
        false
    }

    /// Whether the requester has finished with `drain`, although it has not deleted the NodeDrain yet. The drain
    /// controller then leaves the Node as it is.
    fn is_requester_done(&self, _drain: &NodeDrain, _node: &Node) -> bool {
        false
    }

    /// Returns the task that this requester runs inside `decant run`, if it has one.
    fn task(&self, _context: &TaskContext) -> Option<Box<dyn RequesterTask>> {
        None
    }

    fn owns(&self, drain: &NodeDrain) -> bool {
        request::label_of(drain) == Some(self.label())
    }
}

/// What a requester is given to build its task from.
pub struct TaskContext<'a> {
    pub cluster: &'a Arc<Cluster>,
    pub settings: &'a RequesterSettings,
    /// Returns a description, for people, of who asked for a NodeDrain.
    pub describe: fn(&NodeDrain) -> String,
}

/// A requester's controller. The task is created again each time that a replica becomes the leader.
pub trait RequesterTask {
    /// Returns the stores (the caches of watched objects) that the task needs in addition to the shared stores of
    /// [`Cluster`]. `decant run` checks at start-up that their objects can be listed, keeps the stores up to date, and
    /// includes them in its readiness.
    fn stores(&self) -> StoreGroup<'_> {
        StoreGroup(Vec::new())
    }

    /// Runs the controller until the future is dropped. It is called once every store has loaded.
    fn run(&self) -> LocalBoxFuture<'_, ()>;
}

/// A change to the settings of a drain, which decant's commands suggest as a remedy when the drain does not progress.
#[derive(Clone, Copy)]
pub enum SettingChange {
    Action(DefaultAction),
    /// Lets the drain start without waiting for the limits, windows and gates of DrainPolicies.
    Urgent,
    /// Resumes a drain that gave up at its timeout.
    Resume,
    /// Deletes the pods that remain after the drain's timeout.
    Force,
    Timeout(Duration),
    GracePeriodSeconds(i32),
}

impl SettingChange {
    /// Returns the change as fields of a NodeDrain's spec.
    pub fn spec(self) -> Value {
        match self {
            Self::Action(action) => json!({"defaultAction": action}),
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
