//! The engine's queue, as its parts see it.

use decant_core::ObjectRef;
use decant_rules::model::Node;
use decant_runtime::QueueHandle;

/// Has the engine reconcile a node.
pub type NodeQueue = QueueHandle<ObjectRef<Node>>;
