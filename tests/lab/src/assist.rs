//! Installs assist's webhook for a controller that runs outside the lab, and provides stand-ins for the tools that drain
//! nodes. Each stand-in marks the Node and retries as its project's source or documentation says.

use std::{
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        self,
        pki_types::{CertificateDer, pem::PemObject},
    },
};

use crate::{
    Lab, RUNTIME, Task,
    api::{Api, block_on, status_code},
    controller::Controller,
    objects::{self, NODES, Object, PODS},
    tls, wait,
};

pub const ASSISTED_DRAINS: &str = "/apis/decant.dev/v1/assisteddrains";
pub const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/decant-assist";
pub const SECRET: &str = "/api/v1/namespaces/decant-system/secrets/decant-assist";
/// The flags with which a replica serves the webhook on a free port.
pub const FLAGS: [&str; 2] = ["--assist", "--webhook-listen=127.0.0.1:0"];

/// Stands in for the webhook's Service, by passing each connection to the next of its endpoints.
pub struct Service {
    endpoints: Arc<Mutex<Vec<SocketAddr>>>,
    _task: Task,
}

impl Service {
    pub fn route_to<'a>(&self, replicas: impl IntoIterator<Item = &'a Controller>) -> Result<()> {
        *self.endpoints.lock() = replicas.into_iter().map(Controller::webhook).collect::<Result<_>>()?;
        Ok(())
    }
}

impl Controller {
    pub fn webhook(&self) -> Result<SocketAddr> {
        self.await_log("started")?.text("/webhook").parse().context("the replica serves no webhook")
    }
}

impl Lab {
    /// Applies what `decant manifests --assist` adds to an install, with the returned Service as the webhook's URL.
    pub fn install_assist(&self, decant: &Path) -> Result<Service> {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("--webhook-url=https://{}", listener.local_addr()?);
        let printed =
            self.command(decant, &self.kubeconfig).args(["manifests", "--assist", "--only-overlays", &url]).output()?;
        ensure!(printed.status.success(), "{printed:?}");
        self.kubectl(&["apply", "-f", &self.sandbox.write("assist.yaml", printed.stdout)?.to_string_lossy()])?;
        let endpoints = Arc::new(Mutex::new(Vec::<SocketAddr>::new()));
        let known = endpoints.clone();
        let task = Task::spawn(async move {
            let (mut connections, mut turn) = (tokio::task::JoinSet::new(), 0);
            while let Ok((mut caller, _)) = listener.accept().await {
                turn += 1;
                let known = known.lock().clone();
                let Some(endpoint) = known.get(turn % known.len().max(1)).copied() else { continue };
                while connections.try_join_next().is_some() {}
                connections.spawn(async move {
                    let mut replica = TcpStream::connect(endpoint).await?;
                    caller.set_nodelay(true).and(replica.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut caller, &mut replica).await
                });
            }
        });
        Ok(Service { endpoints, _task: task })
    }

    /// Sends the HTTP request `raw` straight to a replica's webhook, and returns all that the replica responds.
    pub fn call_webhook(&self, replica: &Controller, raw: &[u8]) -> Result<String> {
        let pem = BASE64_STANDARD.decode(self.api.get(SECRET)?.context("no Secret")?.text("/data/tls.crt"))?;
        let (mut roots, address) = (rustls::RootCertStore::empty(), replica.webhook()?);
        roots.add(CertificateDer::from_pem_slice(&pem)?)?;
        let config = rustls::ClientConfig::builder_with_provider(tls::provider().into());
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        block_on(async {
            let (connector, mut response) = (TlsConnector::from(Arc::new(config)), String::new());
            let mut stream = connector.connect(address.ip().into(), TcpStream::connect(address).await?).await?;
            stream.write_all(raw).await?;
            tokio::time::timeout(wait::PATIENCE, stream.read_to_string(&mut response)).await??;
            Ok(response)
        })
    }
}

/// Requests the eviction of `pod` by its name. Returns `None` if the pod was evicted or is gone, and the message if the
/// request was refused with the status 429. Any other failure is an error, as it is for kubectl.
pub async fn try_to_evict(api: &Api, pod: &Value) -> Result<Option<String>> {
    let (namespace, name) = (pod.text("/metadata/namespace"), pod.name());
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
    match api.send("POST", &path, &objects::object("policy/v1", "Eviction", namespace, name)).await {
        Err(error) if status_code(&error) == Some(429) => Ok(Some(error.to_string())),
        Err(error) if status_code(&error) != Some(404) => Err(error),
        _ => Ok(None),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drainer {
    Kured,
    Karpenter,
    ClusterAutoscaler,
    /// Talos and AKS, which both cordon and retry every 5 seconds, as kubectl does.
    Talos,
}

impl Drainer {
    pub const ALL: [Self; 4] = [Self::Kured, Self::Karpenter, Self::ClusterAutoscaler, Self::Talos];

    /// Returns the patch with which the drainer keeps new pods off a Node.
    pub fn mark(self) -> Value {
        let taint = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
        match self {
            Self::Kured | Self::Talos => json!({"spec": {"unschedulable": true}}),
            Self::Karpenter => taint("karpenter.sh/disrupted"),
            Self::ClusterAutoscaler => taint("ToBeDeletedByClusterAutoscaler"),
        }
    }

    fn pause(self, refusals: u32) -> Duration {
        match self {
            Self::Kured => Duration::ZERO,
            Self::Karpenter => (Duration::from_millis(100) * 2_u32.pow(refusals.min(8))).min(Duration::from_secs(10)),
            Self::ClusterAutoscaler => Duration::from_secs(10),
            Self::Talos => Duration::from_secs(5),
        }
    }

    /// Marks the node and evicts all its pods at once. Returns how many requests were refused.
    pub async fn drain(self, api: &Api, node: &str) -> Result<u32> {
        api.send("PATCH", &format!("{NODES}/{node}"), &self.mark()).await?;
        let pods = api.send("GET", &format!("{PODS}?fieldSelector=spec.nodeName={node}"), &Value::Null).await?;
        self.evict(api, pods.each("/items")).await
    }

    /// Evicts all these pods at once. Returns how many requests were refused.
    pub async fn evict(self, api: &Api, pods: impl IntoIterator<Item = &Value>) -> Result<u32> {
        // cluster-autoscaler gives up after 2 minutes. The other drainers outlast any test.
        let gives_up_at =
            Instant::now() + if self == Self::ClusterAutoscaler { Duration::from_mins(2) } else { wait::PATIENCE * 3 };
        let evict = async |pod: &Value| {
            for refusals in 0.. {
                let Some(why) = try_to_evict(api, pod).await? else { return Ok(refusals) };
                ensure!(Instant::now() < gives_up_at, "{self:?} gave up on {}: {why}", pod.name());
                tokio::time::sleep(self.pause(refusals)).await;
            }
            Ok(u32::MAX)
        };
        Ok(try_join_all(pods.into_iter().map(evict)).await?.into_iter().sum())
    }
}
