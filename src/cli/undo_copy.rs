//! The copy of a Machine that `decant undo` keeps while that does not exist. It is held by a second Machine, which names
//! no host, since whoever may undo can write those.

use decant_api::{ConditionType, Machine, MachineSpec, NodeRef, Uid, names};
use decant_core::{Custom, Result, text};
use decant_runtime::{Store, retrying};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, Deserialize)]
pub struct UndoCopy {
    /// As it is to be made.
    pub machine: Machine,
    /// The deleted one's.
    pub uid: Uid,
    /// Unless that was gone already.
    pub node: Option<NodeRef>,
}

impl UndoCopy {
    pub fn of(deleted: &Machine, machine: Machine) -> Self {
        let is_linked =
            deleted.status.as_ref().is_some_and(|status| status.conditions.is_true(ConditionType::NodeLinked));
        Self { machine, uid: deleted.id(), node: deleted.node_ref().filter(|_| is_linked).cloned() }
    }

    /// By the Machine's name, or its node's.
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

    /// Why `node` must not get a new Machine, which would lack the hooks of its own.
    pub fn objection(machines: &Store<Machine>, node: &str) -> Option<String> {
        Self::find(machines, node)
            .map(|_| format!("has an undo that was cut off; finish that with: decant undo {node}"))
    }

    pub fn holder_name(&self) -> String {
        text::object_name(self.machine.name(), "undo")
    }

    /// It replaces the copy of an earlier Machine of that name.
    pub async fn keep(&self, machines: &Store<Machine>) -> Result<()> {
        self.discard(machines).await?;
        let provider_id = Some(format!("decant-undo://{}", self.uid));
        let mut holder = Machine::new(&self.holder_name(), MachineSpec { provider_id, ..MachineSpec::default() });
        holder.annotations_mut().insert(names::UNDO.to_owned(), json!(self).to_string());
        machines.create(&self.holder_name(), &holder).await
    }

    pub async fn discard(&self, machines: &Store<Machine>) -> Result<()> {
        let Some(holder) = machines.get(&self.holder_name()).filter(|own| own.is_annotated(&[names::UNDO])) else {
            return Ok(());
        };
        machines.delete(&holder).await?;
        retrying(async || match machines.latest(&holder).filter(|own| own.has_finalizer()) {
            Some(holder) => machines.remove_finalizer(&holder).await,
            None => Ok(()),
        })
        .await
    }
}
