//! The reads behind [`decant_rules::data_protection`]: which volumes a removal would destroy.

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
    /// Why the removal of `node` has to wait for its local volumes, by a fresh read of them.
    pub async fn data_objection(&self, node: &Node, asked: DataLoss) -> Result<Option<Wait>> {
        if asked.with_node(node) == DataLoss::Allowed {
            return Ok(None);
        }
        let volumes = self.read_host_volumes().await?;
        if local_volumes(&volumes, &[node], &[]).is_empty() {
            return Ok(None);
        }
        // A caller that follows no stores needs these only for the rare node that has such volumes.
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

    /// The bound volumes whose data is on hosts, afresh. Removals that ask together share one list.
    pub async fn read_host_volumes(&self) -> Result<Arc<[BoundVolume]>> {
        let read = async { Ok(self.read_volumes().await?.into_iter().filter(|volume| volume.is_on_hosts).collect()) };
        self.host_volumes.get(read).await
    }

    /// Those of `volumes` that `node` can reach, that no node which stays can, and whose claims are meant to last.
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

    /// Leaves out the volumes whose data goes anyway, since their claims are deleted or belong to one pod.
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
