//! `decant run` runs the controller. This file sets up the process around the controller: logging, the health and
//! metrics endpoints, assist's webhook, and signal handling. It also starts an adapter for each system in `--serve-machines`, which
//! drains the nodes of Cluster API's or OpenShift's Machines.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use decant_api::names;
use decant_core::Result;
use decant_rules::{history::HistoryLimits, model::MachineSystem};
use decant_runtime::{
    keep_returning_freed_memory,
    telemetry::{logs, metrics::Registry, server},
};
use futures::future::{join_all, join3};
use strum::VariantArray;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    connection::ClusterFlags,
    failure::{Failure, Outcome},
    notify_flags::NotifyFlags,
    prometheus_flags::PrometheusFlags,
};
use crate::{
    controllers::requesters::RequesterSettings,
    manager::{Adapter, Controller, EngineSettings, StartError},
    webhook::AssistFlags,
};

#[derive(clap::Args)]
pub struct Run {
    /// The address on which to serve /healthz, /readyz and /metrics
    #[arg(long, env = "DECANT_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// The duration of the leader's Lease, which is how soon another replica takes over from a leader that has died
    #[arg(long, env = "DECANT_LEASE_DURATION", default_value = "15s", value_parser = lease_duration, value_name = "DURATION")]
    lease_duration: Duration,
    #[command(flatten)]
    requesters: RequesterSettings,
    /// Also drain the nodes of these systems' Machines, if the Machines are labelled decant.dev/serve [default: none]
    #[arg(value_parser = super::flags::choice::<MachineSystem>(), long, env = "DECANT_SERVE_MACHINES", value_delimiter = ',', ignore_case = true, value_name = "SYSTEMS")]
    serve_machines: Vec<MachineSystem>,
    /// The value of the label decant.dev/serve that selects the Machines for --serve-machines
    #[arg(long, env = "DECANT_SHARD", default_value = names::DEFAULT_SHARD, value_parser = shard, value_name = "NAME")]
    shard: String,
    /// How long to keep DrainRecords, which `decant history` shows
    #[arg(long, env = "DECANT_HISTORY_MAX_AGE", default_value_t = HistoryLimits::default().max_age, value_parser = super::flags::duration, value_name = "DURATION")]
    history_max_age: decant_api::Duration,
    /// How many DrainRecords to keep. With 0, no DrainRecords are written
    #[arg(long, env = "DECANT_HISTORY_MAX_RECORDS", default_value_t = HistoryLimits::default().max_records, value_name = "COUNT")]
    history_max_records: usize,
    /// The format of the log, which is written to standard error
    #[arg(long, env = "DECANT_LOG_FORMAT", default_value = "text", ignore_case = true, value_name = "FORMAT")]
    log_format: logs::LogFormat,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, env = "DECANT_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
    #[command(flatten)]
    prometheus: PrometheusFlags,
    #[command(flatten)]
    assist: AssistFlags,
    #[command(flatten)]
    notify: NotifyFlags,
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let duration = super::flags::duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(2)..=Duration::from_hours(1);
    Some(duration.std()).filter(|duration| allowed.contains(duration)).ok_or_else(|| "use from 2s to 1h".to_owned())
}

fn shard(text: &str) -> Result<String, &'static str> {
    let is_valid = decant_core::text::is_dns_label(text, 63) && text != names::NO_SHARD;
    is_valid.then(|| text.to_owned()).ok_or("use at most 63 small letters, digits and inner hyphens, and not \"false\"")
}

impl Run {
    pub async fn run(self, flags: &ClusterFlags) -> Outcome {
        logs::init(self.log_format, self.log_level);
        let listen =
            |kind| signal(kind).map_err(|error| Failure::NotDone(format!("cannot listen for signals: {error}")));
        let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let (registry, notify) = (Registry::default(), self.notify.settings()?.map(Arc::new));
        let client = flags.client(&registry)?;
        let listener = TcpListener::bind(self.listen).await.map_err(|error| {
            Failure::NotDone(format!("cannot listen on {}: {error}; choose another --listen", self.listen))
        })?;
        let address = listener.local_addr().unwrap_or(self.listen);
        let assist = self.assist.listen(&client, flags.namespace()).await.map_err(Failure::NotDone)?;

        let history = HistoryLimits { max_age: self.history_max_age, max_records: self.history_max_records };
        let engine = EngineSettings { lease_duration: self.lease_duration, history, notify };
        let systems = MachineSystem::VARIANTS.iter().filter(|system| self.serve_machines.contains(system));
        let adapters: Vec<_> = systems
            .map(|system| Adapter::new(&client, flags.namespace(), engine.clone(), *system, &self.shard))
            .collect();
        let mut controller = Controller::new(client, flags.namespace(), engine, Some(self.requesters));
        controller.prometheus = self.prometheus.client()?;
        controller.webhook = assist.as_ref().map(|(webhook, _)| webhook.clone());
        // Both tokens are one-time signals. Cancelling `started` means that the controller has passed its checks of the
        // install, which lets the adapters start.
        let (started, stop) = (CancellationToken::new(), CancellationToken::new());
        let on_start = || {
            let webhook = controller.webhook.as_ref().map(|webhook| webhook.address.to_string());
            info!(version = env!("CARGO_PKG_VERSION"), listen = %address, webhook, "started");
            started.cancel();
        };
        let signalled = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            stop.cancel();
        };
        let control = async {
            let _stops_the_adapters = stop.clone().drop_guard();
            controller.run(on_start, signalled).await
        };
        let serve_machines = async {
            if stop.run_until_cancelled(started.cancelled()).await.is_some() {
                join_all(adapters.iter().map(|adapter| adapter.run(&stop))).await;
            }
        };
        let serve_the_webhook = async {
            if let Some((webhook, listener)) = assist
                && stop.run_until_cancelled(started.cancelled()).await.is_some()
            {
                webhook.serve(listener, stop.clone()).await;
            }
        };
        tokio::select! {
            (result, (), ()) = join3(control, serve_machines, serve_the_webhook) => result.map_err(|error| explain(error, flags.namespace())),
            result = server::serve(listener, controller.ready.clone(), registry) => {
                result.map_err(|error| Failure::NotDone(error.to_string()))
            }
            never = keep_returning_freed_memory() => match never {},
        }
    }
}

fn explain(error: StartError, namespace: &str) -> Failure {
    match error {
        StartError::NoNamespace => {
            Failure::NotDone(format!("there is no namespace {namespace}; create it, or name another with --namespace"))
        }
        StartError::Api(error) if error.is_forbidden() => Failure::NotDone(format!(
            "{error}; apply the roles that decant manifests prints, and run as their ServiceAccount, with the matching --namespace"
        )),
        StartError::Api(error) => error.into(),
    }
}
