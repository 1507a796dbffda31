//! What a decision says.

use std::{fmt, sync::Arc};

use decant_api::{NodeDrain, Purpose};
use decant_core::Result;
use decant_rules::pods::{PodContext, surge::SurgeTask};
use decant_runtime::Next;
use strum::IntoStaticStr;

use crate::controllers::drain::{
    cordon::WantedMarks, eviction::EvictionPlan, eviction_settings::EvictionSettings, status::StatusUpdate,
};

pub struct Decision<'a> {
    /// To be carried out first, in this order.
    pub steps: Vec<Step<'a>>,
    pub then: Then,
}

/// Something to do, whose outcome the rest of the decision does not depend on.
#[derive(IntoStaticStr)]
pub enum Step<'a> {
    WatchPods,
    StopWatchingPods,
    /// Take back the evictions that are queued and not yet sent.
    WithdrawEvictions,
    Evict(Box<EvictionPlan<'a>>),
    Surge(&'a PodContext, SurgeTask),
    WriteStatus(Box<StatusUpdate>),
    /// Take the marks of these deleted drains off the Node.
    RestoreNode(WantedMarks, Vec<Arc<NodeDrain>>),
    /// Let these deleted drains go. They have nothing left on a Node.
    RemoveFinalizers(Vec<Arc<NodeDrain>>),
}

pub enum Then {
    /// Meet the need, and decide again.
    Ask(Need),
    /// The reconcile ends with this.
    Return(Result<Next>),
}

pub type Need = decant_runtime::Need<Read, Write>;

/// A read whose answer the rest of the decision depends on.
#[derive(IntoStaticStr)]
pub enum Read {
    /// Get the Node from the API server.
    FreshNode,
    /// Read the pods, the Node and the CRD afresh, before these deleted drains are released.
    ReadsBeforeRelease(Vec<Arc<NodeDrain>>),
    /// Read the DaemonSets and namespaces of new pods.
    PodContext,
    /// Take in the node's pods as the watch has them now.
    Pods(Option<EvictionSettings>),
    /// Read the other control-plane Nodes afresh.
    ControlPlane(Purpose),
    /// List the node's pods from the API server.
    FreshPods,
}

/// A write whose outcome the rest of the decision depends on.
#[derive(IntoStaticStr)]
pub enum Write {
    /// Add decant's finalizer to this NodeDrain.
    Finalizer(Arc<NodeDrain>),
    /// Give the Node this cordon, and these taints, labels and annotations.
    Marks(WantedMarks),
    /// Take the empty node out of its load balancers, which also reads the Node afresh.
    LoadBalancerLabel,
}

impl fmt::Display for Then {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ask(need) => write!(f, "needs {}", need.name()),
            Self::Return(Ok(next)) => write!(f, "next {next:?}"),
            Self::Return(Err(error)) => write!(f, "fails: {error}"),
        }
    }
}
