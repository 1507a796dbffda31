//! The copy of a Machine that `decant undo` saves. That command cancels the deletion of a Machine, which would
//! otherwise remove the Machine's node. Kubernetes cannot undelete an object, so the command lets the Machine disappear
//! while the node stays, and then creates the Machine again. The copy is kept in the cluster, so that a later run can
//! finish an undo that was interrupted while the Machine did not exist.
//!
//! The copy is stored in an annotation of a second Machine, called the holder, which refers to no real host. A Machine
//! is used because anyone who may run an undo already has permission to write Machines.

use decant_api::{ConditionType, Machine, MachineSpec, NodeRef, Uid, names};
use decant_core::{Custom, Result, text};
use decant_runtime::{Store, retrying};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, Deserialize)]
pub struct UndoCopy {
    /// The Machine as it is to be created again.
    pub machine: Machine,
    /// The UID of the deleted Machine.
    pub uid: Uid,
    /// The Node that the deleted Machine was linked to. This is `None` if the Machine's condition `NodeLinked` was not
    /// true, as when the Node was gone, was never found, or could not be identified with certainty.
    pub node: Option<NodeRef>,
}

impl UndoCopy {
    /// Builds the copy of the `deleted` Machine. `machine` is the manifest from which to create it again.
    pub fn of(deleted: &Machine, machine: Machine) -> Self {
        let is_linked =
            deleted.status.as_ref().is_some_and(|status| status.conditions.is_true(ConditionType::NodeLinked));
        Self { machine, uid: deleted.id(), node: deleted.node_ref().filter(|_| is_linked).cloned() }
    }

    /// Finds a saved copy by the name of the original Machine or of its node.
    pub fn find(machines: &Store<Machine>, name: &str) -> Option<Self> {
        let mut copies = machines
            .all()
            .into_iter()
            .filter_map(|holder| serde_json::from_str::<Self>(holder.annotation(names::UNDO)?).ok());
        copies.find(|Self { machine, node, .. }| {
            [Some(machine.name()), machine.spec.node_name.as_deref(), node.as_ref().map(|node| node.name.as_str())]
                .contains(&Some(name))
        })
    }

    /// Returns why `node` must not get a new Machine, if an undo for the node is unfinished. A new Machine would lack
    /// the hooks of the saved Machine. The text completes a sentence that begins with the node's name.
    pub fn objection(machines: &Store<Machine>, node: &str) -> Option<String> {
        Self::find(machines, node)
            .map(|_| format!("has an undo that was cut off; finish that with: {}", super::remedy::undo(node)))
    }

    pub fn holder_name(&self) -> String {
        text::object_name(self.machine.name(), "undo")
    }

    /// Saves the copy in the cluster, replacing any saved copy of an earlier Machine of the same name.
    pub async fn save(&self, machines: &Store<Machine>) -> Result<()> {
        self.discard(machines).await?;
        // No Node has this providerID, so the controller never links the holder to a Node.
        let provider_id = Some(format!("decant-undo://{}", self.uid));
        let mut holder = Machine::new(&self.holder_name(), MachineSpec { provider_id, ..MachineSpec::default() });
        holder.annotations_mut().insert(names::UNDO.to_owned(), json!(self).to_string());
        machines.create(&self.holder_name(), &holder).await
    }

    /// Deletes the holder Machine, if it exists.
    pub async fn discard(&self, machines: &Store<Machine>) -> Result<()> {
        let Some(holder) = machines.get(&self.holder_name()).filter(|own| own.is_annotated(&[names::UNDO])) else {
            return Ok(());
        };
        machines.delete(&holder).await?;
        // The controller adds its finalizer `decant.dev/machine` to the holder as to any Machine. The command removes
        // that finalizer itself, so that the holder goes even if no controller is running.
        retrying(async || match machines.latest(&holder).filter(|own| own.has_finalizer()) {
            Some(holder) => machines.remove_finalizer(&holder).await,
            None => Ok(()),
        })
        .await
    }
}
