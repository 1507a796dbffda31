//! The fresh reads behind [`crate::rules::safety`].

use std::{collections::HashSet, sync::Arc};

use super::stores::Cluster;
use crate::{
    api::{self, NodeDrain, Purpose, names},
    model::{Node, Pod, kinds},
    rules::{
        pods::Cutoff,
        policy::ControlPlane,
        safety::{self, Evidence, Safety},
    },
    runtime::{Custom, Result},
};

/// What is about to be done to a node.
#[derive(Clone, Copy)]
pub enum Intent<'a> {
    /// On the word of this finished drain.
    Reboot(&'a NodeDrain),
    /// Ending its host, on the word of this finished drain or, for a node that is not to be drained, of none.
    End(Option<&'a NodeDrain>),
}

impl Cluster {
    /// Whether `node` is safe for that now, by fresh reads. The Node and the NodeDrain are updated in the stores.
    pub async fn check_safety(&self, node: &Node, intent: Intent<'_>) -> Result<Safety> {
        let (drain, purpose) = match intent {
            Intent::Reboot(drain) => (Some(drain), drain.spec.purpose),
            Intent::End(drain) => (drain, Purpose::Removal),
        };
        // The pods come first: a pod that has just been evicted is then in the drain's status, as one that may return.
        let listed_at = api::now();
        let pods = match drain {
            Some(_) => self.client.list::<Pod>(kinds::pods_on(node.name())).await?,
            None => Vec::new(),
        };
        let (fresh_node, fresh_drain) = tokio::try_join!(self.nodes.refresh(node.name()), self.read_again(drain))?;
        let node = fresh_node.filter(|fresh| fresh.meta.uid == node.meta.uid);
        let going = match (&node, &fresh_drain) {
            (Some(node), Some(drain)) => self.that_must_go(node, drain, pods).await?,
            _ => Vec::new(),
        };
        let evidence = match drain {
            Some(_) => Evidence::Pods { drain: fresh_drain.as_deref(), going: &going, listed_at },
            None => Evidence::NotNeeded,
        };
        let snapshot = safety::Snapshot { node: node.as_deref(), evidence, control_plane: None, now: api::now() };
        let by_pods = safety::judge(&snapshot);
        if matches!(by_pods, Safety::NotSafe(_)) || !snapshot.node.is_some_and(Node::is_control_plane) {
            return Ok(by_pods);
        }

        // A command may not read the lock. The peers' own marks show who is held.
        let lock = match intent {
            Intent::End(_) => self.lock.refresh(names::CONTROL_PLANE_LEASE).await?,
            Intent::Reboot(_) => None,
        };
        let members = self.read_control_plane().await?;
        let holder = lock.as_ref().and_then(|lock| lock.holder());
        let peers = ControlPlane { members: &members, held: &HashSet::new(), holder };
        Ok(safety::judge(&safety::Snapshot { control_plane: Some((&peers, purpose)), ..snapshot }))
    }

    /// `None` once it is deleted.
    async fn read_again(&self, drain: Option<&NodeDrain>) -> Result<Option<Arc<NodeDrain>>> {
        let Some(drain) = drain else { return Ok(None) };
        let fresh = self.drains.refresh(drain.name()).await?;
        Ok(fresh.filter(|fresh| fresh.id() == drain.id() && !fresh.is_deleting()))
    }

    async fn that_must_go(&self, node: &Node, drain: &NodeDrain, mut pods: Vec<Arc<Pod>>) -> Result<Vec<Arc<Pod>>> {
        pods.retain(|pod| !pod.is_finished());
        if !pods.is_empty() {
            self.policies.relist().await?;
        } else if !self.policies.is_loaded() {
            return Ok(pods);
        }
        for pod in &pods {
            self.read_context(pod).await?;
        }
        let snapshot = self.snapshot(node, &pods);
        snapshot.policies.why_unknown(node).map_or(Ok(()), Err)?;
        pods.retain(|pod| snapshot.must_go(pod, Cutoff::of(drain, node)));
        Ok(pods)
    }
}
