//! The engine's queue, as its parts see it.

use crate::{
    model::Node,
    runtime::{ObjectRef, QueueHandle},
};

/// Has the engine reconcile a node.
pub type NodeQueue = QueueHandle<ObjectRef<Node>>;
