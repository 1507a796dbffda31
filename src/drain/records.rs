//! Writing a DrainRecord for each released drain, and deleting old ones. None is kept in memory.

use std::{cell::Cell, time::Duration};

use futures::{StreamExt, TryStreamExt};
use kube::api::PostParams;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{Instrument, warn};

use crate::{
    api::{self, DrainRecord, NodeDrain, Time},
    cluster::Cluster,
    model::kinds,
    rules::history::{self, Outcomes},
    runtime::{Client, Custom, Error, Metadata, Result},
    text,
};

/// How long a release waits for its record. After that the write goes on by itself.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const TRIES: u32 = 4;
/// Pruning lists every record, so it is done no more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_mins(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_mins(10);

pub struct Records<'a> {
    cluster: &'a Cluster,
    /// How many there may be by now.
    count: Cell<usize>,
    written: Notify,
}

impl<'a> Records<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, count: Cell::default(), written: Notify::new() }
    }

    /// Its name comes from the drain's UID, so a second try makes no second record.
    pub async fn write(&self, drain: &NodeDrain, outcomes: &Outcomes) {
        if self.cluster.history.max_records == 0 {
            return;
        }
        let name = text::object_name(&drain.spec.node_name, &text::digest(&[drain.id().as_str()]));
        let (client, record) =
            (self.cluster.client.clone(), DrainRecord::new(&name, history::record(drain, outcomes, api::now())));
        let create = async move {
            for tried in 1..=TRIES {
                match create(&client, &record).await {
                    Err(error) if error.is_transient() && tried < TRIES => sleep(LONGEST_WAIT * (1 << tried)).await,
                    Err(error) if !error.is_conflict() => return warn!(%error, "cannot write a DrainRecord"),
                    _ => return,
                }
            }
        };
        let _ = timeout(LONGEST_WAIT, tokio::spawn(create.in_current_span())).await;
        self.count.set(self.count.get() + 1);
        self.written.notify_one();
    }

    /// Prunes for as long as it is polled. It makes no request until a record is due to go.
    pub async fn keep_pruning(&self) {
        let limits = self.cluster.history;
        loop {
            let pruned = self.prune().await;
            if let Err(error) = &pruned {
                warn!(%error, "cannot prune the DrainRecords");
                sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            }
            sleep(SHORTEST_PAUSE).await;
            let age =
                pruned.ok().flatten().and_then(|oldest| (api::now() - oldest).to_std().ok()).unwrap_or(SHORTEST_PAUSE);
            let too_many = async {
                while self.count.get() <= limits.max_records {
                    self.written.notified().await;
                }
            };
            let _ = timeout(limits.max_age.std().saturating_sub(age), too_many).await;
        }
    }

    /// Returns when the oldest that is left was made.
    async fn prune(&self) -> Result<Option<Time>> {
        let (client, query, before) = (&self.cluster.client, kinds::records(), self.count.get());
        let mut records = client.list::<Metadata>(query.clone()).await?;
        records.sort_by_key(|record| (record.meta.created(), record.meta.resource_version));
        let created: Vec<_> = records.iter().map(|record| record.meta.created()).collect();
        let surplus = self.cluster.history.surplus(&created, api::now());
        let delete = async |record: &Metadata| {
            client
                .delete_object(&query, record)
                .await
                .or_else(|error| if error.is_stale() { Ok(()) } else { Err(error) })
        };
        futures::stream::iter(&records[..surplus]).map(Ok::<_, Error>).try_for_each(|record| delete(record)).await?;
        self.count.set(self.count.get() - before + records.len() - surplus);
        Ok(created.get(surplus).copied())
    }
}

async fn create(client: &Client, record: &DrainRecord) -> Result<()> {
    client
        .send(kinds::records().requests("").create(&PostParams::default(), serde_json::to_vec(record)?)?)
        .await
        .map(drop)
}
