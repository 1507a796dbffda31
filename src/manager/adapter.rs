//! Runs an adapter, which drains the nodes of the Machines of another system, Cluster API or OpenShift. The adapter
//! watches that system's objects in stores (local copies that watches keep up to date), and gives each cluster that has
//! Machines its own queue and connection.
//!
//! An adapter serves one shard, which is the Machines for which the label `decant.dev/serve` has the value of
//! `--shard`. It elects a leader through its own Lease, so that several shards can work side by side while their
//! cluster has a single drain controller.

use std::{cell::RefCell, collections::HashMap, sync::Arc, time::Duration};

use decant_core::{Cached, Error, ObjectRef, Result};
use decant_rules::{
    model::{ForeignMachine, MachineSystem, WorkloadCluster, kinds},
    pods::remedy,
};
use decant_runtime::{Client, Election, Queue, RetryLimiter, Store};
use futures::{StreamExt, channel::mpsc, stream::FuturesUnordered};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, warn};

use super::{cluster_controller::EngineSettings, workload::WorkloadConnection};
use crate::{
    cluster::undecodable,
    controllers::adapters::{Access, ForeignMachines, ManagementStores, NodeCluster},
};

/// How often the adapter checks again for a system that is not installed.
const ABSENT_PAUSE: Duration = Duration::from_secs(10);
/// How often the stores are checked for states that no watch event reports. The check sends no request.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// How long a shutdown tries to give up the Lease. After that, the Lease is left to expire.
const LONGEST_RELEASE: Duration = Duration::from_secs(3);

/// The cluster in which a Machine's Node is. `None` is for OpenShift, whose Nodes are in the same cluster as its
/// Machines.
type ClusterKey = Option<ObjectRef<WorkloadCluster>>;

/// Serves one shard of the Machines of Cluster API or OpenShift.
pub struct Adapter {
    client: Client,
    namespace: String,
    system: MachineSystem,
    shard: String,
    engine: EngineSettings,
    election: Election,
    is_unavailable: Gauge,
    last_problem: RefCell<Option<String>>,
}

impl Adapter {
    pub fn new(client: &Client, namespace: &str, engine: EngineSettings, system: MachineSystem, shard: &str) -> Self {
        let election = Election::new(client, namespace, &system.lease(shard), engine.lease_duration);
        let unavailable =
            client.metrics.gauge("machine_api_unavailable", "1 if decant cannot read a system's Machines");
        Self {
            client: client.with_leader_check(election.leader_check().clone()),
            namespace: namespace.to_owned(),
            system,
            shard: shard.to_owned(),
            engine,
            election,
            is_unavailable: unavailable.with(&[("system", system.flag())]),
            last_problem: RefCell::default(),
        }
    }

    /// Takes part in the election, and serves Machines while it leads. Returns once `stop` is cancelled and the adapter
    /// has given up its Leases.
    pub async fn run(&self, stop: &CancellationToken) {
        let stand = async || {
            tokio::select! {
                () = self.election.acquire() => {}
                () = self.report_problems(|| self.election.check_current()) => {}
            }
        };
        while stop.run_until_cancelled(stand()).await.is_some() {
            let term = stop.child_token();
            let renew = async {
                term.run_until_cancelled(self.election.keep_renewing()).await;
                term.cancel();
            };
            tokio::join!(renew, self.lead(&term));
        }
        if let Ok(Err(error)) = timeout(LONGEST_RELEASE, self.election.release()).await {
            warn!(%error, system = self.system.flag(), "cannot give up the Lease; it will run out");
        }
    }

