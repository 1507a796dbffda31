//! `decant run`: check the install, stand for leader, and run the controllers while leading.

mod gauges;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    Connection,
    failure::{Failure, Outcome},
};
use crate::{
    cluster::{Caches, Cluster, Election},
    drain, machine,
    protocols::{self, Protocol},
    telemetry::{
        logs,
        metrics::METRICS,
        server::{self, Readiness},
    },
};

/// How long a shutdown waits for writes in flight. Past that, the Lease is left to run out, which gives them time.
const LAST_WRITES: Duration = Duration::from_secs(3);
const READINESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Run {
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "DECANT_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// How soon another replica takes over from a leader that has died
    #[arg(long, env = "DECANT_LEASE_DURATION", default_value = "15s", value_parser = lease_duration, value_name = "DURATION")]
    lease_duration: Duration,
    /// The Node annotations to serve drain requests from [default: none]
    #[arg(
        long,
        env = "DECANT_ANNOTATION_PROTOCOLS",
        value_delimiter = ',',
        ignore_case = true,
        value_name = "PROTOCOLS"
    )]
    annotation_protocols: Vec<Protocol>,
    /// How many failed hosts may be preserved at once
    #[arg(long, env = "DECANT_MAX_PRESERVED", default_value_t = 3, value_name = "COUNT")]
    max_preserved: usize,
    /// The form of the log, which goes to standard error
    #[arg(long, env = "DECANT_LOG_FORMAT", default_value = "text", ignore_case = true, value_name = "FORMAT")]
    log_format: logs::Format,
    /// The least important messages to log: error, warn or info
    #[arg(long, env = "DECANT_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let duration = super::flags::duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(2)..=Duration::from_hours(1);
    Some(duration.std()).filter(|duration| allowed.contains(duration)).ok_or_else(|| "use from 2s to 1h".to_owned())
}

impl Run {
    pub async fn run(self, connection: &Connection) -> Outcome {
        logs::init(self.log_format, self.log_level);
        let listen =
            |kind| signal(kind).map_err(|error| Failure::NotDone(format!("cannot listen for signals: {error}")));
        let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let cluster = connection.open()?;
        let listener = TcpListener::bind(self.listen).await.map_err(|error| {
            Failure::NotDone(format!("cannot listen on {}: {error}; choose another --listen", self.listen))
        })?;
        let address = listener.local_addr().unwrap_or(self.listen);

        let election = Election::new(&cluster, &connection.namespace, self.lease_duration);
        let readiness = Readiness::default();
        let mut work = Box::pin(async {
            check_install(&cluster.retrying_when_throttled(), &election, &connection.namespace).await?;
            info!(version = env!("CARGO_PKG_VERSION"), listen = %address, "started");
            loop {
                tokio::select! {
                    biased;
                    () = report_readiness(&readiness, || election.check_current().is_ok()) => {}
                    () = election.win() => {}
                }
                self.lead(&cluster, &election, &connection.namespace, &readiness).await;
            }
        });
        tokio::select! {
            failure = &mut work => return failure,
            result = server::serve(listener, readiness.clone()) => return result.map_err(|error| Failure::NotDone(error.to_string())),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }

        info!("stopping");
        election.fence().seal();
        let is_quiet = tokio::select! {
            _ = work => false,
            quiet = timeout(LAST_WRITES, election.fence().quiet()) => quiet.is_ok(),
        };
        if is_quiet && let Ok(Err(error)) = timeout(LAST_WRITES, election.resign()).await {
            warn!(%error, "cannot give up the leader's Lease; it will run out");
        }
        Ok(())
    }

    /// Returns when the Lease is lost.
    async fn lead(&self, cluster: &Cluster, election: &Election, namespace: &str, readiness: &Readiness) {
        let cluster = cluster.behind(election.fence().clone());
        let control = async {
            loop {
                tokio::select! {
                    biased;
                    () = cluster.restored() => {}
                    () = self.control(&cluster, namespace, readiness) => {}
                }
                warn!(
                    "the cluster has gone back to an earlier state, as after a restore of etcd; reading it all again"
                );
                readiness.set(false);
                sleep(Duration::from_secs(1)).await;
            }
        };
        METRICS.leader.set(1);
        tokio::select! {
            biased;
            () = election.hold() => {}
            () = control => {}
        }
        METRICS.leader.set(0);
        METRICS.set_survey(None);
    }

    /// Runs the controllers from empty caches, so that nothing is trusted from an earlier term or from before a restore.
    async fn control(&self, cluster: &Cluster, namespace: &str, readiness: &Readiness) {
        let caches = Arc::new(Caches::new(cluster, namespace));
        let surveyed = caches.clone();
        METRICS.set_survey(Some(Box::new(move |gauges| gauges::survey(&surveyed, gauges))));
        let controllers = async {
            caches.loaded().await;
            info!(nodes = caches.nodes.all().len(), machines = caches.machines.all().len(), "watching");
            let protocols = protocols::run(&caches, &self.annotation_protocols);
            tokio::join!(drain::run(&caches), machine::run(&caches, self.max_preserved), protocols);
        };
        let readiness = async {
            // A takeover that loads in a moment should not show as unready.
            sleep(READINESS_INTERVAL).await;
            report_readiness(readiness, || caches.are_loaded() && caches.check_current().is_ok()).await;
        };
        tokio::join!(caches.follow(), caches.events.run(), controllers, readiness);
    }
}

async fn report_readiness(readiness: &Readiness, is_ready: impl Fn() -> bool) {
    loop {
        readiness.set(is_ready());
        sleep(READINESS_INTERVAL).await;
    }
}

async fn check_install(cluster: &Cluster, election: &Election, namespace: &str) -> Outcome {
    let forbidden = |error| {
        Failure::NotDone(format!(
            "{error}; apply config/rbac/ and run as its ServiceAccount, with the matching --namespace"
        ))
    };
    Caches::new(cluster, namespace)
        .probe()
        .await
        .map_err(|error| if error.is_forbidden() { forbidden(error) } else { error.into() })?;
    election.enter().await.map_err(|error| match error.code() {
        Some(404) => {
            Failure::NotDone(format!("there is no namespace {namespace}; create it, or name another with --namespace"))
        }
        Some(403) => forbidden(error),
        _ => error.into(),
    })
}
