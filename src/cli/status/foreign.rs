//! The part of `decant status` that shows the Cluster API and OpenShift Machines that are being deleted. The code calls
//! those Machines foreign, to tell them from decant's own Machine kind.
//!
//! The NodeDrain for a Cluster API Machine is in the Machine's workload cluster, so this file connects to each workload
//! cluster to read the blockers, which are the pods that keep a drain from finishing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use decant_api::{Blocker, NodeDrain, Reason, Time, names};
use decant_core::{Cached, ObjectRef, Result, Undecodable, text};
use decant_rules::{
    model::{ForeignMachine, MachineSystem, WorkloadCluster, kinds},
    policy::Wait,
};
use decant_runtime::Client;
use futures::future::join_all;
use serde::Serialize;
use strum::VariantArray;
use tokio::time::timeout;

use crate::{
    cli::{
        connection::Connection,
        liveness::ControllerLiveness,
        output,
        remedy::{self, Place},
        surge_rights::SurgeRights,
    },
    cluster::{undecodable, workload_kubeconfig},
    controllers::adapters::{self, ManagementStores, NodeCluster, Turn, marks},
};

/// How long to wait for a workload cluster. A slower cluster is left out, which loses little, because the controller
/// also reports each drain's status on the Machine.
const LONGEST_READ: Duration = Duration::from_secs(3);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ForeignMachineView {
    pub system: MachineSystem,
    pub namespace: String,
    pub name: String,
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub reason: String,
    pub message: String,
    /// This is empty if the Machine's workload cluster cannot be read.
    pub blockers: Vec<Blocker>,
    #[serde(skip)]
    object: Arc<ForeignMachine>,
    #[serde(skip)]
    drain: Option<Arc<NodeDrain>>,
    #[serde(skip)]
    surge_rights: SurgeRights,
}

#[derive(Default)]
pub struct ForeignReport {
    pub machines: Vec<ForeignMachineView>,
    pub unreadable: Vec<(String, Arc<Undecodable>)>,
    pub remarks: Vec<String>,
}

/// Reads the Machines of both systems. `own_drains` are the NodeDrains of the cluster that the command is connected to,
/// which is also the cluster that has the Machines.
pub async fn gather(connection: &Connection, own_drains: &[Arc<NodeDrain>]) -> ForeignReport {
    let mut report = ForeignReport::default();
    for system in MachineSystem::VARIANTS {
        match load(&connection.client, *system).await {
            Ok(Some(stores)) => report.add(connection, &stores, own_drains).await,
            // A missing permission is not reported, because most users who may not read these Machines do not use
            // decant for them.
            Err(error) if !error.is_missing_right() => {
                report.remarks.push(format!("The Machines of {system} cannot be read: {error}"));
            }
            _ => {}
        }
    }
    report
}

async fn load(client: &Client, system: MachineSystem) -> Result<Option<ManagementStores>> {
    let Some(stores) = ManagementStores::discover(client, system).await? else { return Ok(None) };
    stores.all().relist().await?;
    Ok(Some(stores))
}

impl ForeignReport {
    async fn add(&mut self, connection: &Connection, stores: &ManagementStores, own_drains: &[Arc<NodeDrain>]) {
        let mut deleted = stores.machines.all();
        deleted
            .retain(|machine| machine.meta.is_deleting() && (machine.has_hook() || machine.drain_result().is_some()));
        let clusters: BTreeSet<_> =
            deleted.iter().filter(|machine| machine.has_hook()).filter_map(|machine| machine.cluster()).collect();
        let read = async |cluster| {
            let listed = timeout(LONGEST_READ, drains_in(&connection.client, cluster)).await;
            listed.unwrap_or_else(|_| Err(format!("its API server gave no answer within {LONGEST_READ:?}")))
        };
        // The map has each workload cluster's NodeDrains, and whether Surge is permitted there. The key `None` is for
        // OpenShift's Machines, whose NodeDrains are in this cluster.
        let mut drains = BTreeMap::from([(None, (own_drains.to_vec(), SurgeRights::Granted))]);
        for (cluster, listed) in clusters.iter().zip(join_all(clusters.iter().map(read)).await) {
            match listed {
                Ok(listed) => drop(drains.insert(Some(cluster.clone()), listed)),
                Err(why) => self
                    .remarks
                    .push(format!("Cluster {cluster} cannot be read from here, so its blockers are not listed: {why}")),
            }
        }
        for machine in deleted {
            let (drains, surge_rights) =
                drains.get(&machine.cluster()).cloned().unwrap_or((Vec::new(), SurgeRights::Granted));
            let drain = drains.into_iter().find(|drain| adapters::is_for(drain, &machine));
            self.machines.push(ForeignMachineView::new(stores, machine, drain, surge_rights));
        }
        self.unreadable.extend(
            [
                undecodable::list(&stores.machines),
                undecodable::list(&stores.clusters),
                undecodable::list(&stores.rules),
            ]
            .concat(),
        );
        self.remarks.extend(unserved(connection, stores).await);
    }
}

