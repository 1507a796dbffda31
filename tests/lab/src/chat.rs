//! Stands in on loopback for a chat's incoming webhook, and keeps the notifications that decant posts to it.

use std::{path::PathBuf, sync::Arc, time::Instant};

use anyhow::Result;
use axum::{Router, response::IntoResponse, routing::post};
use http::{StatusCode, header::RETRY_AFTER};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::{Lab, RUNTIME, Task};

/// The part of the URL that must not appear in any log.
pub const SECRET: &str = "T0-s3cr3t";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Answer {
    #[default]
    Accept,
    Hang,
    /// The status 429, with this many seconds in `Retry-After` and with the secret in the body.
    Throttle(u32),
}

#[derive(Clone, Debug)]
pub struct Post {
    pub at: Instant,
    pub body: Value,
    pub answer: Answer,
}

pub struct Chat {
    pub url_file: PathBuf,
    state: Arc<Mutex<(Answer, Vec<Post>)>>,
    _task: Task,
}

impl Chat {
    pub fn start(lab: &Lab) -> Result<Self> {
        let (listener, state) =
            (RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?, Arc::<Mutex<(Answer, Vec<Post>)>>::default());
        let (address, shared) = (listener.local_addr()?, state.clone());
        let url_file =
            lab.sandbox.write(&format!("chat-{}", address.port()), format!("http://{address}/hooks/{SECRET}\n"))?;
        let receive = async move |body: String| {
            let answer = shared.lock().0;
            shared.lock().1.push(Post {
                at: Instant::now(),
                body: serde_json::from_str(&body).unwrap_or_default(),
                answer,
            });
            match answer {
                Answer::Accept => "ok".into_response(),
                Answer::Hang => std::future::pending().await,
                Answer::Throttle(seconds) => {
                    (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, seconds.to_string())], SECRET).into_response()
                }
            }
        };
        let router = Router::new().route(&format!("/hooks/{SECRET}"), post(receive));
        let task = Task::spawn(async move { _ = axum::serve(listener, router).await });
        Ok(Self { url_file, state, _task: task })
    }

    /// Returns the flag of `decant run` that sends notifications here.
    pub fn flag(&self) -> String {
        format!("--notify-url-file={}", self.url_file.display())
    }

    pub fn answer_with(&self, answer: Answer) {
        self.state.lock().0 = answer;
    }

    pub fn posts(&self) -> Vec<Post> {
        self.state.lock().1.clone()
    }

    /// Returns the bodies of the posts that were accepted.
    pub fn messages(&self) -> Vec<Value> {
        self.posts().into_iter().filter(|post| post.answer == Answer::Accept).map(|post| post.body).collect()
    }
}
