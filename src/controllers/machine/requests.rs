//! The NodeDrains that a Machine makes.

use std::sync::Arc;

use decant_api::{CordonKind, DefaultAction, Machine, NodeDrain, Purpose, Target, index, names};
use decant_core::{Cached, Custom, Result, text};
use decant_rules::model::Node;

use crate::{
    cluster::Cluster,
    controllers::requesters::request::{self, Request},
};

pub const DELETION_LABEL: &str = "machine";
pub const PRESERVATION_LABEL: &str = "preservation";

pub fn is_of_a_machine(drain: &NodeDrain) -> bool {
    matches!(request::label_of(drain), Some(DELETION_LABEL | PRESERVATION_LABEL))
}

/// The NodeDrains made in the name of one Machine, by it or by an earlier one of that name.
pub struct Requests<'a> {
    cluster: &'a Cluster,
    drains: Vec<Arc<NodeDrain>>,
}

impl<'a> Requests<'a> {
    pub fn of(cluster: &'a Cluster, machine: &str) -> Self {
        let mut drains = cluster.drains.find(index::machine(machine));
        drains.retain(|drain| is_of_a_machine(drain));
        Self { cluster, drains }
    }

    /// Those that the engine has yet to release.
    pub fn outstanding(&self) -> impl Iterator<Item = &Arc<NodeDrain>> {
        self.drains.iter().filter(|drain| drain.has_finalizer() || !drain.is_deleting())
    }

    pub fn preserving(&self) -> impl Iterator<Item = &Arc<NodeDrain>> {
        self.drains.iter().filter(|drain| request::label_of(drain) == Some(PRESERVATION_LABEL))
    }

    pub fn not_made_by<'b>(&'b self, machine: Option<&'b Machine>) -> impl Iterator<Item = &'b Arc<NodeDrain>> {
        let uid = machine.map(|machine| machine.identity().uid);
        self.drains.iter().filter(move |drain| !drain.is_deleting() && (uid.is_none() || request::id_of(drain) != uid))
    }

    pub async fn release(&self, drains: impl Iterator<Item = &Arc<NodeDrain>>) -> Result<()> {
        for drain in drains {
            request::delete(&self.cluster.drains, drain).await?;
        }
        Ok(())
    }
}

pub fn removal(machine: &Machine, node: &Node, target: Target) -> Request {
    let mut request = request(DELETION_LABEL, machine, node, "is being deleted")
        .by(machine.annotation(names::USER))
        .passing_on(names::ALLOW_DATA_LOSS, machine.annotation(names::ALLOW_DATA_LOSS));
    (request.spec.purpose, request.spec.target) = (Purpose::Removal, target);
    request
}

/// A taint, since that is the only cordon under which a `kubectl cordon` typed meanwhile survives.
pub fn preservation(machine: &Machine, node: &Node) -> Request {
    let mut request = request(PRESERVATION_LABEL, machine, node, "has failed, and is preserved")
        .annotated(names::PREVENT_SCALE_DOWN, "");
    request.spec.cordon = CordonKind::Taint;
    request
}

fn request(requester: &'static str, machine: &Machine, node: &Node, why: &str) -> Request {
    let mut request = Request::new(requester, machine.identity().uid, node).annotated(names::MACHINE, machine.name());
    let (spec, settings) = (&mut request.spec, machine.spec.drain.clone().unwrap_or_default());
    spec.reason = Some(text::shorten(&format!("Machine {} {why}", machine.name()), 1024));
    settings.apply_to(spec, DefaultAction::Evict);
    request
}
