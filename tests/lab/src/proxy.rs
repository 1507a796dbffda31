//! Runs a proxy on loopback between decant and the API server. A test uses the proxy to inject the failures that real
//! networks and servers have.

use std::{sync::Arc, time::Instant};

use anyhow::{Result, bail};
use futures::StreamExt;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Bytes, Frame, Incoming},
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, watch},
    task::JoinSet,
};

use tokio_rustls::TlsAcceptor;

use crate::{Lab, RUNTIME, Task, api::Api};

pub struct Call {
    pub method: String,
    pub uri: String,
    pub is_dry_run: bool,
    /// The request's body, or null if the body is not JSON.
    pub body: serde_json::Value,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    pub fn is_watch(&self) -> bool {
        self.uri.contains("watch=true")
    }

    pub fn is_leader_lease(&self) -> bool {
        self.uri.contains("decant-leader")
    }
}

pub enum Fault {
    None,
    /// The proxy responds with this HTTP status, and does not forward the request.
    Status(u16),
    /// The proxy closes the connection, and does not forward the request.
    Refuse,
    /// The proxy never responds, and does not forward the request.
    Stall,
    /// The proxy forwards the request, and then closes the connection instead of responding.
    LoseReply,
    /// The proxy acts as for `LoseReply`, but calls the function after the API server has responded and before the
    /// connection is closed.
    LoseReplyAfter(Box<dyn FnOnce() + Send>),
    /// The proxy forwards the request and the response, but closes the connection instead of ending the response
    /// properly.
    LoseEnd,
    /// The proxy responds with this many mebibytes that contain no line break, and does not forward the request.
    Flood(usize),
    /// The proxy forwards the request without its `continue` parameter, and with a page size of one object.
    DropContinue,
}

type Rule = Box<dyn FnMut(&Call) -> Fault + Send>;

/// Selects the watches whose events the proxy holds back.
enum Stalled {
    None,
    Mentioning(String),
    OpenedBefore(Instant),
}

struct Shared {
    upstream: Api,
    rule: Mutex<Rule>,
    stalled: watch::Sender<Stalled>,
    silence: Notify,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    _server: Task,
}

impl Lab {
    /// Starts a plain HTTP/1 proxy that forwards requests with the token of decant's ServiceAccount.
    pub fn proxy(&self) -> Result<Proxy> {
        self.proxy_as(&self.account_token("decant-system", "decant")?)
    }

    /// Starts a proxy as [`Lab::proxy`] does, but with TLS and HTTP/2. A fault that would close the connection resets
    /// only the request's stream instead.
    pub fn http2_proxy(&self) -> Result<Proxy> {
        self.start_proxy(&self.account_token("decant-system", "decant")?, Some(self.tls.acceptor(&["h2"])?))
    }

    /// Starts a plain HTTP/1 proxy that forwards requests with `token`, in place of the client's own credentials.
    pub fn proxy_as(&self, token: &str) -> Result<Proxy> {
        self.start_proxy(token, None)
    }

    fn start_proxy(&self, token: &str, http2: Option<TlsAcceptor>) -> Result<Proxy> {
        let upstream = Api::new(&self.kubeconfig_for(&self.server, token)?)?;
        let shared = Arc::new(Shared {
            upstream,
            rule: Mutex::new(Box::new(|_| Fault::None)),
            stalled: watch::Sender::new(Stalled::None),
            silence: Notify::new(),
        });
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let scheme = if http2.is_some() { "https" } else { "http" };
        let (url, serving) = (format!("{scheme}://{}", listener.local_addr()?), shared.clone());
        let server = Task::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let _ = socket.set_nodelay(true);
                let (shared, http2) = (serving.clone(), http2.clone());
                connections.spawn(async move {
                    let mut connection = std::pin::pin!(serve(socket, http2, shared.clone()));
                    tokio::select! {
                        _ = &mut connection => {}
                        () = shared.silence.notified() => std::future::pending().await,
                    }
                });
            }
        });
        Ok(Proxy { url, shared, _server: server })
    }
}

