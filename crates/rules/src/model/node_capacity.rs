//! How much a node can hold. Stores do not keep this.

use std::collections::BTreeMap;

use decant_core::Meta;
use serde::Deserialize;

use super::{node::Node, resources::Amounts};

#[derive(Clone, Debug)]
pub struct NodeCapacity {
    pub node: Node,
    pub allocatable: Amounts,
    /// How many volumes each CSI driver can attach, where it has a limit.
    pub attach_limits: BTreeMap<String, i64>,
}

impl NodeCapacity {
    /// From a Node's JSON, with no attach limits yet.
    pub fn read(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Whole {
            #[serde(default)]
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            allocatable: Amounts,
        }
        let (mut node, whole): (Node, Whole) = (serde_json::from_str(json)?, serde_json::from_str(json)?);
        node.meta.annotations.keep(decant_api::names::is_read_on_nodes);
        Ok(Self { node, allocatable: whole.status.allocatable, attach_limits: BTreeMap::new() })
    }
}

/// A CSINode, which has its Node's name.
#[derive(Deserialize)]
pub struct CsiNode {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    spec: CsiNodeSpec,
}

#[derive(Deserialize)]
struct CsiNodeSpec {
    drivers: Option<Vec<Driver>>,
}

#[derive(Deserialize)]
struct Driver {
    name: String,
    allocatable: Option<Allocatable>,
}

#[derive(Deserialize)]
struct Allocatable {
    count: Option<i64>,
}

impl CsiNode {
    pub fn attach_limits(self) -> BTreeMap<String, i64> {
        let drivers = self.spec.drivers.into_iter().flatten();
        drivers.filter_map(|driver| Some((driver.name, driver.allocatable?.count?))).collect()
    }
}
