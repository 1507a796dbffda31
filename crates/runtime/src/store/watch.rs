//! Keeps a [`Store`], the local copy of some objects, up to date by listing and watching them.
//!
//! Each watch asks the API server to end it after a set time. A watch that ran for its full time is resumed from its
//! last resourceVersion. After any other ending, the objects are listed again. etcd may have been restored from a
//! backup in the meantime, and a watch from a resourceVersion that is now in the future shows nothing and reports no
//! error.
//!
//! A store is *current* while its watch is known to work. After a failure, the store is not current until a short trial
//! watch has succeeded.

use std::{
    ops::Deref,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use decant_core::{Backoff, Cached, Error, Metadata, Query, Refusal, Result};
use futures::{AsyncBufReadExt, StreamExt};
use kube::api::WatchParams;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{task::JoinSet, time::sleep};
use tracing::{Instrument, info, warn};

use super::{Freshness, Store};
use crate::{
    client::Client,
    shared::by_key::{Shared, SharedByKey},
};

/// How long a watch lasts if its connection is not pinged. A dead connection then shows only when the watch fails to
/// end on time.
const WATCH_SECONDS: u32 = 30;
/// How long a watch lasts if HTTP/2 pings detect a dead connection.
const PINGED_WATCH_SECONDS: u32 = 60;
/// How long a watch on a pinged connection lasts once any such watch has been cut off at its end. Proxies commonly cut
/// off a response that has been silent for a minute.
const PROXIED_WATCH_SECONDS: u32 = 55;
/// How long the trial watch after a failure lasts. The store counts as current again only when this watch has run for
/// its full time.
const TRIAL_SECONDS: u32 = 1;
/// A watch that is this late to open, or to end, has stalled.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// How often to check whether an optional kind that is not installed has appeared.
const ABSENT_CHECKS: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(10));
const RETRIES: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: WatchEventType,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum WatchEventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// How a watch ended without failing.
#[derive(Debug, PartialEq, Eq)]
enum Ended {
    /// The server closed the watch after the requested time.
    OnTime,
    /// The watch ended before its time, as when the API server shuts down or no longer has the history to resume from.
    Early,
    /// The watch's stream broke after the minute that proxies commonly allow.
    CutOff,
    /// The kind is optional and is not installed, so there was nothing to watch.
    KindIsAbsent,
}

/// How the other side ended a watch's stream.
#[derive(Clone, Debug)]
enum StreamEnd {
    Closed,
    Broken(Error),
}

impl Ended {
    /// Classifies a watch that was asked to last for `seconds`, and that came to this `end` after `elapsed`. Returns an
    /// error if the watch counts as failed.
    fn of(end: Result<StreamEnd>, elapsed: Duration, seconds: u32) -> Result<Self> {
        let has_run_its_time = elapsed.as_secs_f64() >= f64::from(seconds) * 0.98;
        // A process that was frozen sees the break late, and its store has missed all that happened since.
        let is_late = elapsed >= Duration::from_secs(seconds.into()) + STALLED_AFTER;
        match end {
            Ok(StreamEnd::Closed) if has_run_its_time => Ok(Self::OnTime),
            Ok(StreamEnd::Broken(_)) if has_run_its_time && !is_late && seconds == PINGED_WATCH_SECONDS => {
                Ok(Self::CutOff)
            }
            Ok(StreamEnd::Broken(error)) | Err(error) if error.code() != Some(410) => Err(error),
            _ => Ok(Self::Early),
        }
    }
}

impl<T: Cached> Store<T> {
    /// Keeps the store current for as long as the future is polled. A store that is already loaded is not listed again,
    /// so the caller must have loaded it only a moment ago.
    pub async fn follow(&self) {
        let needs_a_list = !self.is_loaded() || self.is_absent();
        self.follow_from(needs_a_list.then_some(Freshness::Current)).await;
    }

    /// Runs `work`, and keeps the store current meanwhile.
    pub async fn follow_during<R>(&self, work: impl Future<Output = R>) -> R {
        let follow = async {
            self.follow().await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = work => result,
            never = follow => never,
        }
    }

