//! Reads the inventory from which [`decant_rules::fit`] works out whether a node's pods would fit on the other nodes.
//! The inventory covers the cluster's Nodes, pods, namespaces and volumes. All of these are listed from the API server
//! on demand, and none is watched for this purpose.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use decant_core::{Metadata, Result};
use decant_rules::{
    fit::{Departure, Inventory},
    model::{BoundPodReader, BoundVolume, CsiNode, NodeCapacity, Pod, PodNeeds, kinds},
};

use super::stores::Cluster;

impl Cluster {
    /// Reads an inventory from which the drain of each of the `examined` nodes can be judged, as can the drain of each
    /// node that decant has already taken out of service. Only the pods of those nodes are parsed in full.
    pub async fn read_inventory(&self, examined: HashSet<String>) -> Result<Inventory> {
        let mut inventory = self.read_nodes_and_pods(examined).await?;
        self.add_storage(&mut inventory).await?;
        Ok(inventory)
    }

    /// Reads the Nodes and pods of an inventory. [`Cluster::add_storage`] adds the volumes and namespaces.
    pub async fn read_nodes_and_pods(&self, mut examined: HashSet<String>) -> Result<Inventory> {
        let mut nodes = Vec::new();
        self.client.for_each(&kinds::nodes(), |json| NodeCapacity::read(json).map(|node| nodes.push(node))).await?;
        examined
            .extend(nodes.iter().filter(|node| node.node.is_out_of_service()).map(|node| node.node.name().to_owned()));

        // For each examined node's name, `whole` has the node's pods: each one's index in `pods`, the full Pod, and its
        // scheduling constraints.
        let (mut reader, mut pods, mut whole) = (BoundPodReader::default(), Vec::new(), HashMap::<_, Vec<_>>::new());
        let keep = |json: &str| {
            let Some(pod) = reader.read(json)? else { return Ok(()) };
            if examined.contains(&*pod.node) {
                let entry = (pods.len(), Arc::new(serde_json::from_str::<Pod>(json)?), PodNeeds::read(json)?);
                whole.entry(pod.node.clone()).or_default().push(entry);
            }
            pods.push(pod);
            Ok(())
        };
        self.client.for_each(&kinds::pods(), keep).await?;

        let mut departures = HashMap::new();
        for NodeCapacity { node, .. } in &nodes {
            let Some(on_node) = whole.remove(&node.meta.name) else { continue };
            let snapshot = self.snapshot(node, &on_node.iter().map(|(_, pod, _)| pod.clone()).collect::<Vec<_>>());
            for (index, pod, needs) in on_node {
                departures.extend(
                    Departure::of(&pod, needs, snapshot.treatment(&pod).action).map(|departure| (index, departure)),
                );
            }
        }
        Ok(Inventory { nodes, pods, examined, departures, ..Inventory::default() })
    }

    /// Completes an inventory with namespaces, volumes and DeviceClasses. Volumes and DeviceClasses are read only if a
    /// pod that has to move might use them, so that most checks need no RBAC right to read them.
    pub async fn add_storage(&self, inventory: &mut Inventory) -> Result<()> {
        let namespaces = self.client.list::<Metadata>(kinds::namespaces()).await?;
        inventory.namespaces = namespaces.iter().map(|one| (one.meta.name.clone(), one.meta.labels.clone())).collect();
        let mut requested = inventory.departures.keys().flat_map(|index| inventory.pods[*index].usage.requests.iter());
        // Only an extended resource can come from a DeviceClass, and the name of such a resource has a slash.
        if requested.any(|(name, _)| name.contains('/')) {
            inventory.device_resources = self.read_device_resources().await?;
        }
        if inventory.departures.keys().all(|index| inventory.pods[*index].claims.is_empty()) {
            return Ok(());
        }
        inventory.volumes =
            self.read_volumes().await?.into_iter().map(|volume| (volume.claim.clone(), volume)).collect();
        let mut limits = HashMap::new();
        let keep = |json: &str| {
            serde_json::from_str(json)
                .map(|node: CsiNode| drop(limits.insert(node.meta.name.clone(), node.attach_limits())))
        };
        self.client.for_each(&kinds::csi_nodes(), keep).await?;
        for node in &mut inventory.nodes {
            node.attach_limits = limits.remove(node.node.name()).unwrap_or_default();
        }
        Ok(())
    }

    /// The extended resources that DeviceClasses provide. There are none before Kubernetes 1.34.
    async fn read_device_resources(&self) -> Result<HashSet<String>> {
        let mut names = HashSet::new();
        let keep = |json: &str| {
            let class: serde_json::Value = serde_json::from_str(json)?;
            names.extend(class["spec"]["extendedResourceName"].as_str().map(str::to_owned));
            Ok(())
        };
        match self.client.for_each(&kinds::device_classes(), keep).await {
            Err(error) if !error.is_unknown_kind() => Err(error),
            // A cluster that does not serve DeviceClasses has no such resources.
            _ => Ok(names),
        }
    }

    /// Lists the PersistentVolumes that are bound to a claim.
    pub async fn read_volumes(&self) -> Result<Vec<BoundVolume>> {
        let mut volumes = Vec::new();
        self.client
            .for_each(&kinds::volumes(), |json| BoundVolume::read(json).map(|volume| volumes.extend(volume)))
            .await?;
        Ok(volumes)
    }
}
