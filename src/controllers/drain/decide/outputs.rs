//! The result of a decision about one node: the steps to carry out, and then either a request to make before deciding
//! again or the end of the reconcile.
//!
//! A "mark" is a cordon, taint, label, annotation or condition that decant puts on a Node, and lists in the Node's
//! annotation `decant.dev/added` in order to remove it later.
//!
//! A deleted drain is "released" when decant undoes its changes to the Node and removes its finalizer.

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
    /// The steps to carry out, in this order, before `then` takes effect.
    pub steps: Vec<Step<'a>>,
    pub then: Then,
}

/// An action whose outcome the rest of the decision does not depend on.
#[derive(IntoStaticStr)]
pub enum Step<'a> {
    WatchPods,
    StopWatchingPods,
    /// Cancel the evictions that are queued and have not been sent yet.
    WithdrawEvictions,
    Evict(Box<EvictionPlan<'a>>),
    /// Do one task of a surge, which starts a pod's replacement before the pod is evicted.
    Surge(&'a PodContext, SurgeTask),
    WriteStatus(Box<StatusUpdate>),
    /// Take the marks of these deleted drains off the Node.
    RestoreNode(WantedMarks, Vec<Arc<NodeDrain>>),
    /// Remove the finalizers of these deleted drains, which have no marks left on any Node.
    RemoveFinalizers(Vec<Arc<NodeDrain>>),
}

/// What follows the steps of a decision.
pub enum Then {
    /// Make this read or write, and decide again.
    Ask(Need),
    /// End the reconcile with this result.
    Return(Result<Next>),
}

pub type Need = decant_runtime::Need<Read, Write>;

/// A read whose answer the rest of the decision depends on.
#[derive(IntoStaticStr)]
pub enum Read {
    /// Get the Node from the API server.
    FreshNode,
    /// Read the pods, the Node and the NodeDrain CRD from the API server, before these deleted drains are released.
    ReadsBeforeRelease(Vec<Arc<NodeDrain>>),
    /// Read the DaemonSets and namespaces of new pods.
    PodContext,
    /// Observe the node's pods as the watch has them now. This waits for no request, but it starts and stops the
    /// watches of other pods that the evictions depend on.
    Pods(Option<EvictionSettings>),
    /// Check whether the other control-plane Nodes can spare this one, confirming a yes with the API server.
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
    /// Add the label that excludes the empty node from load balancers. This also checks with the API server that the
    /// Node has not changed.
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
