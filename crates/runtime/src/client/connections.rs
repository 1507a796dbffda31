//! Owns a client's connection pool and credentials, and replaces the whole pool when a request times out or the
//! credentials change.
//!
//! A load balancer that loses its state leaves every open connection silent, while new connections work. Trying the
//! pool's connections one by one would cost a timeout for each.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use decant_core::Result;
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
    pool::{self, Pool},
};

/// How long a request on an abandoned connection may still take. A write that is cut off can be left half done, so a
/// request that is merely slow gets time to finish.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// The shortest time between renewals. If credentials are refused this soon after their renewal, renewing them again
/// will not help.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

/// Makes a client with an empty pool.
type ClientFactory = Box<dyn Fn() -> kube::Result<PooledClient> + Send>;

struct PooledClient {
    client: KubeClient,
    /// decant's own pool, or `None` behind a proxy, where kube's pool is used instead.
    pool: Option<Arc<Pool>>,
    made_at: Instant,
}

pub(crate) struct Connections {
    source: CredentialSource,
    factory: Mutex<ClientFactory>,
    current: Mutex<PooledClient>,
    renewal: tokio::sync::Mutex<Renewal>,
    abandoned: Notify,
    /// Notified when the API server refuses credentials that cannot be renewed.
    pub refused: Notify,
    /// Whether a proxy or the like has ever cut off a watch just as the watch was due to end. Later watches are then
    /// made shorter.
    pub cut_off_a_watch: AtomicBool,
}

#[derive(Default)]
struct Renewal {
    ended_at: Option<Instant>,
    /// The renewal in progress. It outlives the request that began it, because a login can take longer than any
    /// request's deadline.
    running: Option<JoinHandle<Result<ClientFactory, BoxError>>>,
}

impl Connections {
    pub fn new(source: CredentialSource) -> Result<Self, BoxError> {
        let factory = factory(source.load()?)?;
        Ok(Self {
            current: Mutex::new(factory()?),
            factory: Mutex::new(factory),
            source,
            renewal: Renewal::default().into(),
            abandoned: Notify::new(),
            refused: Notify::new(),
            cut_off_a_watch: AtomicBool::new(false),
        })
    }

    pub fn client(&self) -> KubeClient {
        self.current.lock().client.clone()
    }

    /// Whether the connections get HTTP/2 pings, which detect a dead connection.
    pub fn are_pinged(&self) -> bool {
        self.current.lock().pool.as_ref().is_some_and(|pool| pool.is_pinged())
    }

    /// Renews the credentials after a request that was `sent` at that time got a 401. Returns whether there are now
    /// newer credentials, with which the request is worth sending again.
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
        let running = renewal.running.get_or_insert_with(|| spawn_blocking(move || factory(source.load()?)));
        let renewed = running.await.unwrap_or_else(|error| Err(error.into()));
        *renewal = Renewal { ended_at: Some(Instant::now()), running: None };
        let Ok(factory) = renewed.inspect_err(|error| tracing::warn!(%error, "cannot renew the credentials")) else {
            return false;
        };
        *self.factory.lock() = factory;
        self.replace();
        true
    }

    /// Sends later requests with the credentials of `source`. They are loaded on the calling thread, so `source` must
    /// not use anything that blocks, such as an exec plugin.
    pub fn switch_to(&self, source: &CredentialSource) -> Result<(), BoxError> {
        *self.factory.lock() = factory(source.load()?)?;
        self.replace();
        Ok(())
    }

    /// Sends later requests over new connections.
    fn replace(&self) {
        match self.factory.lock()() {
            Ok(client) => *self.current.lock() = client,
            Err(error) => tracing::warn!(%error, "cannot replace the connections to the API server"),
        }
    }

    /// Replaces the connections, unless they have already been replaced since the failed request was `sent`. A thousand
    /// watches can time out together, and one replacement is enough for all of them.
    pub fn replace_those_of(&self, sent: Instant) {
        if self.current.lock().made_at <= sent {
            self.replace();
        }
    }

    /// Replaces the connections, and gives up on the requests and watches that are open.
    pub fn abandon(&self) {
        self.replace();
        self.abandoned.notify_waiters();
    }

    /// Returns shortly after the next call of [`Connections::abandon`], when a request that is open now should be given
    /// up.
    pub async fn abandoned(&self) {
        self.abandoned.notified().await;
        sleep(LAST_ANSWERS).await;
    }
}

fn factory(credentials: Credentials) -> Result<ClientFactory, BoxError> {
    if credentials.transport.proxy_url.is_some() { Ok(through_proxy(credentials)) } else { direct(credentials) }
}

fn through_proxy(Credentials { header, transport }: Credentials) -> ClientFactory {
    Box::new(move || {
        let client = KubeClient::try_from(transport.clone())?;
        let send = service_fn(move |request| {
            let client = client.clone();
            async move { client.send(request).await.map_err(BoxError::from) }
        });
        let service = ServiceBuilder::new().option_layer(header.as_deref()).service(send);
        Ok(PooledClient {
            client: KubeClient::new(service, &transport.default_namespace),
            pool: None,
            made_at: Instant::now(),
        })
    })
}

/// Builds clients that use kube's own middleware on top of decant's connection pool.
fn direct(Credentials { header, transport }: Credentials) -> Result<ClientFactory, BoxError> {
    let connector = pool::connector(&transport)?;
    Ok(Box::new(move || {
        let pool = Arc::new(Pool::new(connector.clone()));
        let sending = pool.clone();
        let send = service_fn(move |request| {
            let pool = sending.clone();
            async move { pool.send(request).await }
        });
        let service = ServiceBuilder::new()
            .layer(transport.base_uri_layer())
            .option_layer(header.as_deref())
            .layer(transport.extra_headers_layer()?)
            .service(send);
        Ok(PooledClient {
            client: KubeClient::new(service, &transport.default_namespace),
            pool: Some(pool),
            made_at: Instant::now(),
        })
    }))
}
