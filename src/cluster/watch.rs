//! Keeping a store current: list, watch, and list again when the watch cannot resume.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures::{AsyncBufReadExt, StreamExt};
use kube::api::WatchParams;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::warn;

use super::{Cached, Cluster, Error, Query, Refusal, Result, Store, objects::Metadata, store::Freshness};

/// The server ends each watch after this long. One that outlasts it by `OVERRUN` has stalled, and is replaced.
const WATCH_SECONDS: u32 = 30;
const OVERRUN: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Line<'a> {
    r#type: LineType,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum LineType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl<T: Cached> Store<T> {
    /// Keeps the store current for as long as it is polled.
    pub async fn follow(&self) {
        self.follow_from(Freshness::Current).await;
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

    async fn follow_from(&self, mut freshness: Freshness) {
        let mut must_list = !self.is_loaded();
        let mut pause = FIRST_PAUSE;
        loop {
            if must_list {
                match self.list(freshness).await {
                    Ok(()) => (must_list, freshness) = (false, Freshness::Current),
                    Err(error) => self.fail(error),
                }
            }
            if !must_list {
                let started = Instant::now();
                match self.watch_once().await {
                    Ok(()) => {}
                    Err(error @ Error::CrdDeleted(_)) => {
                        must_list = true;
                        self.fail(error);
                    }
                    Err(error) => {
                        // Through an outage the watch can resume; after any other refusal only a list is safe.
                        must_list = !matches!(error, Error::NoAnswer { .. }) && error.code() != Some(429);
                        if error.code() != Some(410) && pause == FIRST_PAUSE {
                            warn!(resource = %self.query.plural, %error, "watch failed; retrying");
                        }
                    }
                }
                if started.elapsed() > pause.max(Duration::from_secs(1)) {
                    pause = FIRST_PAUSE;
                    continue;
                }
            }
            sleep(pause.mul_f64(0.75 + fastrand::f64() / 2.)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn fail(&self, error: Error) {
        if self.problem().is_none() {
            warn!(resource = %self.query.plural, %error, "cannot list; retrying");
        }
        self.set_problem(Some(error));
    }

    async fn watch_once(&self) -> Result<()> {
        let params = WatchParams {
            label_selector: self.query.labels.clone(),
            field_selector: self.query.fields.clone(),
            timeout: Some(WATCH_SECONDS),
            ..WatchParams::default()
        };
        let (requests, from) = (self.query.requests(""), self.edit(|mirror| mirror.complete_to()).to_string());
        let request =
            if T::METADATA_ONLY { requests.watch_metadata(&params, &from) } else { requests.watch(&params, &from) };
        let mut lines = Box::pin(self.cluster.stream(request?).await?.lines());
        let read = async {
            while let Some(line) = lines.next().await {
                self.take_line(&line.map_err(|error| self.cluster.no_answer(error.to_string()))?).await?;
            }
            Ok(())
        };
        timeout(Duration::from_secs(WATCH_SECONDS.into()) + OVERRUN, read).await.unwrap_or(Ok(()))
    }

    async fn take_line(&self, line: &str) -> Result<()> {
        let Line { r#type, object } = serde_json::from_str(line).map_err(|cause| self.unreadable(&cause))?;
        let metadata = || serde_json::from_str::<Metadata>(object.get()).map_err(|cause| self.unreadable(&cause));
        match r#type {
            LineType::Added | LineType::Modified => {
                let item = self.decode(object.get())?;
                self.edit(|mirror| mirror.watched(item));
            }
            LineType::Deleted => {
                let gone = metadata()?;
                self.check_crd().await?;
                self.edit(|mirror| mirror.watched_deletion(gone.identity()));
            }
            LineType::Bookmark => {
                let version = metadata()?.meta.resource_version;
                self.edit(|mirror| mirror.advance(version));
            }
            LineType::Error => return Err(Refusal::parse(200, object.get().as_bytes(), None).into()),
        }
        Ok(())
    }
}

/// A store that stays current, and calls back on every change, until this is dropped.
pub struct Watch<T> {
    store: Arc<Store<T>>,
    _tasks: JoinSet<()>,
    _shared: Option<Arc<Watch<T>>>,
}

impl<T: Cached> Watch<T> {
    pub fn start(cluster: &Cluster, query: Query, on_change: impl Fn() + Send + 'static) -> Self {
        let store = Arc::new(Store::new(cluster, query));
        let mut tasks = call_on_change(&store, on_change);
        let followed = store.clone();
        // A current list of pods by node or label makes the server scan etcd. Decisions that need one ask for it.
        tasks.spawn(async move { followed.follow_from(Freshness::Recent).await });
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

/// One watch for each query, however many drains want it.
pub struct SharedWatches<T> {
    cluster: Cluster,
    running: Mutex<HashMap<Query, Weak<Watch<T>>>>,
}

impl<T: Cached> SharedWatches<T> {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), running: Mutex::default() }
    }

    pub fn join(&self, query: Query, on_change: impl Fn() + Send + 'static) -> Watch<T> {
        let mut running = self.running.lock();
        running.retain(|_, watch| watch.strong_count() > 0);
        let shared = running.get(&query).and_then(Weak::upgrade);
        let shared = shared.unwrap_or_else(|| Arc::new(Watch::start(&self.cluster, query.clone(), || {})));
        running.insert(query, Arc::downgrade(&shared));
        Watch { store: shared.store.clone(), _tasks: call_on_change(&shared.store, on_change), _shared: Some(shared) }
    }
}
