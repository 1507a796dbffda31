//! Serves JSON over HTTPS on loopback, for tests that need an endpoint such as an admission webhook. By default, the
//! server uses the lab's certificate.

use std::sync::Arc;

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::{
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};

use crate::{Lab, RUNTIME, Task, tls::Tls};

/// An HTTPS server that runs until this value is dropped.
pub struct Server {
    pub url: String,
    _task: Task,
}

impl Lab {
    /// Starts a server that responds to each request with the JSON that `answer` returns. If `answer` returns `None`,
    /// the server responds with HTTP status 500.
    pub fn serve_https(
        &self,
        answer: impl Fn(http::Request<Bytes>) -> Option<Value> + Send + Sync + 'static,
    ) -> Result<Server> {
        Server::start(&self.tls, answer)
    }
}

impl Server {
    /// Starts a server as [`Lab::serve_https`] does, but with the certificate of `tls`.
    pub fn start(
        tls: &Tls,
        answer: impl Fn(http::Request<Bytes>) -> Option<Value> + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("https://{}", listener.local_addr()?);
        let (acceptor, answer) = (tls.acceptor(&[])?, Arc::new(answer));
        let task = Task::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (acceptor, answer) = (acceptor.clone(), answer.clone());
                connections.spawn(async move {
                    let (socket, service) = (
                        TokioIo::new(acceptor.accept(socket).await?),
                        service_fn(|request| respond(request, &*answer)),
                    );
                    anyhow::Ok(http1::Builder::new().serve_connection(socket, service).await?)
                });
            }
        });
        Ok(Self { url, _task: task })
    }
}

async fn respond(
    request: http::Request<Incoming>,
    answer: &impl Fn(http::Request<Bytes>) -> Option<Value>,
) -> Result<http::Response<String>> {
    let (head, body) = request.into_parts();
    let response = http::Response::builder().header("content-type", "application/json");
    Ok(match answer(http::Request::from_parts(head, body.collect().await?.to_bytes())) {
        Some(body) => response.body(body.to_string())?,
        None => response.status(500).body(String::new())?,
    })
}
