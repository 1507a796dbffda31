//! Keeps the objects of `decant status --watch` up to date with watches, and tells when they may be out of date.

use std::{cell::RefCell, convert::Infallible, sync::Arc, time::Duration};

use decant_api::{Machine, MachinePhase, Time, names};
use decant_core::{Custom, Error, stamp};
use decant_rules::model::{ForeignMachine, MachineSystem, Node, kinds};
use decant_runtime::{Lease, Store, StoreGroup, clock};
use futures::{FutureExt, StreamExt, stream::LocalBoxStream};
use strum::VariantArray;
use tokio::time::{sleep, timeout};

use super::{
    board::{Board, Entry, EntryKind},
    entries,
};
use crate::{
    cli::{
        connection::Connection,
        failure::Outcome,
        liveness, output, remedy, repair, rollout,
        status::{report::StatusReport, sources::Sources},
        surge_rights::SurgeRights,
    },
    cluster::Load,
    controllers::adapters::ManagementStores,
};

/// How often the leader's Lease is read. A watch on a dead connection is merely silent for a while, so this read is also
/// what first shows that the API server has stopped answering.
const LEASE_INTERVAL: Duration = Duration::from_secs(10);
const LEASE_DEADLINE: Duration = Duration::from_secs(4);

pub struct Feed<'a> {
    connection: &'a Connection,
    sources: Sources,
    nodes: Store<Node>,
    foreign_machines: Vec<Store<ForeignMachine>>,
    /// For each store of [`Self::all_stores`], whether its kind is installed and this user may list it.
    is_readable: Vec<bool>,
    name: Option<String>,
    surge_rights: SurgeRights,
    contact: RefCell<Contact>,
}

/// What the last read of the leader's Lease showed.
struct Contact {
    /// When the stores were last known to be up to date.
    current_at: Time,
    failure: Option<String>,
    has_no_controller: bool,
}

