//! Admission's memory of its own decisions, which the caches show only later. No I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Verdict, decide::Request};
use crate::{
    api::{NodeDrain, Uid},
    cluster::{Custom, objects::Node},
};

#[derive(Default)]
pub struct Ledger {
    /// For drains whose status does not show them admitted.
    pub verdicts: HashMap<Uid, Verdict>,
    /// Deleted drains that the engine has taken off their Node.
    pub given_back: HashSet<Uid>,
}

impl Ledger {
    pub fn holds(&self, drain: &NodeDrain) -> bool {
        let is_released = drain.is_deleting() && (!drain.has_finalizer() || self.given_back.contains(&drain.id()));
        !is_released && (drain.is_admitted() || self.verdicts.get(&drain.id()) == Some(&Verdict::Admitted))
    }

    /// The requests that want a turn, oldest first, and the Nodes that drains hold or are about to. `drains` are in
    /// order of name, which decides between those made in the same second.
    pub fn survey(
        &mut self,
        drains: &[Arc<NodeDrain>],
        node: impl Fn(&str) -> Option<Arc<Node>>,
    ) -> (Vec<Request>, HashSet<Uid>) {
        let by_id: HashMap<_, _> = drains.iter().map(|drain| (drain.id(), drain)).collect();
        self.given_back.retain(|uid| by_id.contains_key(uid));
        let held =
            drains.iter().filter(|drain| self.holds(drain)).filter_map(|drain| drain.node_uid().cloned()).collect();
        let waiting = drains.iter().filter(|drain| !drain.is_deleting() && drain.has_finalizer() && !self.holds(drain));
        let mut requests: Vec<_> = waiting
            .filter_map(|drain| {
                let node = node(&drain.spec.node_name).filter(|node| drain.node_uid() == Some(&node.meta.uid))?;
                Some(Request { drain: drain.clone(), node })
            })
            .collect();
        requests.sort_by_key(|request| request.drain.created());
        let asking: HashSet<_> = requests.iter().map(|request| request.drain.id()).collect();
        self.verdicts.retain(|uid, verdict| match verdict {
            Verdict::Admitted => by_id.get(uid).is_some_and(|drain| !drain.is_admitted()),
            Verdict::Wait(_) => asking.contains(uid),
        });
        (requests, held)
    }
}
