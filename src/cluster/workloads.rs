//! The fresh reads behind [`decant_rules::recovery`].

use decant_core::Result;
use decant_rules::{
    model::{Pod, Workload, WorkloadName, kinds},
    recovery::WorkloadHealth,
};
use decant_runtime::clock;

use super::stores::Cluster;

impl Cluster {
    pub async fn read_workload_health(&self, name: &WorkloadName) -> Result<WorkloadHealth> {
        let read_at = clock::now();
        let kind = match name.kind.as_str() {
            "Deployment" => Some(kinds::deployments()),
            "ReplicaSet" => Some(kinds::replica_sets()),
            "StatefulSet" => Some(kinds::stateful_sets()),
            _ => None,
        };
        let workload = match kind {
            Some(kind) => self.client.get::<Workload>(&kind.within(&name.namespace), &name.name).await?,
            None => None,
        };
        // With no object to go by, the pods are picked out of their namespace. A deleted workload then has none.
        let query = kinds::pods().within(&name.namespace);
        let query = workload.iter().fold(query, |query, workload| query.selected_by(&workload.spec.selector));
        let mut pods = self.client.list::<Pod>(query).await?;
        pods.retain(|pod| WorkloadName::of(&pod.meta).as_ref() == Some(name));
        let replicas = workload.map(|workload| if workload.meta.is_deleting() { 0 } else { workload.spec.replicas });
        Ok(WorkloadHealth::of(&pods, replicas, read_at))
    }
}
