//! The pool of connections to the API server, which can be replaced as a whole.
//!
//! A load balancer that loses its state leaves every open connection silent, while new ones work. Trying the pool's
//! connections one by one would cost a timeout each.

use std::time::Duration;

use hyper_util::{
    client::legacy::{Client as HttpClient, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tower::{BoxError, ServiceBuilder};

/// How long a request on an abandoned connection may still take. An eviction that is cut off can leave its budget
/// charged, so one that is merely slow gets to finish.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

pub(super) struct Connections {
    config: Config,
    client: Mutex<Client>,
    abandoned: Notify,
}

impl Connections {
    pub fn new(config: Config) -> kube::Result<Self> {
        Ok(Self { client: Mutex::new(client(config.clone())?), config, abandoned: Notify::new() })
    }

    pub fn client(&self) -> Client {
        self.client.lock().clone()
    }

    /// Sends later requests over new connections.
    pub fn replace(&self) {
        match client(self.config.clone()) {
            Ok(client) => *self.client.lock() = client,
            Err(error) => tracing::warn!(%error, "cannot replace the connections to the API server"),
        }
    }

    /// The same, and gives up on the requests and watches that are open.
    pub fn abandon(&self) {
        self.replace();
        self.abandoned.notify_waiters();
    }

    /// Returns when a request that is open now should be given up on.
    pub async fn abandoned(&self) {
        self.abandoned.notified().await;
        sleep(LAST_ANSWERS).await;
    }
}

fn client(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() { Client::try_from(config) } else { direct_client(config) }
}

/// kube's own stack, but with `TCP_NODELAY` and a bounded pool of idle connections.
fn direct_client(config: Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    let http = HttpClient::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(128)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
