//! The pool of connections to the API server, which can be replaced as a whole.
//!
//! A load balancer that loses its state leaves every open connection silent, while new ones work. Trying the pool's
//! connections one by one would cost a timeout each.

use std::time::{Duration, Instant};

use hyper_util::{
    client::legacy::{Client as HttpClient, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client as KubeClient, client::ConfigExt};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::{JoinHandle, spawn_blocking},
    time::sleep,
};
use tower::{BoxError, ServiceBuilder, service_fn};

use super::{
    credentials::{CredentialSource, Credentials},
    error::Result,
};

/// How long a request on an abandoned connection may still take. A write that is cut off can be left half done, so
/// one that is merely slow gets to finish.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// Credentials that were refused this soon after their renewal will not be helped by another.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

/// Makes a client with an empty pool.
type ClientFactory = Box<dyn Fn() -> kube::Result<KubeClient> + Send>;

pub(super) struct Connections {
    source: CredentialSource,
    factory: Mutex<ClientFactory>,
    client: Mutex<KubeClient>,
    renewal: tokio::sync::Mutex<Renewal>,
    abandoned: Notify,
    pub refused: Notify,
}

#[derive(Default)]
struct Renewal {
    ended_at: Option<Instant>,
    /// Outlives the request that began it, since a login can take longer than any request may.
    running: Option<JoinHandle<Result<ClientFactory, BoxError>>>,
}

impl Connections {
    pub fn new(source: CredentialSource) -> Result<Self, BoxError> {
        let factory = factory(source.load()?)?;
        Ok(Self {
            client: Mutex::new(factory()?),
            factory: Mutex::new(factory),
            source,
            renewal: Renewal::default().into(),
            abandoned: Notify::new(),
            refused: Notify::new(),
        })
    }

    pub fn client(&self) -> KubeClient {
        self.client.lock().clone()
    }

    /// To be called when a request that was `sent` at that time got a 401. Returns whether there are newer credentials.
    pub async fn renew_credentials(&self, sent: Instant) -> bool {
        let mut renewal = self.renewal.lock().await;
        if renewal.ended_at.is_some_and(|at| at > sent) {
            return true;
        }
        if !self.source.is_renewable() {
            self.refused.notify_one();
            return false;
        }
        if renewal.ended_at.is_some_and(|at| at.elapsed() < RENEWAL_INTERVAL) {
            return false;
        }
        let source = self.source.clone();
        let running = renewal.running.get_or_insert_with(|| spawn_blocking(move || Ok(factory(source.load()?)?)));
        let renewed = running.await.unwrap_or_else(|error| Err(error.into()));
        *renewal = Renewal { ended_at: Some(Instant::now()), running: None };
        let Ok(factory) = renewed.inspect_err(|error| tracing::warn!(%error, "cannot renew the credentials")) else {
            return false;
        };
        *self.factory.lock() = factory;
        self.replace();
        true
    }

    /// Sends later requests with other credentials. Loading them must not block.
    pub fn switch_to(&self, source: &CredentialSource) -> Result<(), BoxError> {
        *self.factory.lock() = factory(source.load()?)?;
        self.replace();
        Ok(())
    }

    /// Sends later requests over new connections.
    pub fn replace(&self) {
        match self.factory.lock()() {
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

fn factory(credentials: Credentials) -> kube::Result<ClientFactory> {
    if credentials.transport.proxy_url.is_some() { Ok(through_proxy(credentials)) } else { direct(credentials) }
}

fn through_proxy(Credentials { header, transport }: Credentials) -> ClientFactory {
    Box::new(move || {
        let client = KubeClient::try_from(transport.clone())?;
        let send = service_fn(move |request| {
            let client = client.clone();
            async move { client.send(request).await.map_err(BoxError::from) }
        });
        Ok(KubeClient::new(
            ServiceBuilder::new().option_layer(header.as_deref()).service(send),
            &transport.default_namespace,
        ))
    })
}

/// kube's own stack, but with `TCP_NODELAY` and a bounded pool of idle connections.
fn direct(Credentials { header, transport }: Credentials) -> kube::Result<ClientFactory> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    let connector = transport.rustls_https_connector_with_connector(tcp)?;
    Ok(Box::new(move || {
        let http = HttpClient::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(128)
            .build(connector.clone());
        let service = ServiceBuilder::new()
            .layer(transport.base_uri_layer())
            .option_layer(header.as_deref())
            .layer(transport.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        Ok(KubeClient::new(service, &transport.default_namespace))
    }))
}
