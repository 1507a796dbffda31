//! Runs decant's controllers for one cluster. A [`Controller`] takes part in the cluster's leader election. While it
//! leads, it runs the drain controller (the "engine" in identifiers) and the requesters, which are the controllers that
//! create NodeDrains, such as those of Machines and NodeRollouts. They share stores, which are local copies of objects
//! that watches keep up to date.
//!
//! A process can run any number of `Controller`s side by side, one for each cluster.

use std::{sync::Arc, time::Duration};

use decant_api::names;
use decant_core::{Error, Result};
use decant_rules::{history::HistoryLimits, model::kinds};
use decant_runtime::{Client, Election, Prometheus, Recorder, StoreGroup, clock, telemetry::server::ReadyFlag};
use futures::future::join_all;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{sleep, timeout};
use tracing::{Instrument, info, warn};

use crate::{
    cluster::{Cluster, Records, undecodable},
    controllers::{
        drain,
        requesters::{self, RequesterSettings, RequesterTask},
    },
    notifications::{self, Kinds, NotifySettings},
    webhook::Webhook,
};

/// How long a shutdown waits for writes in flight. If they take longer, the Lease is left to expire and is not
/// released, which gives the writes time to finish before another replica leads.
const LAST_WRITES: Duration = Duration::from_secs(3);
const READINESS_INTERVAL: Duration = Duration::from_secs(1);

/// The drain controller's settings, which are the same for every cluster that a process serves.
#[derive(Clone)]
pub struct EngineSettings {
    pub lease_duration: Duration,
    pub history: HistoryLimits,
    /// Where to send notifications, if they are turned on.
    pub notify: Option<Arc<NotifySettings>>,
}

/// decant's controllers for one cluster, together with their leader election.
pub struct Controller {
    client: Client,
    namespace: String,
    /// The requesters' settings. This is `None` for a Cluster API workload cluster, for which only the drain controller
    /// runs.
    settings: Option<RequesterSettings>,
    election: Election,
    /// The recorder outlives each term as leader, so that the Events which are queued at a shutdown can still be sent.
    events: Recorder,
    /// Why the leader's stores cannot be loaded or kept up to date. It is `None` while they work.
    pub problem: Mutex<Option<Error>>,
    is_leader: Gauge,
    /// The Prometheus server that answers the queries of DrainPolicy gates, if one is configured.
    pub prometheus: Option<Prometheus>,
    /// The webhook through which other tools' evictions are assisted, if assist is turned on.
    pub webhook: Option<Arc<Webhook>>,
    history: HistoryLimits,
    notify: Option<Arc<NotifySettings>>,
    /// Whether this replica is ready for this cluster. A leader is ready while its stores are up to date, and a standby
    /// is ready while it can follow the election and so could take over.
    pub ready: ReadyFlag,
}

/// Why a controller cannot start.
#[derive(Debug)]
pub enum StartError {
    /// The namespace for the leader's Lease does not exist.
    NoNamespace,
    Api(Error),
}

impl Controller {
    /// Creates a controller that keeps its Leases in `namespace`. Nothing starts until [`Controller::run`] is called.
    pub fn new(client: Client, namespace: &str, engine: EngineSettings, settings: Option<RequesterSettings>) -> Self {
        let election = Election::new(&client, namespace, names::LEADER_LEASE, engine.lease_duration);
        Self {
            events: Recorder::new(&client.with_leader_check(election.leader_check().clone())),
            election,
            problem: Mutex::default(),
            is_leader: client.metrics.gauge("leader", "1 if this replica is the leader").with(&[]),
            client,
            namespace: namespace.to_owned(),
            settings,
            prometheus: None,
            webhook: None,
            history: engine.history,
            notify: engine.notify,
            ready: ReadyFlag::default(),
        }
    }

    /// Checks that decant is installed in the cluster, calls `on_start`, and runs until `stop` completes. It then
    /// releases the Lease if its writes have finished.
    pub async fn run(&self, on_start: impl FnOnce(), stop: impl Future<Output = ()>) -> Result<(), StartError> {
        let mut work = Box::pin(async {
            self.check_install().await?;
            on_start();
            loop {
                tokio::select! {
                    biased;
                    () = self.report_readiness(|| self.election.check_current().is_ok()) => {}
                    () = self.election.acquire() => {}
                }
                self.lead().await;
            }
        });
        let work_then_shut_down = async {
            tokio::select! {
                failure = &mut work => return failure,
                () = stop => {}
            }
            info!("stopping");
            let leader_check = self.election.leader_check();
            // From here on the client refuses new writes. `work` is still polled below, so that the writes in flight
            // can finish.
            leader_check.close_for_good();
            let writes_have_finished = tokio::select! {
                _ = work => false,
                finished = timeout(LAST_WRITES, leader_check.writes_finished()) => finished.is_ok(),
            };
            if writes_have_finished && let Ok(Err(error)) = timeout(LAST_WRITES, self.election.release()).await {
                warn!(%error, "cannot give up the leader's Lease; it will run out");
            }
            // Events are flushed after the Lease is released, so that the next leader does not have to wait for them.
            self.events.flush(&self.client).await;
            Ok(())
        };
        work_then_shut_down.instrument(self.client.span.clone()).await
    }

