//! `decant run`: the process around a controller, with its log, its endpoints and its signals.

use std::{net::SocketAddr, time::Duration};

use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::info;

use super::{
    connection::ClusterFlags,
    failure::{Failure, Outcome},
    prometheus_flags::PrometheusFlags,
};
use crate::{
    controller::{Controller, StartError},
    requesters::RequesterSettings,
    runtime::Result,
    telemetry::{logs, metrics::Registry, server},
};

#[derive(clap::Args)]
pub struct Run {
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "DECANT_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// How soon another replica takes over from a leader that has died
    #[arg(long, env = "DECANT_LEASE_DURATION", default_value = "15s", value_parser = lease_duration, value_name = "DURATION")]
    lease_duration: Duration,
    #[command(flatten)]
    requesters: RequesterSettings,
    /// The form of the log, which goes to standard error
    #[arg(long, env = "DECANT_LOG_FORMAT", default_value = "text", ignore_case = true, value_name = "FORMAT")]
    log_format: logs::LogFormat,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, env = "DECANT_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
    #[command(flatten)]
    prometheus: PrometheusFlags,
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let duration = super::flags::duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(2)..=Duration::from_hours(1);
    Some(duration.std()).filter(|duration| allowed.contains(duration)).ok_or_else(|| "use from 2s to 1h".to_owned())
}

impl Run {
    pub async fn run(self, flags: &ClusterFlags) -> Outcome {
        logs::init(self.log_format, self.log_level);
        let listen =
            |kind| signal(kind).map_err(|error| Failure::NotDone(format!("cannot listen for signals: {error}")));
        let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let registry = Registry::default();
        let client = flags.client(&registry)?;
        let listener = TcpListener::bind(self.listen).await.map_err(|error| {
            Failure::NotDone(format!("cannot listen on {}: {error}; choose another --listen", self.listen))
        })?;
        let address = listener.local_addr().unwrap_or(self.listen);

        let mut controller = Controller::new(client, &flags.namespace, self.lease_duration, self.requesters);
        controller.prometheus = self.prometheus.client()?;
        let on_start = || info!(version = env!("CARGO_PKG_VERSION"), listen = %address, "started");
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        tokio::select! {
            result = controller.run(on_start, stop) => result.map_err(|error| explain(error, &flags.namespace)),
            result = server::serve(listener, controller.ready.clone(), registry) => {
                result.map_err(|error| Failure::NotDone(error.to_string()))
            }
        }
    }
}

fn explain(error: StartError, namespace: &str) -> Failure {
    match error {
        StartError::NoNamespace => {
            Failure::NotDone(format!("there is no namespace {namespace}; create it, or name another with --namespace"))
        }
        StartError::Api(error) if error.is_forbidden() => Failure::NotDone(format!(
            "{error}; apply config/rbac/ and run as its ServiceAccount, with the matching --namespace"
        )),
        StartError::Api(error) => error.into(),
    }
}
