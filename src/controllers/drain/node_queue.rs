//! The handle through which the parts of the drain controller, such as those that let drains start and that evict pods,
//! ask for a node to be reconciled.

use decant_core::ObjectRef;
use decant_rules::model::Node;
use decant_runtime::QueueHandle;

/// Enqueues a node on the drain controller's work queue.
pub type NodeQueue = QueueHandle<ObjectRef<Node>>;
