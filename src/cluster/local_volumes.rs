//! Finds the local PersistentVolumes whose data would be destroyed if a node were removed.
//! [`decant_rules::data_protection`] has the rules that decide whether such volumes block the removal, and this file
//! makes the reads for those rules.
//!
//! A "host" is the computer behind a Node. Data that is stored on hosts is lost when the last of those hosts is
//! removed.

use std::sync::Arc;

use decant_api::Reason;
use decant_core::Result;
use decant_rules::{
    data_protection::{self, DataLoss},
    model::{BoundVolume, Claim, Node, kinds},
    policy::{GroupHealth, Wait},
    volumes::{LocalVolume, local_volumes},
};
use decant_runtime::clock;

use super::stores::Cluster;

impl Cluster {
    /// Returns why the removal of `node` has to wait because of its local volumes, or `None` if it need not. `asked` is
    /// what the request for the removal says about losing data. The volumes are read from the API server. If the node
    /// has any, the store of DrainPolicies is refreshed too, and it is an error if the node's policies are not known.
    pub async fn data_objection(&self, node: &Node, asked: DataLoss) -> Result<Option<Wait>> {
        if asked.with_node(node) == DataLoss::Allowed {
            return Ok(None);
        }
        let volumes = self.read_host_volumes().await?;
        // With no staying nodes, this finds every volume on hosts that the node can reach. Most nodes have none, and
        // need no further reads.
        if local_volumes(&volumes, &[node], &[]).is_empty() {
            return Ok(None);
        }
        // A command watches nothing, so it may not have the Nodes and NodeDrains yet. They are listed only here, for
        // the rare node that has local volumes.
        if !self.nodes.is_loaded() {
            tokio::try_join!(self.nodes.relist(), self.drains.relist())?;
        }
        self.policies.relist().await?;
        let policies = self.policy_snapshot();
        policies.why_unknown(node).map_or(Ok(()), Err)?;
        let fleet = || GroupHealth::of(self.nodes.all().iter().map(Arc::as_ref));
        if !data_protection::is_protected(node, asked, &policies, fleet, clock::now()) {
            return Ok(None);
        }
        let message = data_protection::objection(node.name(), &self.volumes_lost_with(node, &volumes).await?);
        Ok(message.map(|message| Wait::new(Reason::LocalVolumes, message)))
    }

    /// Lists the bound volumes whose data is on hosts from the API server. Concurrent callers share one request, but
    /// never one that began before their call.
    pub async fn read_host_volumes(&self) -> Result<Arc<[BoundVolume]>> {
        let read = async { Ok(self.read_volumes().await?.into_iter().filter(|volume| volume.is_on_hosts).collect()) };
        self.host_volumes.get(read).await
    }

    /// Returns the `volumes` that would be lost with `node`. Such a volume can be reached from `node` but from no node
    /// that is staying in the cluster, and its claim is neither being deleted nor owned by a pod.
    pub async fn volumes_lost_with(&self, node: &Node, volumes: &[BoundVolume]) -> Result<Vec<LocalVolume>> {
        if local_volumes(volumes, &[node], &[]).is_empty() {
            return Ok(Vec::new());
        }
        let (mut going, nodes) = (self.removals(), self.nodes.all());
        going.insert(node.meta.uid.clone());
        let stays = |other: &&Node| !going.contains(&other.meta.uid) && !other.meta.is_deleting();
        let staying: Vec<_> = nodes.iter().map(Arc::as_ref).filter(stays).collect();
        self.with_lasting_claims(local_volumes(volumes, &[node], &staying)).await
    }

    /// Filters out the volumes whose data is lost anyway, because their claims are deleted or belong to a single pod.
    pub async fn with_lasting_claims(&self, volumes: Vec<LocalVolume>) -> Result<Vec<LocalVolume>> {
        let mut lasting = Vec::new();
        for volume in volumes {
            let (namespace, name) = volume.claim.split_once('/').unwrap_or_default();
            let claim = self.client.get::<Claim>(&kinds::claims().within(namespace), name).await?;
            if claim.is_some_and(|claim| claim.is_meant_to_last()) {
                lasting.push(volume);
            }
        }
        Ok(lasting)
    }
}
