//! Helpers that relate decant's own custom resources to the cluster: which Node an object is about, and which user
//! created the object.

use decant_api::{EventReason, NodeDrain, names};
use decant_core::{Custom, EventOf, ObjectRef, text};
use kube::ResourceExt;

use super::node::Node;

pub type Event = EventOf<EventReason>;

/// Returns who asked for a NodeDrain or a NodeRollout, from the object's user annotation or else its first field
/// manager.
pub fn user_of(object: &impl Custom) -> Option<String> {
    let manager = || Some(format!("{} (field manager)", object.managed_fields().first()?.manager.as_ref()?));
    object.annotation(names::USER).map(str::to_owned).or_else(manager).map(|user| text::shorten(&user, 256))
}

/// An object that is about one Node.
pub trait OnNode {
    /// Returns the Node's key in a work queue.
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
