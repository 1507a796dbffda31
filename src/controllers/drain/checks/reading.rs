//! Reads the data that the checks before admission need, and computes each drain's answer from that data. One
//! [`Reading`] serves all the drains that wait for the same check, whether that is a gate of a DrainPolicy, the test of
//! whether pods fit on the remaining nodes, or the test for local volumes.
//!
//! A gate is a health check that a DrainPolicy requires before a drain starts. Admission is the step that lets a drain
//! start. A question, [`Asked`], is one check for one drain. For the fit check, `asked.others` names the other nodes
//! that are assumed to be out of service at the same time, so that their pods need room too and no pod can move to
//! them.

use std::{collections::HashMap, sync::Arc};

use decant_api::Gate;
use decant_core::{Error, Result};
use decant_rules::{
    checks::about_fit,
    data_protection,
    fit::{self, Inventory},
    model::{BoundVolume, Node},
};

use super::answers::Asked;
use crate::cluster::{Cluster, DrainLookups, GateError, GateNodes, GateReading, off_thread};

pub enum Reading {
    /// What was read for a gate, and a cache of the Node fields that the gate's expression reads. The cache is carried
    /// from one reading to the next, so that a Node is fetched again only when it has changed.
    Gate(GateReading, GateNodes),
    /// The gate was read, but its objects were discarded after use because they were large. Only the cache of Node
    /// fields is left.
    Dropped(GateNodes),
    Fit(Arc<Inventory>),
    LocalVolumes(Arc<[BoundVolume]>),
    /// The read failed. The error is the answer to every question.
    Failed(String),
    /// The gate's objects exceed the limit on their total size. The error is the answer to every question. This is
    /// separate from `Failed` so that the caller can poll such a gate less often, since each try reads up to the limit.
    OverTheLimit(String),
}

impl Reading {
    /// Reads a gate. The Nodes that the `earlier` reading fetched are reused, as long as they still have a drain.
    pub async fn of_gate(cluster: &Cluster, gate: &Gate, earlier: Option<Self>) -> Self {
        let mut nodes =
            if let Some(Self::Gate(_, nodes) | Self::Dropped(nodes)) = earlier { nodes } else { HashMap::new() };
        nodes.retain(|name, _| !cluster.drains.of_node(name).is_empty());
        match cluster.read_gate(gate).await {
            Ok(read) => Self::Gate(read, nodes),
            Err(error @ GateError::OverTheLimit) => Self::OverTheLimit(error.to_string()),
            Err(error) => Self::Failed(error.to_string()),
        }
    }

    /// Discards a gate's objects if they are large. To bound memory, a large set keeps the only permit of a semaphore
    /// until the set is dropped, and the read of any other gate with a large set waits for that permit.
    pub fn drop_if_large(&mut self) {
        if let Self::Gate(read, nodes) = self
            && read.is_large()
        {
            *self = Self::Dropped(std::mem::take(nodes));
        }
    }

    pub async fn of_fit(cluster: &Cluster) -> Self {
        let has_a_drain = cluster.drains.all().iter().map(|drain| drain.spec.node_name.clone()).collect();
        Self::or_failed(cluster.read_inventory(has_a_drain).await.map(|inventory| Self::Fit(inventory.into())))
    }

    pub async fn of_volumes(cluster: &Cluster) -> Self {
        cluster
            .read_host_volumes()
            .await
            .map_or_else(|error| Self::Failed(cannot_read_volumes(&error)), Self::LocalVolumes)
    }

    fn or_failed(reading: Result<Self>) -> Self {
        reading.unwrap_or_else(|error| Self::Failed(format!("decant cannot check: {error}")))
    }

    /// Whether this reading has the data to answer `asked`. A reading for the fit check knows which pods would have to
    /// move only for the nodes in `inventory.examined`, which are those that had a NodeDrain or were out of service at
    /// the time of the read. Every node that the question takes out of service must be among them.
    pub fn can_answer(&self, asked: &Asked) -> bool {
        let Self::Fit(inventory) = self else { return !matches!(self, Self::Dropped(_)) };
        asked.others.iter().chain([&asked.node.meta.name]).all(|node| inventory.examined.contains(node))
    }

    /// Returns why the check fails for `asked`, or `None` if it passes.
    pub async fn objection(&mut self, cluster: &Cluster, asked: &Asked) -> Option<String> {
        let (node, others) = (asked.node.clone(), asked.others.clone());
        match self {
            Self::Failed(error) | Self::OverTheLimit(error) => Some(error.clone()),
            Self::Dropped(_) => Some("the gate's objects have to be read again".to_owned()),
            Self::Gate(reading, known) => cluster.judge_gate(reading, &node, known).await,
            Self::LocalVolumes(volumes) => match cluster.volumes_lost_with(&node, volumes).await {
                Ok(lost) => data_protection::objection(node.name(), &lost),
                Err(error) => Some(cannot_read_volumes(&error)),
            },
            Self::Fit(inventory) => {
                let inventory = inventory.clone();
                let is_going = move |one: &Node| one.name() == node.name() || others.contains(one.name());
                // The computation runs on another thread. If it panics, the message about the panic becomes the
                // objection.
                off_thread(move || about_fit(&fit::judge(&inventory, is_going))).await.unwrap_or_else(Some)
            }
        }
    }
}

fn cannot_read_volumes(error: &Error) -> String {
    format!("decant cannot check whether the removal would destroy local volumes: {error}")
}
