//! The [`Store`], a local copy of the objects of one query, and the reads that fill it.
//!
//! A store is like an informer's cache, but it also takes in the answers to decant's own reads and writes. A reconcile
//! therefore never sees the state from before its last write. `watch.rs` keeps a store up to date, `writes.rs` writes
//! through it, and `contents/` merges the results.
//!
//! A store is *loaded* once it has been listed, and *current* while its watch is known to work. A *fresh* read is one
//! that the API server answers with the latest state, as opposed to a read from a store or from the server's cache.

pub(crate) mod contents;
pub(crate) mod group;
pub(crate) mod watch;
pub(crate) mod writes;

use std::{collections::BTreeSet, sync::Arc};

use decant_core::{Cached, Crd, Error, Identity, IndexKey, Query, Result, Undecodable, object_path};
use futures::{Stream, StreamExt, channel::mpsc};
use kube::api::{GetParams, ListParams, VersionMatch};
use parking_lot::Mutex;
use serde_json::{Value, value::RawValue};

use crate::{
    client::{Client, pages::ListForm},
    shared::read::SharedRead,
    store::contents::{Contents, Item, Notice},
};

/// A local copy of the objects that one [`Query`] selects.
pub struct Store<T> {
    pub(crate) client: Client,
    pub(crate) query: Query,
    /// Whether the kind may be missing from the cluster. A missing kind then counts as having no objects.
    pub(crate) is_optional: bool,
    state: Mutex<StoreState<T>>,
}

struct StoreState<T> {
    contents: Contents<T>,
    loaded: bool,
    /// Whether the last list found that this optional kind is not installed.
    is_absent: bool,
    problem: Option<Error>,
    listeners: Vec<mpsc::UnboundedSender<Notice<T>>>,
}

/// How recent the answer to a list has to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// The API server must answer with the latest state.
    Current,
    /// The API server may answer from its own cache, which is cheap but may be behind.
    Recent,
}

impl<T: Cached> Store<T> {
    /// An empty store. [`Store::follow`] or [`Store::relist`] fills it.
    pub fn new(client: &Client, query: Query) -> Self {
        let state = StoreState {
            contents: Contents::default(),
            loaded: false,
            is_absent: false,
            problem: None,
            listeners: Vec::new(),
        };
        Self { client: client.clone(), query, is_optional: false, state: Mutex::new(state) }
    }

    /// Makes this a store of a kind that need not be installed. A missing kind then counts as having no objects.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Treats a store that could not be listed as loaded and empty, for a caller that can do without its objects.
    pub fn assume_empty(&self) {
        self.mark_loaded();
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    /// Whether the store is optional and its kind is not installed in the cluster.
    pub fn is_absent(&self) -> bool {
        self.state.lock().is_absent
    }

    /// Returns the stored object of this name, for a cluster-scoped kind or a store of one namespace. A store of
    /// several namespaces needs [`Store::get_in`].
    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.get_in("", name)
    }

    pub fn get_in(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.state.lock().contents.objects.get(&object_path(self.scope(namespace), name)).cloned()
    }

    /// Returns the store's version of `object`, or `None` if the object is gone or another object now has its name.
    pub fn latest(&self, object: &T) -> Option<Arc<T>> {
        let Identity { namespace, name, uid, .. } = object.identity();
        self.get_in(namespace, name).filter(|latest| latest.identity().uid == uid)
    }

    /// Returns all objects, ordered by namespace and name. The store must be loaded.
    pub fn all(&self) -> Vec<Arc<T>> {
        debug_assert!(self.is_loaded(), "{} are read before they are loaded", self.query.plural());
        self.state.lock().contents.objects.values().cloned().collect()
    }

    pub fn all_if_loaded(&self) -> Option<Vec<Arc<T>>> {
        self.is_loaded().then(|| self.all())
    }

    /// Returns the objects that have this index key. The store must be loaded.
    pub fn find(&self, key: IndexKey) -> Vec<Arc<T>> {
        debug_assert!(self.is_loaded(), "{} are read before they are loaded", self.query.plural());
        self.state.lock().contents.find(key)
    }

    /// Returns the objects that could not be parsed. [`Store::all`] and [`Store::find`] leave these out.
    pub fn undecodable(&self) -> Vec<Arc<Undecodable>> {
        self.state.lock().contents.undecodable.values().cloned().collect()
    }

    /// Whether the store has been listed. Until then, an empty store does not mean that there are no objects.
    pub fn is_loaded(&self) -> bool {
        self.state.lock().loaded
    }

    /// Returns the error from the store's last failed list or watch. The error is cleared once a watch has been seen to
    /// work again.
    pub fn problem(&self) -> Option<Error> {
        self.state.lock().problem.clone()
    }

    /// Fails while the store's list or watch is failing, because the store may then be out of date.
    pub fn check_current(&self) -> Result<()> {
        self.problem().map_or(Ok(()), |cause| {
            Err(Error::NotCurrent { resource: self.query.plural().to_owned(), cause: cause.into() })
        })
    }

