//! The way to the cluster that has a Machine's Node.

use std::sync::Arc;

use decant_api::{NodeDrain, Reason};
use decant_core::{Error, Metadata};
use decant_rules::policy::Wait;
use decant_runtime::{Client, Store};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub enum Access {
    /// The first try has yet to end.
    #[default]
    Connecting,
    Open(Arc<NodeCluster>),
    Failed(Wait),
}

pub struct NodeCluster {
    pub client: Client,
    /// The namespace of its engine.
    pub namespace: String,
    /// Loaded, and kept current by whoever opened this.
    pub drains: Store<NodeDrain>,
    /// The Nodes that have a rollout's label. It is filled while the cluster is served, and a failure to read it holds
    /// up no drain. It is `None` for OpenShift, whose MachineHealthCheck cannot be told to skip one Machine.
    pub nodes_in_rollouts: Option<Store<Metadata>>,
    /// Whether the adapter runs its engine, which then has the kubeconfig's rights.
    pub is_engine_here: bool,
    /// Why its own install does nothing, while that is so.
    pub engine_problem: Mutex<Option<Wait>>,
}

impl NodeCluster {
    pub fn explain(error: &Error) -> Wait {
        let (reason, cause, remedy) = match error {
            Error::NotCurrent { cause, .. } => return Self::explain(cause),
            _ if error.is_unknown_kind() => {
                (Reason::NoEngine, "it has no NodeDrain kind".to_owned(), "complete or remove its install of decant")
            }
            _ if matches!(error.code(), Some(401 | 403)) => {
                (Reason::InvalidKubeconfig, error.to_string(), "give its kubeconfig Secret an admin's credentials")
            }
            _ => (Reason::ClusterUnavailable, error.to_string(), "check its API server, and the network to it"),
        };
        Wait::new(reason, format!("decant cannot use the node's cluster: {cause}; {remedy}"))
    }
}
