//! Writes, amends and prunes the DrainRecords, which are the history of drains. The records are not cached in memory.
//!
//! No work depends on a record, so a write that is slow or fails delays its caller by a second at most, and is logged.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use decant_api::{Conclusion, DrainRecord, DrainRecordSpec, RecordedOutage, RequesterKind, Time, names};
use decant_core::{Backoff, Error, Metadata, Result, Version};
use decant_rules::{
    history::{self, HistoryLimits, RecordName},
    model::kinds,
};
use decant_runtime::{Client, clock};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{Instrument, warn};

use super::record_finder::RecordFinder;

/// How long a caller waits for a record to be written. After that, the write continues in the
/// background.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const TRIES: u32 = 4;
const RETRIES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(8));
/// The shortest time between two rounds of pruning, each of which lists every record.
const SHORTEST_PAUSE: Duration = Duration::from_mins(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_mins(10);
/// Only this many of the oldest records are kept in memory during a list, so that a long history takes little memory.
const MOST_DELETIONS_PER_LIST: usize = 500;
const MOST_AWAITING_CONCLUSION: usize = 200;

/// Whether a request has led to a drain, as far as its requester knows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WasDrained {
    Yes,
    Unknown,
    /// The request has no record yet, so no list is spent on looking for one.
    No,
}

pub struct Records {
    client: Client,
    limits: HistoryLimits,
    /// An upper estimate of how many records exist: those left by the last pruning, plus those written since.
    count: AtomicUsize,
    written: Notify,
    /// The request IDs and the names of the latest records of rollouts, whose conclusions come after the release.
    /// Without the name, finding a record makes the API server read them all.
    awaiting_conclusion: Mutex<VecDeque<(String, RecordName)>>,
    finder: Arc<RecordFinder>,
}

/// Something that became known only after a drain had been released.
#[derive(Clone)]
pub enum Amendment {
    Conclusion(Conclusion),
    Outage(RecordedOutage),
}

impl Records {
    pub fn new(client: &Client, limits: HistoryLimits) -> Self {
        Self {
            client: client.clone(),
            limits,
            count: AtomicUsize::default(),
            written: Notify::new(),
            awaiting_conclusion: Mutex::default(),
            finder: Arc::default(),
        }
    }

    pub fn are_kept(&self) -> bool {
        self.limits.max_records > 0
    }

    /// Creates the record, unless it exists.
    pub async fn create(&self, name: RecordName, record: DrainRecordSpec) {
        if record.made_for.as_ref().is_some_and(|object| object.kind == RequesterKind::NodeRollout) {
            let mut awaiting = self.awaiting_conclusion.lock();
            awaiting.truncate(MOST_AWAITING_CONCLUSION - 1);
            record.request_id.iter().for_each(|id| awaiting.push_front((id.clone(), name.clone())));
        }
        let client = self.client.clone();
        let write = move || create(client.clone(), name.clone(), record.clone());
        self.write(write).await;
        self.note_one_more();
    }

    /// Adds `amendment` to a record that exists, or that is about to be written.
    pub async fn amend(&self, name: RecordName, amendment: Amendment) {
        let client = self.client.clone();
        let write = move || {
            let (client, name, amendment) = (client.clone(), name.clone(), amendment.clone());
            async move { amend(&client, read(&client, name.as_str()).await?, &amendment).await }
        };
        self.write(write).await;
    }

    /// Adds `conclusion` to the latest record of the same node and request as `blank`. If the request has no record,
    /// `blank` becomes its record.
    pub async fn conclude(&self, blank: DrainRecordSpec, drained: WasDrained, conclusion: Conclusion) {
        let is_its = |(id, _): &&(String, RecordName)| Some(id) == blank.request_id.as_ref();
        let known = self.awaiting_conclusion.lock().iter().find(is_its).map(|(_, name)| name.clone());
        if let Some(name) = known {
            return self.amend(name, Amendment::Conclusion(conclusion)).await;
        }
        let (client, finder) = (self.client.clone(), self.finder.clone());
        self.write(move || conclude(client.clone(), finder.clone(), blank.clone(), drained, conclusion.clone())).await;
        if drained != WasDrained::Yes {
            self.note_one_more();
        }
    }

    /// Reads a record. Fails if the record does not exist.
    pub async fn read(&self, name: &RecordName) -> Result<DrainRecordSpec> {
        Ok(read(&self.client, name.as_str()).await?.spec)
    }

    async fn write<F: Future<Output = Result<()>> + Send>(&self, write: impl Fn() -> F + Send + 'static) {
        if !self.are_kept() {
            return;
        }
        let keep_trying = async move {
            for tried in 1..=TRIES {
                match write().await {
                    Err(error) if (error.is_transient() || error.is_stale()) && tried < TRIES => {
                        sleep(RETRIES.pause(tried)).await;
                    }
                    Err(error) => return warn!(%error, "cannot write a DrainRecord"),
                    Ok(()) => return,
                }
            }
        };
        // The timeout ends only the wait. The spawned task keeps running, and logs its own failure.
        let _ = timeout(LONGEST_WAIT, tokio::spawn(keep_trying.in_current_span())).await;
    }

    fn note_one_more(&self) {
        self.count.fetch_add(self.are_kept().into(), Ordering::Relaxed);
        self.written.notify_one();
    }