    /// Fails if a kind that the controllers watch cannot be listed, or if the Lease cannot be used. The check of the
    /// Lease takes it if it is free.
    async fn check_install(&self) -> Result<(), StartError> {
        let cluster = Arc::new(Cluster::new(&self.client.retrying_when_throttled(), &self.namespace));
        let tasks = self.tasks(&cluster);
        all_stores(&cluster, &tasks).probe().await.map_err(StartError::Api)?;
        cluster.client.probe(&kinds::pods()).await.map_err(StartError::Api)?;
        self.election.try_acquire().await.map_err(|error| match error.code() {
            Some(404) => StartError::NoNamespace,
            _ => StartError::Api(error),
        })
    }

    /// Runs the controllers as the leader, and returns when the Lease is lost. The controllers are restarted if the
    /// cluster is restored to an earlier state or the API server's clock jumps.
    async fn lead(&self) {
        // This client refuses to write as soon as this replica may have lost the Lease.
        let client = self.client.with_leader_check(self.election.leader_check().clone());
        let control = async {
            loop {
                let cause = tokio::select! {
                    biased;
                    () = client.restored() => "the cluster has gone back to an earlier state, as after a restore of etcd",
                    () = clock::stepped() => "the API server's clock has been set",
                    () = self.control(&client) => "the controllers have ended",
                };
                warn!("{cause}; reading it all again");
                self.ready.set(false);
                sleep(Duration::from_secs(1)).await;
            }
        };
        self.is_leader.set(1);
        tokio::select! {
            biased;
            () = self.election.keep_renewing() => {}
            () = control => {}
        }
        self.is_leader.set(0);
        self.problem.lock().take();
    }

    /// Runs the controllers. They start from empty stores, so that nothing is trusted from an earlier term as leader or
    /// from before a restore of etcd.
    async fn control(&self, client: &Client) {
        let cluster = Arc::new(Cluster {
            prometheus: self.prometheus.clone(),
            records: Records::new(client, self.history),
            assist_max_delay: self.webhook.as_ref().map(|webhook| webhook.max_delay.delta()).unwrap_or_default(),
            events: self.events.clone(),
            ..Cluster::new(client, &self.namespace)
        });
        let tasks = self.tasks(&cluster);
        let stores = all_stores(&cluster, &tasks);
        // The gauges are exported for as long as this guard lives, so only a leader reports them.
        let _gauges = drain::export_gauges(&cluster);
        let reconcile = async {
            stores.loaded().await;
            info!(nodes = cluster.nodes.all().len(), drains = cluster.drains.all().len(), "watching");
            let kinds = if self.settings.is_some() { Kinds::All } else { Kinds::OfDrains };
            tokio::join!(
                drain::run(
                    &cluster,
                    requesters::is_requester_done,
                    self.webhook.as_ref().map(|webhook| &webhook.inbox)
                ),
                join_all(self.webhook.iter().map(|webhook| webhook.keep_up(client))),
                join_all(self.notify.iter().map(|settings| notifications::run(&cluster, settings, kinds))),
                join_all(tasks.iter().map(|task| task.run())),
                undecodable::report(&cluster.drains, &cluster.events),
            );
        };
        let readiness = async {
            // The first report is delayed, so that a new leader whose stores load quickly never shows as unready.
            sleep(READINESS_INTERVAL).await;
            let is_ready = || {
                let mut problem = self.problem.lock();
                *problem = stores.check_current().err();
                stores.are_loaded() && problem.is_none()
            };
            self.report_readiness(is_ready).await;
        };
        tokio::join!(stores.follow(), cluster.events.run(), reconcile, readiness);
    }

    /// Returns the controllers that create NodeDrains. There are none for a workload cluster.
    fn tasks(&self, cluster: &Arc<Cluster>) -> Vec<Box<dyn RequesterTask>> {
        self.settings.iter().flat_map(|settings| requesters::tasks(cluster, settings)).collect()
    }

    /// Keeps the readiness flag up to date with `is_ready`. This function never returns.
    async fn report_readiness(&self, is_ready: impl Fn() -> bool) {
        loop {
            self.ready.set(is_ready());
            sleep(READINESS_INTERVAL).await;
        }
    }
}

fn all_stores<'a>(cluster: &'a Cluster, tasks: &'a [Box<dyn RequesterTask>]) -> StoreGroup<'a> {
    StoreGroup(cluster.stores().0.into_iter().chain(tasks.iter().flat_map(|task| task.stores().0)).collect())
}