    /// Serves Machines until `term` is cancelled, which happens when the Lease is lost or the process stops. The
    /// system's API version is discovered again before each round, because it may have been installed or upgraded.
    async fn lead(&self, term: &CancellationToken) {
        while let Some(found) = term.run_until_cancelled(ManagementStores::discover(&self.client, self.system)).await {
            let pause = if let Ok(Some(stores)) = found {
                self.serve(&stores, &term.child_token()).await;
                CHECK_INTERVAL
            } else {
                let absent =
                    || format!("{} is not installed; install it, or leave it out of --serve-machines", self.system);
                self.report(Some(found.err().map_or_else(absent, |error| self.explain(&error))));
                ABSENT_PAUSE
            };
            term.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Serves Machines from `stores`. Returns when `ending` is cancelled or the stores have to be rebuilt, which is
    /// after a restore of etcd or when the API version of the Machines is no longer served.
    async fn serve(&self, stores: &ManagementStores, ending: &CancellationToken) {
        let (all, events) = (stores.all(), &stores.events);
        let follow = async {
            let keep_current = async {
                tokio::join!(
                    all.follow(),
                    events.run(),
                    undecodable::report(&stores.machines, events),
                    undecodable::report(&stores.clusters, events),
                    undecodable::report(&stores.rules, events),
                    self.report_problems(|| all.check_current()),
                )
            };
            tokio::select! {
                _ = keep_current => {}
                () = ending.cancelled() => {}
                () = self.client.restored() => {}
                () = stores.machines.until(|| stores.machines.problem().as_ref().is_some_and(Error::is_unknown_kind)) => {}
            }
            ending.cancel();
        };
        let work = async {
            if ending.run_until_cancelled(all.loaded()).await.is_some() {
                info!(
                    system = self.system.flag(),
                    shard = self.shard,
                    machines = stores.machines.all().len(),
                    "serving Machines"
                );
                self.dispatch(stores, ending).await;
            }
        };
        tokio::join!(follow, work);
        events.flush(&self.client).await;
    }

    /// Puts each changed Machine in the queue of its cluster, and starts that queue if it is not running.
    async fn dispatch(&self, stores: &ManagementStores, stop: &CancellationToken) {
        // Each message has a cluster, the Machine to reconcile if there is one, and whether this shard has to deal with
        // that Machine. Only a message for which the last is true starts a cluster's queue.
        let (sender, mut changes) = mpsc::unbounded();
        let on_change = |machine: &ForeignMachine| {
            let is_served = stores.surroundings(machine).concerns(machine, &self.shard);
            // The send cannot fail, because the receiver outlives every call.
            let _ = sender.unbounded_send((machine.cluster(), Some(machine.object_ref()), is_served));
        };
        if self.system == MachineSystem::Openshift {
            // OpenShift's queue starts even with no Machines, because NodeDrains may remain from Machines that are
            // gone.
            let _ = sender.unbounded_send((None, None, true));
        }
        let mut subscription = std::pin::pin!(stores.subscribe(&on_change));
        let (mut queues, mut running) = (HashMap::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                () = &mut subscription => break,
                Some((cluster, machine, is_served)) = changes.next() => {
                    if is_served && !queues.contains_key(&cluster) {
                        let queue = Queue::default();
                        queues.insert(cluster.clone(), queue.handle());
                        running.push(self.serve_cluster(stores, cluster.clone(), queue, stop));
                    }
                    if let Some((queue, machine)) = queues.get(&cluster).zip(machine) {
                        queue.enqueue(machine);
                    }
                }
                Some(ended) = running.next() => {
                    queues.remove(&ended);
                    // A Machine may have arrived while its cluster's queue was ending, so the cluster's Machines are
                    // dispatched again.
                    stores.machines_of(ended.as_ref()).iter().for_each(|machine| on_change(machine));
                }
            }
        }
        // The count is not needed. This waits until the work for every cluster has shut down.
        running.count().await;
    }

    /// Connects to `cluster` and reconciles its Machines. Returns the cluster's key when `stop` is cancelled, or when a
    /// workload cluster has no Machines or NodeDrains left to serve.
    async fn serve_cluster(
        &self,
        stores: &ManagementStores,
        cluster: ClusterKey,
        queue: Queue<ObjectRef<ForeignMachine>>,
        stop: &CancellationToken,
    ) -> ClusterKey {
        let own = &self.client.metrics;
        let metrics = cluster.as_ref().map_or_else(|| own.clone(), |cluster| own.for_cluster(&cluster.to_string()));
        let (machines, ending) =
            (ForeignMachines::new(stores, &self.shard, cluster.clone(), queue.handle()), stop.child_token());
        let reconcile = async {
            let (is_idle, retries) = (
                || cluster.is_some() && !machines.has_drains() && machines.served().next().is_none(),
                RetryLimiter::default(),
            );
            tokio::select! {
                () = queue.run(&machines, &retries, &metrics) => {}
                () = until(is_idle) => {}
                () = ending.cancelled() => {}
            }
            ending.cancel();
        };
        let connect = async {
            let Some(cluster) = &cluster else {
                ending.run_until_cancelled(self.serve_own_cluster(&machines)).await;
                return;
            };
            // Until a Machine has a Node, the cluster is still being created, so decant does not connect yet.
            let has_node = || machines.served().any(|machine| machine.node_name().is_some());
            if ending.run_until_cancelled(stores.machines.until(has_node)).await.is_some() {
                let connection = WorkloadConnection {
                    cluster,
                    stores,
                    machines: &machines,
                    metrics: &metrics,
                    leader_check: self.election.leader_check(),
                    namespace: &self.namespace,
                    engine: self.engine.clone(),
                    last_event: RefCell::default(),
                };
                connection.run(&ending).await;
            }
        };
        Box::pin(futures::future::join(reconcile, connect)).instrument(metrics.span()).await;
        cluster
    }

    /// Serves OpenShift's Machines, whose NodeDrains are created in the cluster that decant runs in.
    async fn serve_own_cluster(&self, machines: &ForeignMachines<'_>) {
        let drains = Store::new(&self.client, kinds::drains());
        while let Err(error) = drains.relist().await {
            machines.set_access(Access::Failed(NodeCluster::explain(&error)));
            sleep(CHECK_INTERVAL).await;
        }
        machines
            .serve_through(&Arc::new(NodeCluster {
                client: self.client.clone(),
                namespace: self.namespace.clone(),
                drains,
                nodes_in_rollouts: None,
                engine_problem: None.into(),
            }))
            .await;
    }

    /// Reports the result of `check` at every `CHECK_INTERVAL`. This function never returns.
    async fn report_problems(&self, check: impl Fn() -> Result<()>) {
        loop {
            sleep(CHECK_INTERVAL).await;
            self.report(check().err().map(|error| self.explain(&error)));
        }
    }

    fn explain(&self, error: &Error) -> String {
        match error {
            Error::NotCurrent { cause, .. } => self.explain(cause),
            _ if error.is_missing_right() => {
                format!("{error}; allow that with: {}", remedy::apply_overlay(self.system.flag(), &self.namespace))
            }
            _ => error.to_string(),
        }
    }

    /// Sets the gauge `machine_api_unavailable`, and logs a problem unless it is the same as the last.
    fn report(&self, problem: Option<String>) {
        self.is_unavailable.set(problem.is_some().into());
        if self.last_problem.replace(problem.clone()) != problem
            && let Some(problem) = problem
        {
            warn!(system = self.system.flag(), problem, "cannot serve Machines; retrying");
        }
    }
}

async fn until(holds: impl Fn() -> bool) {
    loop {
        sleep(CHECK_INTERVAL).await;
        if holds() {
            return;
        }
    }
}