    /// Prunes the records for as long as the future is polled. After a successful round, it lists the records again
    /// only when there may be too many, or when one may have become too old.
    pub async fn keep_pruning(&self) {
        let limits = self.limits;
        loop {
            let pruned = self.prune().await;
            if let Err(error) = &pruned {
                warn!(%error, "cannot prune the DrainRecords");
                sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            }
            sleep(SHORTEST_PAUSE).await;
            let age = pruned
                .ok()
                .flatten()
                .and_then(|oldest| (clock::now() - oldest).to_std().ok())
                .unwrap_or(SHORTEST_PAUSE);
            let too_many = async {
                while self.count.load(Ordering::Relaxed) <= limits.max_records {
                    self.written.notified().await;
                }
            };
            // The next round starts when there are too many records or the oldest expires, and it does not matter
            // which.
            let _ = timeout(limits.max_age.std().saturating_sub(age), too_many).await;
        }
    }

    /// Deletes the records that are beyond the limits, and returns the creation time of the oldest remaining record.
    async fn prune(&self) -> Result<Option<Time>> {
        let (client, query) = (&self.client, kinds::records());
        loop {
            let before = self.count.load(Ordering::Relaxed);
            let Listed { created, oldest } = list(client).await?;
            let surplus = self.limits.surplus(&created, clock::now());
            let mut deleted = 0;
            for record in oldest.into_values().take(surplus) {
                match client.delete_object(&query, &record).await {
                    Ok(()) => deleted += 1,
                    Err(error) if error.is_stale() => {}
                    Err(error) => return Err(error),
                }
            }
            if surplus <= MOST_DELETIONS_PER_LIST || deleted == 0 {
                let gone = surplus.min(MOST_DELETIONS_PER_LIST);
                // The records that were written during this round are added to those that the pruning has left.
                self.count.store(self.count.load(Ordering::Relaxed) - before + created.len() - gone, Ordering::Relaxed);
                return Ok(created.get(gone).copied());
            }
        }
    }
}

#[derive(Default)]
struct Listed {
    /// The creation time of each record, oldest first.
    created: Vec<Time>,
    /// The oldest records, which are the first to be deleted. The key is the creation time, and the resourceVersion
    /// orders the records that were created in the same second.
    oldest: BTreeMap<(Time, Version), Metadata>,
}

async fn list(client: &Client) -> Result<Listed> {
    let mut listed = Listed::default();
    let take = |record: Metadata| {
        // A record that is already deleted and waits for someone's finalizer is skipped. Otherwise every round would
        // delete it again, instead of deleting other records.
        if record.meta.is_deleting() {
            return;
        }
        listed.created.push(record.meta.created());
        listed.oldest.insert((record.meta.created(), record.meta.resource_version), record);
        if listed.oldest.len() > MOST_DELETIONS_PER_LIST {
            listed.oldest.pop_last();
        }
    };
    client.for_each_metadata(&kinds::records(), take).await?;
    listed.created.sort_unstable();
    Ok(listed)
}

async fn create(client: Client, name: RecordName, spec: DrainRecordSpec) -> Result<()> {
    let mut record = DrainRecord::new(name.as_str(), spec);
    let label = record.spec.request_id.clone().map(|id| (names::REQUEST_ID.to_owned(), id));
    record.labels_mut().extend(label);
    let request = kinds::records().requests("").create(&PostParams::default(), serde_json::to_vec(&record)?)?;
    match client.send(request).await {
        // A conflict means that the record already exists.
        Err(error) if !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}

async fn read(client: &Client, name: &str) -> Result<DrainRecord> {
    let answer = client.send(kinds::records().requests("").get(name, &kube::api::GetParams::default())?).await?;
    serde_json::from_slice(&answer).map_err(|cause| Error::undecodable("a DrainRecord", &cause))
}

async fn amend(client: &Client, mut record: DrainRecord, amendment: &Amendment) -> Result<()> {
    let before = record.spec.clone();
    match amendment {
        Amendment::Conclusion(conclusion) => _ = history::add_conclusion(&mut record.spec.conclusions, conclusion),
        Amendment::Outage(outage) => history::note_outages(&mut record.spec.outages, [outage.clone()]),
    }
    if record.spec == before {
        return Ok(());
    }
    let spec = json!({"conclusions": record.spec.conclusions, "outages": record.spec.outages});
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": record.resource_version()}, "spec": spec}));
    client
        .send(kinds::records().requests("").patch(&record.name_any(), &PatchParams::default(), &patch)?)
        .await
        .map(drop)
}

async fn conclude(
    client: Client,
    finder: Arc<RecordFinder>,
    blank: DrainRecordSpec,
    drained: WasDrained,
    conclusion: Conclusion,
) -> Result<()> {
    let request_id = blank.request_id.clone().unwrap_or_default();
    if drained != WasDrained::No
        && let Some(latest) = finder.latest(&client, &request_id).await?
    {
        let latest = read(&client, &latest).await?;
        if latest.spec.node_name == blank.node_name {
            return amend(&client, latest, &Amendment::Conclusion(conclusion)).await;
        }
    }
    if drained == WasDrained::Yes {
        // The drain's record has been pruned, or has no request ID. A new record would say that there was no drain.
        return Ok(());
    }
    let name = RecordName::new(&blank.node_name, &format!("{request_id} not drained"));
    create(client, name, DrainRecordSpec { conclusions: vec![conclusion], ..blank }).await
}