    /// Returns a stream of the store's changes from now on.
    pub fn notices(&self) -> impl Stream<Item = Notice<T>> + Unpin + use<T> {
        let (sender, receiver) = mpsc::unbounded();
        self.state.lock().listeners.push(sender);
        receiver
    }

    /// Calls `on_change` with the versions before and after each change, for as long as it is polled. `on_reset` is
    /// called at the start, and whenever anything may have changed.
    pub async fn subscribe(&self, on_reset: impl Fn(), on_change: impl Fn(Option<&T>, Option<&T>)) {
        let mut notices = self.notices();
        on_reset();
        while let Some(notice) = notices.next().await {
            match notice {
                Notice::Changed { old, new } => on_change(old.as_deref(), new.as_deref()),
                Notice::Reset => on_reset(),
            }
        }
    }

    /// Waits until `holds` returns true. The function is called again after each change to the store.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        let mut notices = self.notices();
        while !holds() {
            notices.next().await;
        }
    }

    /// Lists the objects from the API server, updates the store, and returns all of its objects.
    pub async fn relist(&self) -> Result<Vec<Arc<T>>> {
        self.list(Freshness::Current).await?;
        Ok(self.all())
    }

    /// Reads one object from the API server and updates the store. Returns `None` if the object does not exist.
    pub async fn refresh(&self, name: &str) -> Result<Option<Arc<T>>> {
        self.refresh_in("", name).await
    }

    pub async fn refresh_in(&self, namespace: &str, name: &str) -> Result<Option<Arc<T>>> {
        let key = object_path(self.scope(namespace), name);
        let held = self.edit(|contents| contents.identity(&key).map(|held| held.uid.to_owned()));
        let read = self.edit(Contents::begin_read);
        match self.client.fetch_if_present::<Box<RawValue>>(get::<T>(&self.query, namespace, name)?).await? {
            // An object that is read by name may have lost the labels that the store selects by.
            Some(json) if self.query.labels.is_some() => self.merge_answer(json.get())?,
            Some(json) => {
                let item = self.decode(json.get())?;
                self.edit(|contents| contents.read(&read, item));
            }
            None => self.edit(|contents| held.map_or((), |uid| contents.mark_deleted(key.clone(), &uid))),
        }
        match self.edit(|contents| contents.undecodable.get(&key).cloned()) {
            Some(object) => Err(Error::undecodable(format!("{} {name}", self.query.plural()), &object.cause)),
            None => Ok(self.get_in(namespace, name)),
        }
    }

    pub(crate) async fn list(&self, freshness: Freshness) -> Result<()> {
        let mut listed = self.list_pages(freshness).await;
        // The API server's cache does not split a list into pages, so a list that is too large has to be read fresh.
        if freshness == Freshness::Recent && matches!(listed, Err(Error::TooLarge(_))) {
            listed = self.list_pages(Freshness::Current).await;
        }
        let lacks_the_kind = self.is_optional && listed.as_ref().is_err_and(Error::is_unknown_kind);
        // A load balancer can answer 404 too, so objects are dropped only once their CRD is known to be gone.
        let has_objects = !self.state.lock().contents.objects.is_empty();
        if lacks_the_kind && (!has_objects || self.client.crd(&self.query).await?.is_going()) {
            self.edit(Contents::clear);
            self.state.lock().is_absent = true;
        } else {
            listed?;
            self.state.lock().is_absent = false;
        }
        self.mark_loaded();
        Ok(())
    }

    fn mark_loaded(&self) {
        let was_loaded = std::mem::replace(&mut self.state.lock().loaded, true);
        if !was_loaded {
            self.edit(|contents| contents.notices.push(Notice::Reset));
        }
    }

    async fn list_pages(&self, freshness: Freshness) -> Result<()> {
        let read = (freshness == Freshness::Current).then(|| self.edit(Contents::begin_read));
        let params = match freshness {
            Freshness::Current => self.query.list_params().limit(T::PAGE_SIZE),
            Freshness::Recent => self.query.list_params().at("0").matching(VersionMatch::NotOlderThan),
        };
        let mut present = BTreeSet::new();
        let take = |json: &str| {
            let item = self.decode(json)?;
            let key = object_path(item.identity().namespace, item.identity().name);
            present.insert(self.edit(|contents| {
                match &read {
                    Some(read) => contents.read(read, item),
                    None => contents.merge(item),
                }
                // Reuse the store's own key, so that a long list does not keep two copies of each name in memory.
                contents.objects.get_key_value(&key).map_or(key, |(held, _)| held.clone())
            }));
            Ok::<_, Error>(())
        };
        let form = if T::METADATA_ONLY { ListForm::Metadata } else { ListForm::Whole };
        let version = self.client.read_pages(&self.query, form, params, take).await?;
        // Objects may be missing from the list because their CRD is being deleted. If the list has every object that a
        // healthy store already has, nothing can be mistaken for a deletion, and the check is skipped.
        let lacks = |key: &Arc<str>| !present.contains(key);
        let may_lack = self.edit(|contents| contents.objects.keys().chain(contents.undecodable.keys()).any(lacks));
        if may_lack || !self.is_loaded() || self.problem().is_some() {
            self.check_crd().await?;
        }
        self.edit(|contents| match &read {
            Some(read) => contents.read_all(read, &present, version),
            None => contents.listed(&present, version),
        });
        Ok(())
    }

    /// Fails if the kind's CRD is being deleted and the store must keep its objects in that case (see
    /// `Cached::OUTLIVES_ITS_CRD`). Only the controller makes this check. Commands do not.
    pub(crate) async fn check_crd(&self) -> Result<()> {
        if T::OUTLIVES_ITS_CRD && self.client.writes_as_leader() && self.client.crd(&self.query).await?.is_going() {
            return Err(Error::CrdDeleted(self.query.crd_name()));
        }
        Ok(())
    }

    pub(crate) fn set_problem(&self, problem: Option<Error>) {
        let has_problem = problem.is_some();
        let had_problem = std::mem::replace(&mut self.state.lock().problem, problem).is_some();
        if has_problem != had_problem {
            self.edit(|contents| contents.notices.push(Notice::Reset));
        }
    }

    /// Stores an object that the API server returned, unless the store already has a newer version.
    pub(crate) fn merge_answer(&self, json: &str) -> Result<()> {
        let item = self.decode(json)?;
        self.edit(|contents| contents.merge(item));
        Ok(())
    }

    pub(crate) fn decode(&self, json: &str) -> Result<Item<T>> {
        let cause = match serde_json::from_str(json) {
            Ok(object) => return Ok(Item::Object(object)),
            Err(cause) if T::SETS_ASIDE_UNDECODABLE => cause,
            Err(cause) => return Err(self.unreadable(&cause)),
        };
        let object: Value = serde_json::from_str(json).map_err(|cause| self.unreadable(&cause))?;
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let position = format!(" at line {} column {}", cause.line(), cause.column());
        Ok(Item::Undecodable(Box::new(Undecodable {
            namespace: text("/metadata/namespace").unwrap_or_default().to_owned(),
            name: text("/metadata/name").unwrap_or_default().to_owned(),
            uid: text("/metadata/uid").unwrap_or_default().into(),
            version: text("/metadata/resourceVersion").unwrap_or_default().into(),
            cause: decant_core::text::shorten(
                &decant_core::text::one_line(&cause.to_string().replace(&position, "")),
                300,
            ),
            object,
        })))
    }

    pub(crate) fn unreadable(&self, cause: &serde_json::Error) -> Error {
        Error::undecodable(self.query.plural(), cause)
    }

    /// Runs `change` on the contents, and then notifies the subscribers of what changed.
    pub(crate) fn edit<R>(&self, change: impl FnOnce(&mut Contents<T>) -> R) -> R {
        let state = &mut *self.state.lock();
        let result = change(&mut state.contents);
        if std::mem::take(&mut state.contents.went_back) {
            self.client.announce_restore();
        }
        for notice in state.contents.notices.drain(..) {
            if state.loaded || matches!(notice, Notice::Reset) {
                state.listeners.retain(|listener| listener.unbounded_send(notice.clone()).is_ok());
            }
        }
        result
    }

    fn scope<'a>(&'a self, namespace: &'a str) -> &'a str {
        self.query.namespace.as_deref().unwrap_or(namespace)
    }
}