impl Proxy {
    pub fn set_rule(&self, rule: impl FnMut(&Call) -> Fault + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Holds back the events of the watches whose URI contains `text`, until [`Proxy::heal`] is called.
    pub fn stall_watches(&self, text: &str) {
        self.shared.stalled.send_replace(Stalled::Mentioning(text.to_owned()));
    }

    /// Holds back the events of the watches that are open now, until [`Proxy::heal`] is called. Watches that are opened
    /// later are not affected.
    pub fn stall_open_watches(&self) {
        self.shared.stalled.send_replace(Stalled::OpenedBefore(Instant::now()));
    }

    /// Makes every connection that is open now permanently silent without closing it, as happens when a load balancer
    /// loses its state.
    pub fn silence_open_connections(&self) {
        self.shared.silence.notify_waiters();
    }

    pub fn heal(&self) {
        self.set_rule(|_| Fault::None);
        self.shared.stalled.send_replace(Stalled::None);
    }
}

async fn serve(socket: TcpStream, http2: Option<TlsAcceptor>, shared: Arc<Shared>) -> Result<()> {
    let service = service_fn(move |request| relay(shared.clone(), request));
    let Some(tls) = http2 else {
        return Ok(http1::Builder::new().serve_connection(TokioIo::new(socket), service).await?);
    };
    let socket = TokioIo::new(tls.accept(socket).await?);
    // The proxy allows as many concurrent streams on a connection as the API server does.
    let connection =
        http2::Builder::new(TokioExecutor::new()).max_concurrent_streams(100).serve_connection(socket, service);
    Ok(connection.await?)
}

async fn relay(
    shared: Arc<Shared>,
    request: http::Request<Incoming>,
) -> Result<http::Response<UnsyncBoxBody<Bytes, kube::Error>>> {
    let (mut head, body) = request.into_parts();
    // The URI of an HTTP/2 request includes the proxy's own address, so only the path and the query are forwarded.
    (head.uri, head.version) =
        (head.uri.path_and_query().map_or("/", |path| path.as_str()).parse()?, http::Version::HTTP_11);
    let body = body.collect().await?.to_bytes();
    let is_dry_run = String::from_utf8_lossy(&body).contains("\"dryRun\"");
    let call = Call {
        method: head.method.to_string(),
        uri: head.uri.to_string(),
        is_dry_run,
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    let fault = (shared.rule.lock())(&call);
    match fault {
        Fault::Refuse => bail!("refused"),
        Fault::Stall => std::future::pending().await,
        Fault::Status(code) => {
            let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": "injected by the proxy"});
            let body = Full::from(status.to_string()).map_err(|never| match never {}).boxed_unsync();
            return Ok(http::Response::builder().status(code).header("retry-after", "1").body(body)?);
        }
        Fault::Flood(mebibytes) => {
            let chunks = futures::stream::repeat(Bytes::from(vec![b' '; 1 << 20])).take(mebibytes);
            return Ok(http::Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync()));
        }
        Fault::DropContinue => {
            let (path, query) = call.uri.split_once('?').unwrap_or((&call.uri, ""));
            let kept = query.split('&').filter(|part| !part.starts_with("continue=") && !part.starts_with("limit="));
            head.uri = format!("{path}?{}", kept.chain(["limit=1"]).collect::<Vec<_>>().join("&")).parse()?;
        }
        Fault::None | Fault::LoseReply | Fault::LoseReplyAfter(_) | Fault::LoseEnd => {}
    }
    head.headers.remove("host");
    head.headers.remove("authorization");
    let response = shared.upstream.client.send(http::Request::from_parts(head, body.into())).await?;
    let end = matches!(fault, Fault::LoseEnd).then(|| Err(kube::Error::Service("end lost".into())));
    match fault {
        Fault::LoseReply => bail!("reply lost"),
        Fault::LoseReplyAfter(callback) => {
            callback();
            bail!("reply lost")
        }
        _ => {}
    }
    let opened = Instant::now();
    let flows = Arc::new(move |stalled: &Stalled| match stalled {
        Stalled::Mentioning(text) if call.is_watch() => !call.uri.contains(text),
        Stalled::OpenedBefore(instant) if call.is_watch() => opened > *instant,
        _ => true,
    });
    Ok(response.map(|body| {
        let frames = body.into_data_stream().then(move |chunk| {
            let (mut stalled, flows) = (shared.stalled.subscribe(), flows.clone());
            async move {
                let _ = stalled.wait_for(&*flows).await;
                chunk.map(Frame::data)
            }
        });
        StreamBody::new(frames.chain(futures::stream::iter(end))).boxed_unsync()
    }))
}
