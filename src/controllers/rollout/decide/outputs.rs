//! What a decision about a rollout says.

use std::{collections::HashMap, sync::Arc};

use decant_api::{NodeDrain, OnRelease, RolloutStatus, Time};
use decant_rules::model::{Event, Job, Node};
use serde_json::Value;

use super::inputs::PassedOver;
use crate::controllers::{
    requesters::request::Request,
    rollout::{jobs::StepJob, marks::NodeResult, protection::Protection},
};

/// The message of a node whose drain needs no explaining.
pub const DRAINING: &str = "draining";

pub struct Decision {
    /// It is stored before any step is taken.
    pub status: RolloutStatus,
    pub steps: Vec<Step>,
    /// For the rollout, once the status is stored.
    pub events: Vec<Event>,
    /// For the next decision's snapshot.
    pub passed_over: HashMap<String, PassedOver>,
    /// When something changes by time alone, or is to be looked at again.
    pub next: Option<Time>,
}

#[derive(strum::IntoStaticStr)]
pub enum Step {
    /// Make this NodeDrain, or bring it into line.
    Hold(Request),
    Release(Arc<NodeDrain>, OnRelease),
    /// For this node.
    CreateJob(String, StepJob),
    /// For this node.
    StartJob(String, Arc<Job>),
    /// Suspend this node's Job again, since its container cannot start for this reason.
    RetractJob(String, Arc<Job>, String),
    DeleteJob(Arc<Job>),
    /// Give the Node these annotations of outside work, if it is still as it was read. So a worker that takes the work
    /// up at the same moment either sees the change or prevents it.
    SetWork(Arc<Node>, Value),
    Protect(Arc<Node>, Protection),
    Record(Arc<Node>, NodeResult),
    /// Take off the annotations that are null in this.
    RemoveAnnotations(Arc<Node>, Value),
    AddCondition(Arc<Node>),
    RemoveCondition(Arc<Node>),
    /// The rollout's annotations that ask for retries and skips have been dealt with.
    ClearRequests,
    RemoveFinalizer,
}

impl Step {
    /// The node that waits for it, if one does.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Hold(request) => Some(&request.spec.node_name),
            Self::Release(drain, _) => Some(&drain.spec.node_name),
            Self::CreateJob(node, _) | Self::StartJob(node, _) | Self::RetractJob(node, ..) => Some(node),
            Self::SetWork(node, _) | Self::Record(node, _) => Some(node.name()),
            _ => None,
        }
    }
}