fn get<T: Cached>(query: &Query, namespace: &str, name: &str) -> Result<http::Request<Vec<u8>>> {
    let (requests, params) = (query.requests(namespace), GetParams::default());
    Ok(if T::METADATA_ONLY { requests.get_metadata(name, &params) } else { requests.get(name, &params) }?)
}

/// Reads that go to the API server and update no store.
impl Client {
    /// Reads one object. Returns `None` if the object does not exist.
    pub async fn get<T: Cached>(&self, query: &Query, name: &str) -> Result<Option<T>> {
        self.fetch_if_present(get::<T>(query, "", name)?).await
    }

    pub async fn list<T: Cached>(&self, query: Query) -> Result<Vec<Arc<T>>> {
        Store::new(self, query).relist().await
    }

    /// Checks that `query` can be listed, by asking for the metadata of at most one object.
    pub async fn probe(&self, query: &Query) -> Result<()> {
        let params = ListParams { field_selector: query.fields.clone(), ..ListParams::default() }.limit(1);
        self.send(query.requests("").list_metadata(&params)?).await.map(drop)
    }

    /// Reads the CRD of a custom kind. Concurrent callers share one request, because a large schema is costly for the
    /// API server to decode.
    pub async fn crd(&self, kind: &Query) -> Result<Crd> {
        let name = kind.crd_name();
        let read = async { Ok(Crd(self.get(&Crd::query(), &name).await?.map(Arc::new))) };
        self.crd_reads.get_or_create(&name, SharedRead::default).get(read).await
    }
}
