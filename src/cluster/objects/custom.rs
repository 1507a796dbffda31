//! decant's own kinds, as stores keep them.

use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Serialize;

use super::index;
use crate::{
    api::{DrainPolicy, Machine, NodeDrain, Time, Uid, names},
    cluster::{Cached, Identity, IndexKey},
};

/// One of decant's own kinds.
pub trait Custom: Cached + Resource<DynamicType = ()> + Serialize {
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// Whether it has decant's finalizer for its kind.
    fn has_finalizer(&self) -> bool
    where
        Self: Finalized,
    {
        self.finalizers().iter().any(|finalizer| finalizer == Self::FINALIZER)
    }

    fn name(&self) -> &str {
        self.identity().name
    }

    fn id(&self) -> Uid {
        self.identity().uid.into()
    }

    fn created(&self) -> Time {
        self.meta().creation_timestamp.as_ref().and_then(from_api).unwrap_or_default()
    }

    fn deleted(&self) -> Option<Time> {
        self.meta().deletion_timestamp.as_ref().and_then(from_api)
    }

    /// Why its status is out of date, if the API server refuses it.
    fn status_refusal(&self) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(names::STATUS_REFUSED).map(String::as_str)
    }

    fn is_annotated(&self, spellings: &[&str]) -> bool {
        spellings.iter().any(|key| self.annotations().contains_key(*key))
    }
}

/// One of decant's kinds whose deletion it has to see.
pub trait Finalized: Custom {
    const FINALIZER: &str;
}

fn from_api(time: &k8s_openapi::apimachinery::pkg::apis::meta::v1::Time) -> Option<Time> {
    Time::from_timestamp(time.0.as_second(), 0)
}

fn identity(meta: &ObjectMeta) -> Identity<'_> {
    Identity {
        namespace: "",
        name: meta.name.as_deref().unwrap_or_default(),
        uid: meta.uid.as_deref().unwrap_or_default(),
        version: meta.resource_version.as_deref().unwrap_or_default().into(),
    }
}

/// Drops the bulky parts. No write sends them back.
fn slim(meta: &mut ObjectMeta) {
    meta.managed_fields = None;
    if let Some(annotations) = &mut meta.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    meta.annotations.take_if(|annotations| annotations.is_empty());
}

/// A write that a webhook undoes can still change the resourceVersion, and must not wake its writer to try again.
fn differs<T: Custom + Clone + PartialEq>(new: &T, previous: &T) -> bool {
    let mut previous = previous.clone();
    previous.meta_mut().resource_version.clone_from(&new.meta().resource_version);
    *new != previous
}

impl Cached for NodeDrain {
    fn identity(&self) -> Identity<'_> {
        identity(&self.metadata)
    }

    fn settle(&mut self, _previous: Option<&Self>) {
        slim(&mut self.metadata);
    }

    fn is_news(&self, previous: &Self) -> bool {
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
    fn identity(&self) -> Identity<'_> {
        identity(&self.metadata)
    }

    fn settle(&mut self, _previous: Option<&Self>) {
        slim(&mut self.metadata);
        self.metadata.labels = None;
        if let Some(status) = &mut self.status {
            status.conditions.0.shrink_to_fit();
        }
    }

    fn is_news(&self, previous: &Self) -> bool {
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
    /// An uninstall that took the policies first would otherwise let every queued drain start at once.
    const OUTLIVES_ITS_CRD: bool = true;

    fn identity(&self) -> Identity<'_> {
        identity(&self.metadata)
    }

    fn settle(&mut self, _previous: Option<&Self>) {
        slim(&mut self.metadata);
    }
}

impl Custom for DrainPolicy {}
