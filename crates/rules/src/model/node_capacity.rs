//! A Node together with its allocatable resources and its volume attachment limits.
//!
//! The fit check, which predicts whether the pods of drained nodes can be scheduled elsewhere, reads these when it
//! needs them. The controller's cache of Nodes does not keep them.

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
    /// Parses a Node's JSON. The attach limits are left empty, because they come from the [`CsiNode`].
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

/// A CSINode, which has the same name as its Node.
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