/// A stream of the changes in the cluster.
pub struct Changes(LocalBoxStream<'static, ()>);

impl Changes {
    /// Waits until anything has changed since the last call, or until it is time to look at the connection again.
    pub async fn next(&mut self) {
        let _ = timeout(Duration::from_secs(1), self.0.next()).await;
        while self.0.next().now_or_never().flatten().is_some() {}
    }
}

impl<'a> Feed<'a> {
    pub async fn open(connection: &'a Connection, sources: Sources, name: Option<String>) -> Outcome<Self> {
        let client = &connection.client;
        let nodes = Load::Required.store(client, kinds::nodes()).await?;
        let mut foreign_machines = Vec::new();
        for system in MachineSystem::VARIANTS {
            // Most users who may not read these Machines do not use decant for them.
            if let Ok(Some(stores)) = ManagementStores::discover(client, *system).await
                && stores.machines.relist().await.is_ok()
            {
                foreign_machines.push(stores.machines);
            }
        }
        let contact = Contact { current_at: clock::now(), failure: None, has_no_controller: false }.into();
        let surge_rights = SurgeRights::check(connection).await;
        let mut feed =
            Self { connection, sources, nodes, foreign_machines, is_readable: Vec::new(), name, surge_rights, contact };
        let probes = feed.all_stores().0.into_iter().map(async |store| {
            !store.probe().await.is_err_and(|error| error.is_missing_right() || error.is_unknown_kind())
        });
        feed.is_readable = futures::future::join_all(probes).await;
        feed.check_contact().await;
        Ok(feed)
    }

    fn all_stores(&self) -> StoreGroup<'_> {
        let Sources { machines, drains, assisted, rollouts, repair_policies, policies } = &self.sources;
        let mut stores = StoreGroup(vec![&self.nodes, drains, machines, assisted, rollouts, repair_policies, policies]);
        self.foreign_machines.iter().for_each(|store| stores.0.push(store));
        stores
    }

    fn watched(&self) -> StoreGroup<'_> {
        let stores = self.all_stores().0.into_iter().zip(&self.is_readable);
        StoreGroup(stores.filter_map(|(store, is_readable)| is_readable.then_some(store)).collect())
    }

    pub fn changes(&self) -> Changes {
        Changes(self.watched().changes())
    }

    pub async fn follow(&self) -> Infallible {
        let keep_checking = async {
            loop {
                let is_failing = self.contact.borrow().failure.is_some();
                sleep(if is_failing { LEASE_DEADLINE } else { LEASE_INTERVAL }).await;
                self.check_contact().await;
            }
        };
        let watched = self.watched();
        tokio::join!(watched.follow(), keep_checking).1
    }

    async fn check_contact(&self) {
        let Connection { client, namespace } = self.connection;
        let read =
            timeout(LEASE_DEADLINE, client.get::<Lease>(&Lease::query().within(namespace), names::LEADER_LEASE)).await;
        let mut contact = self.contact.borrow_mut();
        contact.has_no_controller =
            matches!(&read, Ok(Ok(lease)) if !lease.as_ref().is_some_and(|lease| lease.looks_alive(clock::now())));
        contact.failure = match read {
            Ok(read) => read.err().filter(|error| !error.is_missing_right()).as_ref().map(Error::to_string),
            Err(_) => Some("the API server does not answer".to_owned()),
        };
        if contact.failure.is_none() && self.watched().check_current().is_ok() {
            contact.current_at = clock::now();
        }
    }

    /// Returns why what is shown may not be what is happening, if there is such a reason.
    fn warning(&self) -> Option<String> {
        let contact = self.contact.borrow();
        let problem = self.watched().check_current().err().map(|error| error.to_string()).or(contact.failure.clone());
        let stale = problem
            .map(|problem| format!("STALE: last known to be current at {}; {problem}", stamp(contact.current_at)));
        stale.or(contact
            .has_no_controller
            .then(|| format!("{}, so nothing here will move", liveness::absence(self.connection))))
    }

    fn report(&self) -> StatusReport {
        let has_failed = |machine: &Machine| {
            machine.status.as_ref().is_some_and(|status| status.phase == Some(MachinePhase::Failed))
        };
        self.sources.report(|machine| machine.is_deleting() || has_failed(machine))
    }

    pub fn board(&self) -> Board {
        let (mut report, nodes, now) = (self.report(), self.nodes.all(), clock::now());
        let foreign: Vec<Arc<_>> = self.foreign_machines.iter().flat_map(Store::all).collect();
        let mut all = entries::of(&report, &nodes, &foreign, &self.sources.policies.all(), now);
        let fleet = super::map::Fleet::new(&nodes, &all, &report.rollouts);
        if let Some(name) = &self.name {
            report.narrow_to(name);
            all.retain(|entry| entries::is_about(entry, name, &report));
        }
        Board { fleet, entries: all, name: self.name.clone(), warning: self.warning() }
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.nodes.get(name).is_some()
    }

    /// Returns what `decant status` says about the subject of an entry, with the commands that would help.
    pub fn details(&self, kind: EntryKind, name: &str, entry: Option<&Entry>) -> String {
        let Some(entry) = entry else {
            return output::paragraph(0, &format!("{kind} {name} has nothing under way any more."));
        };
        let (mut report, now) = (self.report(), clock::now());
        report.narrow_to(name);
        // A rollout or a policy describes all of its nodes, so it follows what concerns the node itself.
        let (rollouts, repairs) = (std::mem::take(&mut report.rollouts), std::mem::take(&mut report.repair_policies));
        let mut sections = Vec::new();
        if !report.is_empty() {
            sections.push(report.render(&self.surge_rights, now));
        } else if !matches!(kind, EntryKind::NodeRollout | EntryKind::RepairPolicy) {
            sections.push(output::paragraph(0, &format!("{kind} {name} ({}): {}", entry.stage, entry.message)));
        }
        sections.extend(rollouts.iter().map(|view| rollout::render::details(&view.object, now)));
        sections.extend(repairs.iter().map(|view| repair::render::details(&view.object, now)));
        if let Some((_, machine)) = name.split_once('/') {
            sections.push(output::remedy(
                0,
                "see its blockers",
                &remedy::for_this_cluster(&format!("decant status {machine}")),
            ));
        }
        console::strip_ansi_codes(&sections.join("\n")).into_owned()
    }
}
