//! Reads the data that the checks before admission need, and computes each drain's answer from that data. One
//! [`Reading`] serves all the drains that wait for the same check, whether that is a gate of a DrainPolicy, the test of
//! whether pods fit on the remaining nodes, or the test for local volumes.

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
    Gate(GateReading, GateNodes),
    /// The gate was read, but its objects were discarded after use because they were large.
    Dropped(GateNodes),
    Fit(Arc<Inventory>),
    LocalVolumes(Arc<[BoundVolume]>),
    /// The read failed. The error is the answer to every question.
    Failed(String),
    /// The gate has more objects than decant reads. The error is the answer to every question.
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

    /// Discards a gate's objects if they are large, because keeping a large set prevents other gates from being read.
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

    /// Whether this reading has the data to answer `asked`. A reading for the fit check must have examined every node
    /// that the question takes out of service.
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
                off_thread(move || about_fit(&fit::judge(&inventory, is_going))).await.unwrap_or_else(Some)
            }
        }
    }
}

fn cannot_read_volumes(error: &Error) -> String {
    format!("decant cannot check whether the removal would destroy local volumes: {error}")
}
