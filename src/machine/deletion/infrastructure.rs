//! The object whose deletion ends the host.

use super::stages::Obstacle;
use crate::{
    api::{InfrastructureRef, Machine, Reason, Uid, names},
    cluster::{Caches, Custom, Error, Query, Waker, Watch, objects::Metadata},
    text,
};

#[derive(Default)]
pub struct Memory {
    /// Where the kind is served, and its name in RBAC rules.
    kind: Option<(Query, String)>,
    watch: Option<Watch<Metadata>>,
}

/// Which way out works depends on the side of the point of no return.
fn with_way_out(Obstacle(reason, message): Obstacle, way_out: &str) -> Obstacle {
    Obstacle(reason, if reason == Reason::DeletingInfrastructure { message } else { format!("{message}, {way_out}") })
}

impl Memory {
    /// Tries the deletion as a dry run, so that a missing right shows while the Machine can still be kept.
    pub async fn rehearse(&mut self, caches: &Caches, machine: &Machine) -> Result<Option<Uid>, Obstacle> {
        let Some(reference) = &machine.spec.infrastructure_ref else { return Ok(None) };
        let way_out = format!("or annotate the Machine {} to leave the host", names::KEEP_NODE);
        let (query, object) =
            self.read(caches, reference).await.map_err(|obstacle| with_way_out(obstacle, &way_out))?;
        let Some(object) = object else { return Ok(None) };
        caches.cluster.rehearse_deletion(&query, &object).await.map_err(|error| self.obstacle(reference, &error))?;
        Ok(Some(object.meta.uid))
    }

    /// Whether the object that the status names is still there, and nobody has asked for its deletion.
    pub async fn is_untouched(&mut self, caches: &Caches, machine: &Machine) -> bool {
        let Some(reference) = &machine.spec.infrastructure_ref else { return false };
        let uid = machine.status.as_ref().and_then(|status| status.infrastructure_uid.as_ref());
        let is_going = |object: &Metadata| Some(&object.meta.uid) != uid || object.meta.is_deleting();
        !self.read(caches, reference).await.is_ok_and(|(_, object)| object.as_ref().is_none_or(is_going))
    }

    /// Deletes the object that the status names. `Ok` once it is gone.
    pub async fn end_host(&mut self, caches: &Caches, waker: &Waker, machine: &Machine) -> Result<(), Obstacle> {
        let is_excluded = machine.is_annotated(&[names::EXCLUDE_INFRASTRUCTURE_WAIT]);
        let Some(reference) = machine.spec.infrastructure_ref.as_ref().filter(|_| !is_excluded) else { return Ok(()) };
        let way_out = format!(
            "or make sure that the host is off, then: kubectl annotate dmachine {} {}=",
            machine.name(),
            names::EXCLUDE_INFRASTRUCTURE_WAIT
        );
        self.delete(caches, waker, machine, reference).await.map_err(|obstacle| with_way_out(obstacle, &way_out))
    }

    async fn delete(
        &mut self,
        caches: &Caches,
        waker: &Waker,
        machine: &Machine,
        reference: &InfrastructureRef,
    ) -> Result<(), Obstacle> {
        let uid = machine.status.as_ref().and_then(|status| status.infrastructure_uid.as_ref());
        let (query, object) = self.read(caches, reference).await?;
        let Some(object) = object.filter(|object| Some(&object.meta.uid) == uid) else {
            self.watch = None;
            return Ok(());
        };
        let watched = query.clone().named(&reference.name);
        self.watch.get_or_insert_with(|| Watch::start(&caches.cluster, watched, waker.callback(machine.name())));
        if !object.meta.is_deleting() {
            caches
                .cluster
                .delete_infrastructure(&query, &object)
                .await
                .map_err(|error| self.obstacle(reference, &error))?;
            tracing::info!(machine = machine.name(), object = %reference, "deleted the infrastructure");
        }
        let message = match object.meta.finalizers.as_slice() {
            [] => format!("deleting {reference}"),
            finalizers => format!("deleting {reference}, which has finalizers {}", text::list(finalizers, 5)),
        };
        Err(Obstacle(Reason::DeletingInfrastructure, message))
    }

    async fn read(
        &mut self,
        caches: &Caches,
        reference: &InfrastructureRef,
    ) -> Result<(Query, Option<Metadata>), Obstacle> {
        let query = match &self.kind {
            Some((query, _)) => query.clone(),
            None => self.discover(caches, reference).await?,
        };
        let object =
            caches.cluster.get(&query, &reference.name).await.map_err(|error| self.obstacle(reference, &error))?;
        Ok((query, object))
    }

    async fn discover(&mut self, caches: &Caches, reference: &InfrastructureRef) -> Result<Query, Obstacle> {
        let InfrastructureRef { api_group, kind, namespace, .. } = reference;
        let wrong = |what: String| Obstacle(Reason::InfrastructureError, what);
        let found = caches.cluster.discover(api_group, kind).await.map_err(|error| self.obstacle(reference, &error))?;
        let found = found
            .ok_or_else(|| wrong(format!("the cluster has no kind {kind} in API group {api_group:?}; install it")))?;
        if found.namespaced != namespace.is_some() {
            let needs = if found.namespaced { "needs a" } else { "takes no" };
            return Err(wrong(format!(
                "infrastructureRef {needs} namespace for kind {kind}; make a new Machine with that corrected"
            )));
        }
        let query = found.query.within(namespace.as_deref().unwrap_or_default());
        self.kind = Some((query.clone(), found.resource));
        Ok(query)
    }

    fn obstacle(&mut self, reference: &InfrastructureRef, error: &Error) -> Obstacle {
        if let Some((_, resource)) = self.kind.as_ref().filter(|_| error.is_missing_right()) {
            let message = format!(
                "decant may not delete {reference}; grant get, list, watch and delete on {resource} in API group {:?} with a \
                 ClusterRole labelled {}=true",
                reference.api_group,
                names::AGGREGATE_TO_INFRASTRUCTURE,
            );
            return Obstacle(Reason::InfrastructureForbidden, message);
        }
        // The version that was found may no longer be served.
        self.kind.take_if(|_| error.is_unknown_kind());
        Obstacle(Reason::InfrastructureError, format!("cannot delete {reference}: {error}; decant keeps retrying"))
    }
}
