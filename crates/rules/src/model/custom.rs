//! How decant's own kinds relate to the Nodes and the users of a cluster.

use decant_api::{EventReason, NodeDrain, names};
use decant_core::{Custom, EventOf, ObjectRef, text};
use kube::ResourceExt;

use super::node::Node;

pub type Event = EventOf<EventReason>;

/// Who asked for a NodeDrain or a NodeRollout, as far as the object says.
pub fn user_of(object: &impl Custom) -> Option<String> {
    let manager = || Some(format!("{} (field manager)", object.managed_fields().first()?.manager.as_ref()?));
    object.annotation(names::USER).map(str::to_owned).or_else(manager).map(|user| text::shorten(&user, 256))
}

/// An object that is about one Node.
pub trait OnNode {
    /// The key of the Node in a work queue.
    fn node_key(&self) -> ObjectRef<Node>;

    /// Whether the object is for this very Node, and not for an earlier or a later Node of the same name.
    fn is_for(&self, node: &Node) -> bool;
}

impl OnNode for NodeDrain {
    fn node_key(&self) -> ObjectRef<Node> {
        ObjectRef::new(&self.spec.node_name)
    }

    fn is_for(&self, node: &Node) -> bool {
        self.node_uid() == Some(&node.meta.uid)
    }
}
