//! Keeps decant connected to one Cluster API workload cluster, so that the Cluster API adapter can create NodeDrains
//! there. The connection uses the kubeconfig Secret in the management cluster, and is made again after a failure.
//!
//! A drain controller (the "engine" in identifiers) has to carry out those NodeDrains. If the workload cluster has its
//! own install of decant, this file only checks that the install is running. Otherwise it installs decant's CRDs there,
//! and runs a drain controller for the cluster in this process.

use std::{cell::RefCell, sync::Arc, time::Duration};

use decant_api::{EventReason, Reason, names};
use decant_core::{Backoff, Cached, Error, Metadata, ObjectRef, Result};
use decant_rules::{
    model::{Event, RoleBinding, WorkloadCluster, kinds},
    policy::Wait,
};
use decant_runtime::{Client, LeaderCheck, Lease, Store, UntrustedKubeconfig, clock, telemetry::metrics::Metrics};
use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    cluster_controller::{Controller, EngineSettings, StartError},
    install,
};
use crate::{
    cluster::workload_kubeconfig,
    controllers::adapters::{Access, ForeignMachines, ManagementStores, NodeCluster},
};

const RECONNECTS: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
/// How often the connection's health is checked. The check sends no request while the connection is healthy.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);
/// The connection is made again if the drain controller is unready for this long. The cluster may have lost decant's
/// namespace or a CRD, and connecting installs them again.
const LONGEST_UNREADY: Duration = Duration::from_mins(1);
/// Events expire, so the Event about a lasting failure is repeated this often.
const REPEAT_SECONDS: i64 = 1800;

/// The connection to one workload cluster, with what it needs from the adapter.
pub struct WorkloadConnection<'a> {
    pub cluster: &'a ObjectRef<WorkloadCluster>,
    pub stores: &'a ManagementStores,
    pub machines: &'a ForeignMachines<'a>,
    /// The metrics, labelled with the name of the workload cluster.
    pub metrics: &'a Metrics,
    /// The check, made before each write, that the adapter still leads. The drain controller has its own Lease and its
    /// own check.
    pub leader_check: &'a LeaderCheck,
    /// decant's namespace in the management cluster.
    pub namespace: &'a str,
    pub engine: EngineSettings,
    /// The last Event about a failure, which is kept so that the same Event is not recorded at every check.
    pub last_event: RefCell<Option<Event>>,
}

/// Returns the namespace of the cluster's own install of decant, if it has one. An install is recognised by its
/// ClusterRoleBinding.
fn installed_in(bindings: &Store<RoleBinding>) -> Option<String> {
    let binding = bindings.get(names::CONTROLLER_BINDING)?;
    Some(binding.namespace_of_subject().unwrap_or(names::DEFAULT_NAMESPACE).to_owned())
}

/// One established connection. `engine` is `None` if the cluster has its own install of decant.
struct Session {
    kubeconfig: UntrustedKubeconfig,
    open: Arc<NodeCluster>,
    bindings: Store<RoleBinding>,
    engine: Option<Controller>,
}

