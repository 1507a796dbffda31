//! decant's own kinds, as stores keep them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{ResourceExt, api::ObjectMeta};

use super::{index, node::Node};
use crate::{
    api::{DrainPolicy, EventReason, Machine, NodeDrain, NodeRollout, names},
    runtime::{Cached, Custom, EventOf, Finalized, Identity, IndexKey, ObjectRef, Store},
    text,
};

pub type Event = EventOf<EventReason>;

/// Drops the bulky parts. No write sends them back.
fn slim(meta: &mut ObjectMeta) {
    meta.managed_fields = None;
    if let Some(annotations) = &mut meta.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    meta.annotations.take_if(|annotations| annotations.is_empty());
}

/// The same, but it keeps the name of whoever set the spec's `field`.
fn slim_keeping_manager(meta: &mut ObjectMeta, field: &str) {
    let path = format!("/f:spec/f:{field}");
    let set_it =
        |entry: &ManagedFieldsEntry| entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer(&path).is_some());
    let manager = meta.managed_fields.take().into_iter().flatten().find(set_it).and_then(|entry| entry.manager);
    slim(meta);
    let entry = |manager| vec![ManagedFieldsEntry { manager: Some(manager), ..ManagedFieldsEntry::default() }];
    meta.managed_fields = manager.filter(|manager| manager != "decant").map(entry);
}

/// Who asked for a NodeDrain or a NodeRollout, as far as the object says.
pub fn user_of(object: &impl Custom) -> Option<String> {
    let manager = || Some(format!("{} (field manager)", object.managed_fields().first()?.manager.as_ref()?));
    object.annotation(names::USER).map(str::to_owned).or_else(manager).map(|user| text::shorten(&user, 256))
}

/// A write that a webhook undoes can still change the resourceVersion, and must not make its writer try again at once.
fn differs<T: Custom + Clone + PartialEq>(new: &T, previous: &T) -> bool {
    let mut previous = previous.clone();
    previous.meta_mut().resource_version.clone_from(&new.meta().resource_version);
    *new != previous
}

impl NodeDrain {
    pub(crate) fn node_key(&self) -> ObjectRef<Node> {
        ObjectRef::new(&self.spec.node_name)
    }

    /// Whether it is for this very Node, and not an earlier or a later one of that name.
    pub(crate) fn is_for(&self, node: &Node) -> bool {
        self.node_uid() == Some(&node.meta.uid)
    }
}

impl Store<NodeDrain> {
    /// The NodeDrains that name a node, oldest first.
    pub fn of_node(&self, node: &str) -> Vec<std::sync::Arc<NodeDrain>> {
        let mut drains = self.find(index::node(node));
        drains.sort_by_key(|drain| drain.created());
        drains
    }

    /// Whether a NodeDrain that cannot be read names this node. It may be holding it.
    pub fn has_unreadable_for(&self, node: &str) -> bool {
        self.undecodable().iter().any(|drain| drain.object["spec"]["nodeName"] == node)
    }
}

impl Store<Machine> {
    /// The Machines that name a Node, by its name or by its providerID. One that does both comes twice.
    pub fn naming(&self, node: Option<&str>, provider_id: Option<&str>) -> Vec<std::sync::Arc<Machine>> {
        let keys = node.map(index::node).into_iter().chain(provider_id.map(index::provider));
        keys.flat_map(|key| self.find(key)).collect()
    }
}

impl Cached for NodeDrain {
    const SETS_ASIDE_UNDECODABLE: bool = true;
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }

    fn before_storing(&mut self, _previous: Option<&Self>) {
        slim_keeping_manager(&mut self.metadata, "nodeName");
    }

    fn is_notable_change(&self, previous: &Self) -> bool {
        differs(self, previous)
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        let machine = self.annotations().get(names::MACHINE).map(|name| index::machine(name));
        machine.into_iter().chain([index::node(&self.spec.node_name)]).collect()
    }
}

impl Custom for NodeDrain {}

impl Finalized for NodeDrain {
    const FINALIZER: &str = names::DRAIN_FINALIZER;
}

impl Cached for Machine {
    const SETS_ASIDE_UNDECODABLE: bool = true;
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }

    fn before_storing(&mut self, _previous: Option<&Self>) {
        slim(&mut self.metadata);
        self.metadata.labels = None;
        if let Some(status) = &mut self.status {
            status.conditions.0.shrink_to_fit();
        }
    }

    fn is_notable_change(&self, previous: &Self) -> bool {
        differs(self, previous)
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        let names = self.spec.node_name.as_deref().into_iter().chain(self.node_ref().map(|node| node.name.as_str()));
        let provider = self.spec.provider_id.as_deref().map(index::provider);
        names.map(index::node).chain(provider).chain(self.preservation().map(index::preservation)).collect()
    }
}

impl Custom for Machine {}

impl Finalized for Machine {
    const FINALIZER: &str = names::MACHINE_FINALIZER;
}

impl Cached for DrainPolicy {
    const SETS_ASIDE_UNDECODABLE: bool = true;
    /// An uninstall that took the policies first would otherwise let every queued drain start at once.
    const OUTLIVES_ITS_CRD: bool = true;

    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }

    fn before_storing(&mut self, _previous: Option<&Self>) {
        slim(&mut self.metadata);
    }
}

impl Custom for DrainPolicy {}

impl Cached for NodeRollout {
    const SETS_ASIDE_UNDECODABLE: bool = true;

    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }

    fn before_storing(&mut self, _previous: Option<&Self>) {
        slim_keeping_manager(&mut self.metadata, "nodeSelector");
    }

    fn is_notable_change(&self, previous: &Self) -> bool {
        differs(self, previous)
    }
}

impl Custom for NodeRollout {}

impl Finalized for NodeRollout {
    const FINALIZER: &str = names::ROLLOUT_FINALIZER;
}