    /// Lists and watches in a loop that never returns. `list` says how to list before the first watch, and `None` skips
    /// that list.
    pub(crate) async fn follow_from(&self, mut list: Option<Freshness>) {
        let mut failures: u32 = 0;
        loop {
            let started = Instant::now();
            let list_and_watch = async {
                if let Some(freshness) = list {
                    // Boxed, so that the future takes little memory while it only waits for watch events.
                    Box::pin(self.list(freshness)).await?;
                }
                if self.is_absent() { Ok(Ended::KindIsAbsent) } else { self.watch_once().await }
            };
            let ended = tokio::select! {
                ended = list_and_watch => ended,
                () = self.client.restored() => Ok(Ended::Early),
            };
            match ended {
                Ok(Ended::OnTime) => {
                    self.recover();
                    (list, failures) = (None, 0);
                    continue;
                }
                Ok(Ended::KindIsAbsent) => {
                    self.recover();
                    (list, failures) = (Some(Freshness::Current), 0);
                    sleep(ABSENT_CHECKS.jittered(1)).await;
                    continue;
                }
                // Assume that a proxy cut the watch off. If the cause is worse, the next list will fail.
                Ok(Ended::CutOff) => self.client.connections.cut_off_a_watch.store(true, Ordering::Relaxed),
                Ok(Ended::Early) if started.elapsed() > STALLED_AFTER => failures = 0,
                Ok(Ended::Early) if failures < 2 => {}
                Ok(Ended::Early) => self.fail(self.client.no_answer("the watch keeps ending early".to_owned())),
                Err(error) => self.fail(error),
            }
            if self.is_loaded() {
                list = Some(Freshness::Current);
            }
            failures = failures.saturating_add(1);
            sleep(RETRIES.jittered(failures)).await;
        }
    }

    fn fail(&self, error: Error) {
        if self.problem().is_none() {
            warn!(resource = self.query.plural(), %error, "cannot list or watch; retrying");
        }
        self.set_problem(Some(error));
    }

    fn recover(&self) {
        if self.problem().is_some() {
            info!(resource = self.query.plural(), "watching again");
            self.set_problem(None);
        }
    }

    fn watch_seconds(&self) -> u32 {
        let connections = &self.client.connections;
        if self.problem().is_some() {
            TRIAL_SECONDS
        } else if !connections.are_pinged() {
            WATCH_SECONDS
        } else if connections.cut_off_a_watch.load(Ordering::Relaxed) {
            PROXIED_WATCH_SECONDS
        } else {
            PINGED_WATCH_SECONDS
        }
    }

    async fn watch_once(&self) -> Result<Ended> {
        let seconds = self.watch_seconds();
        let params = WatchParams {
            label_selector: self.query.labels.clone(),
            field_selector: self.query.fields.clone(),
            timeout: Some(seconds),
            ..WatchParams::default()
        };
        let (requests, from) = (self.query.requests(""), self.edit(|contents| contents.complete_to()).to_string());
        let request =
            if T::METADATA_ONLY { requests.watch_metadata(&params, &from) } else { requests.watch(&params, &from) };
        let (sent, length) = (Instant::now(), Duration::from_secs(seconds.into()));
        let mut lines = Box::pin(self.client.within(STALLED_AFTER, self.client.stream(request?)).await?.lines());
        let read = async {
            while let Some(line) = lines.next().await {
                match line {
                    Ok(line) => self.merge_event(&line).await?,
                    Err(error) => return Ok(StreamEnd::Broken(self.client.no_answer(error.to_string()))),
                }
            }
            Ok(StreamEnd::Closed)
        };
        let end = self.client.within(length + STALLED_AFTER, read).await;
        Ended::of(end, sent.elapsed(), seconds)
    }