impl WorkloadConnection<'_> {
    /// Connects, and reconnects with a backoff whenever the connection ends. Returns once `stop` is cancelled and the
    /// drain controller, if this process runs one, has shut down.
    pub async fn run(&self, stop: &CancellationToken) {
        let mut failures: u32 = 0;
        while let Some(session) = stop.run_until_cancelled(self.connect()).await {
            let started = Instant::now();
            let ended = match session {
                Ok(session) => self.serve(session, stop).await,
                Err(failure) => Err(failure),
            };
            // Setting the state of the connection also has every Machine of this cluster reconciled again.
            self.machines.set_access(ended.clone().map_or_else(Access::Failed, |()| Access::Connecting));
            if let Err(failure) = &ended {
                self.report(Some(failure));
            }
            // The backoff starts again after a connection that lasted.
            failures = if started.elapsed() > LONGEST_UNREADY { 1 } else { failures.saturating_add(1) };
            stop.run_until_cancelled(sleep(RECONNECTS.jittered(failures))).await;
        }
    }

    async fn connect(&self) -> Result<Session, Wait> {
        let kubeconfig = workload_kubeconfig::read(&self.stores.client, self.cluster).await?;
        let client =
            kubeconfig.connect(self.metrics).map_err(|flaw| workload_kubeconfig::explain(self.cluster, &flaw))?;
        self.prepare(kubeconfig, client).await.map_err(|error| NodeCluster::explain(&error))
    }

    /// Finds out whether the cluster has its own decant, and installs the CRDs if it has none.
    ///
    /// The Secret's credentials are used even if the workload cluster appears to be the management cluster itself. Any
    /// server can claim to be that cluster, so the claim must not gain it decant's own credentials.
    async fn prepare(&self, kubeconfig: UntrustedKubeconfig, client: Client) -> Result<Session> {
        let with_leader_check = client.with_leader_check(self.leader_check.clone());
        let system = client.get::<Metadata>(&kinds::namespaces(), "kube-system").await?;
        let manages_itself = system.is_some_and(|its| its.meta.uid == self.stores.cluster_id());
        let bindings = Store::new(&client, kinds::role_bindings().named(names::CONTROLLER_BINDING));
        bindings.relist().await?;
        // This is the namespace of an install of decant that already serves the cluster, if there is one. For a
        // management cluster that manages itself, that is the install which this process belongs to.
        let engines_namespace = if manages_itself { Some(self.namespace.to_owned()) } else { installed_in(&bindings) };
        let (drains, policies) = (Store::new(&with_leader_check, kinds::drains()), kinds::policies());
        if engines_namespace.is_none() {
            install::apply(&with_leader_check).await?;
        }
        // A new CRD takes a moment to be served.
        for tries_left in (0..20).rev() {
            match tokio::try_join!(drains.relist(), client.probe(&policies)) {
                Err(error)
                    if tries_left > 0 && engines_namespace.is_none() && matches!(error.code(), Some(404 | 429)) =>
                {
                    sleep(Duration::from_millis(250)).await;
                }
                listed => {
                    listed?;
                    break;
                }
            }
        }
        info!(runs_its_engine = engines_namespace.is_none(), "connected");
        // Every management cluster uses the same namespace, so that their drain controllers compete for one Lease and
        // only one runs.
        let engine = engines_namespace
            .is_none()
            .then(|| Controller::new(client, names::DEFAULT_NAMESPACE, self.engine.clone(), None));
        let namespace = engines_namespace.unwrap_or_else(|| names::DEFAULT_NAMESPACE.to_owned());
        let open = NodeCluster {
            nodes_in_rollouts: Some(Store::new(&with_leader_check, kinds::nodes().with_labels(names::ROLLOUT))),
            client: with_leader_check,
            namespace,
            drains,
            engine_problem: None.into(),
        };
        Ok(Session { kubeconfig, open: open.into(), bindings, engine })
    }

    /// Serves the cluster's Machines through this session, and runs its drain controller if it has one. Returns when it
    /// is time to reconnect or to stop.
    async fn serve(
        &self,
        Session { kubeconfig, open, bindings, engine }: Session,
        stop: &CancellationToken,
    ) -> Result<(), Wait> {
        let (ending, install) = (stop.child_token(), installed_in(&bindings));
        // `ask` lends the connection to the adapter, which creates NodeDrains through it. It also ends the session if
        // decant is installed in the cluster or removed from it. If `run_engine` runs a drain controller, whichever of
        // the two futures ends first stops the other through its guard.
        let ask = async {
            let _ends_the_engine = ending.clone().drop_guard();
            tokio::select! {
                () = ending.cancelled() => Ok(()),
                () = self.machines.serve_through(&open) => Ok(()),
                () = bindings.follow_during(bindings.until(|| installed_in(&bindings) != install)) => Ok(()),
                () = self.watch_its_engine(&open), if engine.is_none() => Ok(()),
                ended = self.supervise(kubeconfig, &open, engine.as_ref()) => ended,
            }
        };
        let run_engine = async {
            let Some(engine) = &engine else { return Ok(()) };
            let _ends_the_asking = ending.clone().drop_guard();
            // The future is boxed, so that it takes no memory for a cluster that runs its own drain controller.
            Box::pin(engine.run(|| {}, ending.cancelled())).await.map_err(|error| match error {
                StartError::Api(error) => NodeCluster::explain(&error),
                StartError::NoNamespace => engine_not_ready(),
            })
        };
        let (asked, ran) = tokio::join!(ask, run_engine);
        ran.and(asked)
    }

    /// Checks the connection's health, and switches to new credentials when the Secret has them. Returns `Ok` if the
    /// Secret names another server, and `Err` if the session has failed. The caller reconnects in both cases.
    ///
    /// The Secret is read again only after a failure, because decant may not list Secrets, and so cannot watch it.
    async fn supervise(
        &self,
        mut kubeconfig: UntrustedKubeconfig,
        open: &Arc<NodeCluster>,
        engine: Option<&Controller>,
    ) -> Result<(), Wait> {
        let mut last_ready = Instant::now();
        self.report(None);
        loop {
            let was_refused = tokio::select! {
                () = sleep(CHECK_INTERVAL) => false,
                () = open.client.credentials_refused() => true,
            };
            let problem = open.drains.problem();
            if engine.is_none_or(|engine| engine.ready.is_ready()) {
                last_ready = Instant::now();
            }
            if let Some(engine) = engine {
                self.set_engine_problem(open, engine.problem.lock().as_ref().map(engine_cannot_read));
            }
            if problem.as_ref().is_some_and(Error::is_unknown_kind) || last_ready.elapsed() > LONGEST_UNREADY {
                let cause = problem.as_ref().map(NodeCluster::explain).or(open.engine_problem.lock().clone());
                return Err(cause.unwrap_or_else(engine_not_ready));
            }
            self.report(problem.as_ref().map(NodeCluster::explain).or(open.engine_problem.lock().clone()).as_ref());
            if was_refused || problem.is_some() {
                let latest = workload_kubeconfig::read(&self.stores.client, self.cluster).await?;
                if !latest.has_same_server(&kubeconfig) {
                    return Ok(());
                } else if latest == kubeconfig {
                    sleep(Duration::from_secs(1)).await;
                } else {
                    latest.renew(&open.client).map_err(|flaw| workload_kubeconfig::explain(self.cluster, &flaw))?;
                    info!("using the Secret's new credentials");
                    kubeconfig = latest;
                }
            }
        }
    }

    /// Reports whether the cluster's own install of decant is running. The install counts as running while its leader
    /// Lease keeps changing.
    async fn watch_its_engine(&self, open: &Arc<NodeCluster>) {
        let leases =
            Store::<Lease>::new(&open.client, Lease::query().within(&open.namespace).named(names::LEADER_LEASE));
        let message = format!(
            "no decant is running in namespace {} of the node's cluster; start it, or delete the ClusterRoleBinding {} there",
            open.namespace,
            names::CONTROLLER_BINDING
        );
        let mut changes = leases.notices();
        let watch = async {
            loop {
                let patience =
                    leases.get(names::LEADER_LEASE).map_or(self.engine.lease_duration, |lease| lease.duration() * 2);
                let is_silent = timeout(patience.max(CHECK_INTERVAL), changes.next()).await.is_err();
                self.set_engine_problem(open, is_silent.then(|| Wait::new(Reason::NoEngine, &message)));
            }
        };
        leases.follow_during(watch).await;
    }

    /// Records whether the drain controller has a problem, and reconciles the Machines again when a problem begins or
    /// ends. The text of a network error differs from one try to the next, so the first text is kept for as long as
    /// there is a problem.
    fn set_engine_problem(&self, open: &Arc<NodeCluster>, problem: Option<Wait>) {
        if open.engine_problem.lock().is_some() != problem.is_some() {
            *open.engine_problem.lock() = problem;
            self.machines.set_access(Access::Open(open.clone()));
        }
    }

    /// Sets the gauge of the connection's health, and records an Event on the Cluster for a `failure`. Nothing is
    /// reported for a Cluster that is being deleted, since it is expected to stop answering.
    fn report(&self, failure: Option<&Wait>) {
        let cluster = self.stores.cluster(self.cluster).filter(|cluster| !cluster.meta.is_deleting());
        let failing = failure.zip(cluster);
        let unavailable =
            self.metrics.gauge("workload_cluster_unavailable", "1 if decant cannot use a workload cluster");
        unavailable.with(&[]).set(failing.is_some().into());
        let Some((failure, cluster)) = failing else { return };
        // The text of a network error differs from one try to the next, so it is not used to tell repeated Events
        // apart.
        let cause = if failure.reason == Reason::ClusterUnavailable { "" } else { &failure.message };
        let occasion = format!("{} {cause} {}", failure.reason, clock::now().timestamp() / REPEAT_SECONDS);
        let event = Event::warning(EventReason::ClusterUnavailable, &failure.message).once_per(occasion);
        if self.last_event.replace(Some(event.clone())).is_none_or(|last| last.occasion() != event.occasion()) {
            self.stores.events.record(self.stores.clusters.query(), cluster.identity(), &event);
        }
    }
}

fn engine_not_ready() -> Wait {
    let message = "decant cannot run the drain controller for the node's cluster; decant's log has the cause, \
                   under that cluster's name";
    Wait::new(Reason::NoEngine, message)
}

fn engine_cannot_read(error: &Error) -> Wait {
    Wait::new(Reason::NoEngine, format!("decant cannot run the drain controller for the node's cluster: {error}"))
}
