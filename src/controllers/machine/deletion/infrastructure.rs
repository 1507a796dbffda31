//! Deletes the object that a Machine's `spec.infrastructureRef` names, such as a virtual machine. Deleting that object
//! is how decant gets rid of the host. The object can be of any kind, so this file finds the kind through API discovery
//! and reads only the object's metadata.
//!
//! The host is the physical or virtual machine behind the Machine's Node. The object is called untouched while it
//! exists and is not being deleted.

use decant_api::{InfrastructureRef, Machine, Reason, Uid, names};
use decant_core::{Cached, Custom, Error, Metadata, Query, Result, text};
use decant_rules::policy::Wait;
use decant_runtime::{Client, Watch};

use crate::controllers::machine::stores::MachineQueue;

/// What one Machine's deletion remembers about its infrastructure object, from one reconcile to the next.
#[derive(Default)]
pub struct HostState {
    /// The API resource of the object's kind, once discovery has found it.
    kind: Option<Query>,
    /// A watch on the object while it is being deleted. Each change enqueues the Machine.
    watch: Option<Watch<Metadata>>,
}

/// Appends the remedy `way_out` to the message of an error. The reason `DeletingInfrastructure` is normal progress, and
/// gets no remedy. The caller chooses the remedy, because what works depends on whether the deletion can still be
/// undone.
fn with_way_out(Wait { reason, message, .. }: Wait, way_out: &str) -> Wait {
    Wait::new(reason, if reason == Reason::DeletingInfrastructure { message } else { format!("{message}, {way_out}") })
}

impl HostState {
    /// Deletes the object as a dry run, so that a missing permission is reported while the Machine's deletion can still
    /// be undone. Returns the object's UID, or `None` if the Machine names no object or the object does not exist.
    pub async fn dry_run(&mut self, client: &Client, machine: &Machine) -> Result<Option<Uid>, Wait> {
        let Some(reference) = &machine.spec.infrastructure_ref else { return Ok(None) };
        let way_out = format!("or annotate the Machine {} to keep the host", names::KEEP_NODE);
        let (query, object) =
            self.read(client, reference).await.map_err(|obstacle| with_way_out(obstacle, &way_out))?;
        let Some(object) = object else { return Ok(None) };
        client.dry_run_deletion(&query, &object).await.map_err(|error| self.obstacle(reference, &error))?;
        Ok(Some(object.meta.uid))
    }

    /// Whether the object with the UID in the Machine's status still exists and is not being deleted. An object that
    /// cannot be read counts as untouched.
    pub async fn is_untouched(&mut self, client: &Client, machine: &Machine) -> bool {
        let Some(reference) = &machine.spec.infrastructure_ref else { return false };
        let uid = machine.status.as_ref().and_then(|status| status.infrastructure_uid.as_ref());
        let is_going = |object: &Metadata| Some(&object.meta.uid) != uid || object.meta.is_deleting();
        !self.read(client, reference).await.is_ok_and(|(_, object)| object.as_ref().is_none_or(is_going))
    }

    /// Deletes the object with the UID in the Machine's status. Returns `Ok` once the object is gone, and otherwise
    /// says what the deletion is waiting for. If an annotation excludes the wait for the infrastructure, this returns
    /// `Ok` at once and does not delete the object.
    pub async fn delete_infrastructure(
        &mut self,
        client: &Client,
        queue: &MachineQueue,
        machine: &Machine,
    ) -> Result<(), Wait> {
        let is_excluded = machine.is_annotated(&[names::EXCLUDE_INFRASTRUCTURE_WAIT]);
        let Some(reference) = machine.spec.infrastructure_ref.as_ref().filter(|_| !is_excluded) else { return Ok(()) };
        let way_out = format!(
            "or make sure that the host is off, then: kubectl annotate dmachine {} {}=",
            machine.name(),
            names::EXCLUDE_INFRASTRUCTURE_WAIT
        );
        self.delete(client, queue, machine, reference).await.map_err(|obstacle| with_way_out(obstacle, &way_out))
    }

    async fn delete(
        &mut self,
        client: &Client,
        queue: &MachineQueue,
        machine: &Machine,
        reference: &InfrastructureRef,
    ) -> Result<(), Wait> {
        let uid = machine.status.as_ref().and_then(|status| status.infrastructure_uid.as_ref());
        let (query, object) = self.read(client, reference).await?;
        // An object with another UID was created after the final check. It is left alone, and the original counts as
        // gone.
        let Some(object) = object.filter(|object| Some(&object.meta.uid) == uid) else {
            self.watch = None;
            return Ok(());
        };
        let watched = query.clone().named(&reference.name);
        self.watch.get_or_insert_with(|| Watch::start(client, watched, queue.callback(machine.object_ref())));
        if !object.meta.is_deleting() {
            client.delete_object(&query, &object).await.map_err(|error| self.obstacle(reference, &error))?;
            tracing::info!(machine = machine.name(), object = %reference, "deleted the infrastructure");
        }
        let message = match object.meta.finalizers.as_slice() {
            [] => format!("deleting {reference}"),
            finalizers => format!("deleting {reference}, which has finalizers {}", text::list(finalizers, 5)),
        };
        Err(Wait::new(Reason::DeletingInfrastructure, message))
    }

    /// Returns the API resource of the object's kind, and the object's metadata if the object exists.
    async fn read(
        &mut self,
        client: &Client,
        reference: &InfrastructureRef,
    ) -> Result<(Query, Option<Metadata>), Wait> {
        let query = match &self.kind {
            Some(query) => query.clone(),
            None => self.discover(client, reference).await?,
        };
        let object = client.get(&query, &reference.name).await.map_err(|error| self.obstacle(reference, &error))?;
        Ok((query, object))
    }

    async fn discover(&mut self, client: &Client, reference: &InfrastructureRef) -> Result<Query, Wait> {
        let InfrastructureRef { api_group, kind, namespace, .. } = reference;
        let wrong = |what: String| Wait::new(Reason::InfrastructureError, what);
        let found = client.discover(api_group, kind).await.map_err(|error| self.obstacle(reference, &error))?;
        let found = found
            .ok_or_else(|| wrong(format!("the cluster has no kind {kind} in API group {api_group:?}; install it")))?;
        if found.namespaced != namespace.is_some() {
            let needs = if found.namespaced { "needs a" } else { "takes no" };
            return Err(wrong(format!(
                "infrastructureRef {needs} namespace for kind {kind}; make a new Machine with that corrected"
            )));
        }
        let query = found.query.within(namespace.as_deref().unwrap_or_default());
        self.kind = Some(query.clone());
        Ok(query)
    }

    /// Turns an error from the API server into a reason and a message for the Machine's status.
    fn obstacle(&mut self, reference: &InfrastructureRef, error: &Error) -> Wait {
        if let Some(resource) = self.kind.as_ref().map(Query::plural).filter(|_| error.is_missing_right()) {
            let message = format!(
                "decant may not delete {reference}; grant get, list, watch and delete on {resource} in API group {:?} with a \
                 ClusterRole labelled {}=true",
                reference.api_group,
                names::AGGREGATE_TO_INFRASTRUCTURE,
            );
            return Wait::new(Reason::InfrastructureForbidden, message);
        }
        // The API version that discovery found may no longer be served, so the next try discovers the kind again.
        self.kind.take_if(|_| error.is_unknown_kind());
        Wait::new(Reason::InfrastructureError, format!("cannot delete {reference}: {error}; decant keeps retrying"))
    }
}