    async fn merge_event(&self, line: &str) -> Result<()> {
        let WatchEvent { r#type, object } = serde_json::from_str(line).map_err(|cause| self.unreadable(&cause))?;
        let metadata = || serde_json::from_str::<Metadata>(object.get()).map_err(|cause| self.unreadable(&cause));
        match r#type {
            WatchEventType::Added | WatchEventType::Modified => {
                let item = self.decode(object.get())?;
                self.edit(|contents| contents.watched(item));
            }
            WatchEventType::Deleted => {
                let gone = metadata()?;
                Box::pin(self.check_crd()).await?;
                self.edit(|contents| contents.watched_deletion(gone.identity()));
            }
            WatchEventType::Bookmark => {
                let version = metadata()?.meta.resource_version;
                self.edit(|contents| contents.advance(version));
            }
            WatchEventType::Error => return Err(Refusal::parse(200, object.get().as_bytes(), None).into()),
        }
        Ok(())
    }
}

/// A store with a background task that keeps it current, and calls a function on every change, until this is dropped.
pub struct Watch<T> {
    store: Arc<Store<T>>,
    _tasks: JoinSet<()>,
    _shared: Option<Shared<Query, Watch<T>>>,
}

impl<T: Cached> Watch<T> {
    pub fn start(client: &Client, query: Query, on_change: impl Fn() + Send + 'static) -> Self {
        let store = Arc::new(Store::new(client, query));
        let mut tasks = call_on_change(&store, on_change);
        let followed = store.clone();
        // The first list comes from the API server's cache, because a consistent list of pods by node or by label makes
        // the server scan etcd. A decision that needs a consistent list asks for one itself.
        let follow = async move { followed.follow_from(Some(Freshness::Recent)).await };
        tasks.spawn(follow.instrument(client.span.clone()));
        Self { store, _tasks: tasks, _shared: None }
    }
}

fn call_on_change<T: Cached>(store: &Store<T>, on_change: impl Fn() + Send + 'static) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    tasks.spawn(store.notices().for_each(move |_| {
        on_change();
        std::future::ready(())
    }));
    tasks
}

impl<T> Deref for Watch<T> {
    type Target = Store<T>;

    fn deref(&self) -> &Store<T> {
        &self.store
    }
}

/// Runs a single watch for each query, however many reconcilers need it.
pub struct SharedWatches<T> {
    client: Client,
    running: SharedByKey<Query, Watch<T>>,
}

impl<T: Cached> SharedWatches<T> {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), running: SharedByKey::default() }
    }

    pub fn is_running(&self, query: &Query) -> bool {
        self.running.contains(query)
    }

    /// Returns a handle to the watch of `query`, and starts that watch if it is not running. The watch stops when its
    /// last handle is dropped. `on_change` is called at once if the watch has already listed its objects or has failed,
    /// because the caller would otherwise wait for a first notice that has been and gone.
    pub fn join(&self, query: &Query, on_change: impl Fn() + Send + 'static) -> Watch<T> {
        let shared = self.running.get_or_create(query, || Watch::start(&self.client, query.clone(), || {}));
        if shared.is_loaded() || shared.problem().is_some() {
            on_change();
        }
        Watch { store: shared.store.clone(), _tasks: call_on_change(&shared.store, on_change), _shared: Some(shared) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_is_resumed_only_after_its_full_time_and_may_break_only_after_a_minute() {
        let no_answer = || Error::NoAnswer { server: "server".into(), cause: "cut off".into() };
        let (closed, broken) = (|| Ok(StreamEnd::Closed), || Ok(StreamEnd::Broken(no_answer())));
        let refused = |code| Err(Refusal { code, ..Refusal::default() }.into());
        for (end, elapsed, seconds, expected) in [
            (closed(), 60, 60, Some(Ended::OnTime)),
            (closed(), 58, 60, Some(Ended::Early)),
            (broken(), 58, 60, None),
            (broken(), 60, 60, Some(Ended::CutOff)),
            (broken(), 65, 60, None),
            (broken(), 55, 55, None),
            (broken(), 30, 30, None),
            (broken(), 1, 1, None),
            // decant itself timed the watch out.
            (Err(no_answer()), 60, 60, None),
            (refused(410), 0, 60, Some(Ended::Early)),
            (refused(500), 60, 60, None),
        ] {
            let ended = Ended::of(end.clone(), Duration::from_secs(elapsed), seconds);
            assert_eq!(ended.ok(), expected, "{end:?} after {elapsed} of {seconds} s");
        }
    }
}
