//! A pool of connections to the API server. Over HTTP/2, many requests share each connection, so a watch does not need
//! a socket of its own.
//!
//! hyper's own pool keeps a single HTTP/2 connection. The API server allows 100 streams on a connection, and once
//! watches had taken them all, every other request would wait. This pool opens another connection when the existing
//! ones are full. It falls back to HTTP/1 if the server does not speak HTTP/2.

use std::{
    error::Error as _,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{Request, Response, Uri, uri::Scheme};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    body::{Bytes, Incoming},
    client::conn::http2::{self, SendRequest},
};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client as HttpClient,
        connect::{Connection as _, HttpConnector},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceExt};

/// A connection that has been silent for this long gets a ping, and is closed if the ping is not answered in time.
const PING_AFTER: Duration = Duration::from_secs(15);
const PING_DEADLINE: Duration = Duration::from_secs(10);
/// How much the server may send ahead of what has been read, which bounds the memory that a burst takes.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 4 << 20;
/// How many times a request is sent again when it is certain that the server did not begin to process it.
const RESENDS: usize = 5;

pub(crate) type Connector = HttpsConnector<HttpConnector>;

pub(crate) fn connector(config: &Config) -> Result<Connector, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    // kubectl has the same switch, for networks that mishandle HTTP/2.
    if std::env::var_os("DISABLE_HTTP2").is_some_and(|value| !value.is_empty()) {
        return Ok(tls.enable_http1().wrap_connector(tcp));
    }
    Ok(tls.enable_http1().enable_http2().wrap_connector(tcp))
}

pub(crate) struct Pool {
    connector: Connector,
    http2: Mutex<Vec<Stream>>,
    /// Ensures that only one connection is opened at a time, since a new connection also has streams for the other
    /// requests that are waiting.
    connecting: tokio::sync::Mutex<()>,
    lacks_http2: AtomicBool,
    http1: HttpClient<Connector, Full<Bytes>>,
}

/// A handle to an HTTP/2 connection. The pool keeps one handle for each connection, and each clone of that handle
/// stands for one stream in use.
#[derive(Clone)]
struct Stream {
    sender: SendRequest<Full<Bytes>>,
    clones: Arc<()>,
    /// How many streams the server allows on the connection.
    most: usize,
}

impl Stream {
    /// Returns how many of the connection's streams are in use.
    fn taken(&self) -> usize {
        Arc::strong_count(&self.clones) - 1
    }
}

impl Pool {
    pub fn new(connector: Connector) -> Self {
        let http1 = HttpClient::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(128)
            .build(connector.clone());
        Self { connector, http2: Mutex::default(), connecting: ().into(), lacks_http2: false.into(), http1 }
    }

    /// Whether the pool has HTTP/2 connections. These are pinged, so a dead connection is detected without a request
    /// having to time out.
    pub fn is_pinged(&self) -> bool {
        !self.http2.lock().is_empty()
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<UnsyncBoxBody<Bytes, hyper::Error>>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let has_a_body = !body.is_empty();
        let request = Request::from_parts(head, Full::new(body));
        let mut resends = 0..RESENDS;
        while let Some(mut stream) = self.stream(request.uri()).await? {
            let failure = match stream.sender.try_send_request(request.clone()).await {
                Ok(response) => return Ok(response.map(|body| holding(body, stream.clones))),
                Err(failure) => failure,
            };
            let was_not_sent = failure.message().is_some();
            let error = failure.into_error();
            if !was_not_sent && !was_not_begun(&error, request.method(), has_a_body) {
                return Err(error.into());
            }
            self.http2.lock().retain(|connection| !Arc::ptr_eq(&connection.clones, &stream.clones));
            resends.next().ok_or(error)?;
        }
        Ok(self.http1.request(request).await?.map(BodyExt::boxed_unsync))
    }

    /// Reserves a stream, and opens a new connection if necessary. Returns `None` if HTTP/2 cannot be used.
    async fn stream(&self, uri: &Uri) -> Result<Option<Stream>, BoxError> {
        if uri.scheme() != Some(&Scheme::HTTPS) {
            return Ok(None);
        }
        if let Some(stream) = self.free_stream() {
            return Ok(Some(stream));
        }
        let _connecting = self.connecting.lock().await;
        if let Some(stream) = self.free_stream() {
            return Ok(Some(stream));
        }
        if self.lacks_http2.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let stream = Box::pin(self.connect(uri)).await?;
        self.lacks_http2.store(stream.is_none(), Ordering::Relaxed);
        self.http2.lock().extend(stream.clone());
        Ok(stream)
    }

    /// Reserves a stream on the oldest connection that has one free. Also closes all unused connections except one.
    fn free_stream(&self) -> Option<Stream> {
        let (mut connections, mut has_unused) = (self.http2.lock(), false);
        connections
            .retain(|own| !own.sender.is_closed() && (own.taken() > 0 || !std::mem::replace(&mut has_unused, true)));
        connections.iter().find(|own| own.taken() < own.most).cloned()
    }

    async fn connect(&self, uri: &Uri) -> Result<Option<Stream>, BoxError> {
        let socket = self.connector.clone().oneshot(uri.clone()).await?;
        if !socket.connected().is_negotiated_h2() {
            return Ok(None);
        }
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_DEADLINE)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_max_send_streams(0)
            // Watch events that arrive just after their watch was closed would count towards this limit, and the count
            // is never reset while the connection lives.
            .max_local_error_reset_streams(None)
            .handshake(socket)
            .await?;
        // The server's first frame says how many streams it allows. hyper does not signal its arrival, so poll for it.
        while connection.current_max_send_streams() == 0 {
            if let Ok(ended) = tokio::time::timeout(Duration::from_millis(1), &mut connection).await {
                return Err(ended.map_or_else(Into::into, |()| "the connection was closed at once".into()));
            }
        }
        let most = connection.current_max_send_streams();
        tokio::spawn(connection);
        Ok(Some(Stream { sender, clones: Arc::default(), most }))
    }
}

/// Ties `stream` to `body`, so that the stream counts as in use until the body is dropped.
fn holding(body: Incoming, stream: Arc<()>) -> UnsyncBoxBody<Bytes, hyper::Error> {
    body.map_frame(move |frame| {
        let _ = &stream;
        frame
    })
    .boxed_unsync()
}

/// Whether the server cannot have acted on the request that failed with `error`, which is then safe to send again.
fn was_not_begun(error: &hyper::Error, method: &http::Method, has_a_body: bool) -> bool {
    // A request that takes a connection's last stream waits inside hyper until that stream has opened. If the
    // connection closes first, hyper cancels the request without having sent its body, and without its body a write
    // changes nothing.
    if error.is_canceled() && (method.is_safe() || has_a_body) {
        return true;
    }
    // API servers refuse requests in this way to spread their clients, and when they shut down.
    let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| {
        cause.is_remote() && (cause.is_go_away() || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}