/// Connects to a workload cluster with its kubeconfig Secret, and returns its NodeDrains and whether Surge is permitted
/// there. The error is a message for the user.
async fn drains_in(
    client: &Client,
    cluster: &ObjectRef<WorkloadCluster>,
) -> Result<(Vec<Arc<NodeDrain>>, SurgeRights), String> {
    let kubeconfig = workload_kubeconfig::read(client, cluster).await.map_err(|why| why.message)?;
    let its =
        kubeconfig.connect(&client.metrics).map_err(|flaw| workload_kubeconfig::explain(cluster, &flaw).message)?;
    let drains = its.list(kinds::drains()).await.map_err(|error| NodeCluster::explain(&error).message)?;
    Ok((drains, SurgeRights::check(&Connection { client: its, namespace: names::DEFAULT_NAMESPACE.to_owned() }).await))
}

/// Returns remarks about the Machines that have decant's hook or label but that decant will not drain, because no
/// controller serves them or because `decant forget --all` has excluded them.
async fn unserved(connection: &Connection, stores: &ManagementStores) -> Vec<String> {
    let (system, mut remarks, mut by_shard) = (stores.system, Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let mut forgotten = Vec::new();
    for machine in stores.machines.all() {
        let surroundings = stores.surroundings(&machine);
        // A shard is a value of the label `decant.dev/serve`, and each shard has its own controller and Lease. A
        // Machine that has the hook but no such label counts for the shard that added the hook.
        let shard = surroundings.shard_for(&machine).or(machine.has_hook().then(|| machine.shard())).map(str::to_owned);
        match shard {
            Some(_) if machine.meta.annotations.has(names::FORGOTTEN) => forgotten.push(machine.object_ref()),
            Some(shard) => by_shard.entry(shard).or_default().push(machine),
            None => {}
        }
    }
    for (shard, machines) in by_shard {
        if ControllerLiveness::of_shard(connection, system, &shard).await == ControllerLiveness::Absent {
            let flag = if shard == names::DEFAULT_SHARD { String::new() } else { format!(" --shard {shard}") };
            let names = text::list(machines.iter().map(|machine| machine.object_ref()), 3);
            let consequence = if machines.iter().any(|machine| machine.has_hook()) {
                format!(
                    "decant's hook blocks their deletion. To remove every hook: {}",
                    remedy::for_this_cluster("decant forget --all")
                )
            } else {
                format!("{system} drains them itself")
            };
            remarks.push(format!(
                "No decant is running with --serve-machines {}{flag}, for {names}. {consequence}",
                system.flag()
            ));
        }
    }
    if !forgotten.is_empty() {
        let command =
            format!("kubectl annotate machines.{} --all --all-namespaces {}-", system.group(), names::FORGOTTEN);
        remarks.push(format!(
            "decant has forgotten {}, so {system} drains them itself. To serve them again: {}",
            text::list(forgotten, 3),
            remedy::for_this_cluster(&command)
        ));
    }
    remarks
}

impl ForeignMachineView {
    fn new(
        stores: &ManagementStores,
        object: Arc<ForeignMachine>,
        drain: Option<Arc<NodeDrain>>,
        surge_rights: SurgeRights,
    ) -> Self {
        let of_wait = |wait: Wait| (wait.reason.to_string(), wait.message);

        // A wait before the drain, or the result after the hook has gone, is worked out from the Machine. In any other
        // case the command shows what the controller last wrote on the Machine, or else the NodeDrain's state.
        let (reason, message) = match stores.surroundings(&object).turn(&object, object.shard()) {
            Turn::Wait(wait) => of_wait(wait),
            Turn::Passed(Some(result)) => of_wait(adapters::report::of_result(result, object.system())),
            _ => {
                object.drain_status().or(drain.as_deref().map(adapters::report::of_drain).map(of_wait)).unwrap_or_else(
                    || of_wait(Wait::new(Reason::HookPresent, "decant has yet to start its drain; see its events")),
                )
            }
        };
        Self {
            system: object.system(),
            namespace: object.meta.namespace.clone(),
            name: object.meta.name.clone(),
            cluster: object.cluster().map(|cluster| cluster.name().to_owned()),
            node: object.node_name().map(str::to_owned),
            reason,
            message,
            blockers: drain.iter().flat_map(|drain| drain.blockers()).cloned().collect(),
            object,
            drain,
            surge_rights,
        }
    }

    /// Describes what the Machine is waiting for, with commands to paste. `shown` are the NodeDrains that the output
    /// describes elsewhere, whose details are not repeated here.
    fn note(&self, shown: &[&NodeDrain], now: Time) -> String {
        let (cluster, subject) =
            (self.object.cluster(), format!("{} Machine {}", self.system, self.object.object_ref()));
        let place = cluster.as_ref().map_or(Place::Here, Place::Workload);
        let drain =
            self.drain.as_deref().filter(|drain| !shown.iter().any(|other| other.metadata.uid == drain.metadata.uid));
        let unhook = marks::how_to_unhook(&self.object);
        // `drain` is `None` although `self.drain` is not if the output lists that NodeDrain's blockers elsewhere.
        let mut note = if self.drain.is_some() && drain.is_none() && !self.blockers.is_empty() {
            output::paragraph(0, &format!("{subject} waits for its node's drain"))
        } else if drain.is_some() && !self.blockers.is_empty() {
            output::paragraph(0, &format!("{subject} waits for:")) + &output::blockers(2, &self.blockers)
        } else {
            // The command for going on without decant gets a line of its own below, where it can be copied.
            let message = self.message.replace(&adapters::report::way_out(&self.object), "");
            output::paragraph(0, &format!("{subject}: {message}"))
        };
        if let Some(drain) = drain {
            note += &place.for_stuck_drain(2, drain, &self.surge_rights, now);
            if drain.is_queued() && remedy::is_urgency_suggested(drain) {
                note += &place.for_an_emergency(2, drain);
            }
        }
        // Removing the hook is not offered while the control plane is busy. If an etcd member is down, the other
        // system's own drain could cost etcd its quorum.
        if self.object.has_hook() && self.reason != Reason::ControlPlaneBusy.to_string() {
            note +=
                &output::remedy(2, &format!("leave the drain to {}", self.system), &remedy::for_this_cluster(&unhook));
        }
        note
    }
}

/// Returns the sections of the output: a table of the Machines, and then a note for each Machine.
pub fn render(machines: &[ForeignMachineView], shown: &[&NodeDrain], now: Time) -> Vec<String> {
    let rows = machines.iter().map(|view| {
        let or_dash = |text: &Option<String>| text.clone().unwrap_or_else(|| "-".to_owned());
        let since = output::age(view.object.meta.deletion_timestamp.unwrap_or(now), now);
        [view.object.object_ref().to_string(), or_dash(&view.cluster), or_dash(&view.node), view.reason.clone(), since]
    });
    let table =
        (!machines.is_empty()).then(|| output::table(["MACHINE", "CLUSTER", "NODE", "REASON", "DELETED"], rows));
    table.into_iter().chain(machines.iter().map(|view| view.note(shown, now))).collect()
}
