//! The ledger of the notifications that have been sent, and the Lease on which it is stored for the next leader.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use decant_api::{Time, Uid, names};
use decant_core::{Backoff, Result};
use decant_runtime::{Lease, Store};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::Notify, time::sleep};
use tracing::warn;

use crate::cluster::Cluster;

/// Only this many subjects are stored with their names, and at most [`MOST_STORED`] are stored at all, because an
/// object's annotations are limited to 256 KiB.
const MOST_NAMED: usize = 200;
const MOST_STORED: usize = 5500;
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_mins(5));

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The subjects that people have been told of and that have not cleared yet, by the digest of each subject.
    pub open: BTreeMap<String, Told>,
    /// By the UID of each rollout, the occasion and the time of its last completion that people have been told of.
    pub completed: BTreeMap<Uid, (String, Time)>,
}

/// The digests of the occasions that people have been told of, and the subject in words if that has been kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Told(pub Vec<String>, pub String);

impl Ledger {
    fn to_annotation(&self) -> String {
        let entries = self.open.iter().take(MOST_STORED).enumerate().map(|(place, (key, Told(occasions, subject)))| {
            (key.clone(), Told(occasions.clone(), if place < MOST_NAMED { subject.clone() } else { String::new() }))
        });
        json!(Self { open: entries.collect(), completed: self.completed.clone() }).to_string()
    }
}

pub struct LedgerLease {
    leases: Store<Lease>,
    unwritten: RefCell<Option<String>>,
    changed: Notify,
}

impl LedgerLease {
    pub fn new(cluster: &Cluster) -> Self {
        let leases = Store::new(&cluster.client, Lease::query().within(&cluster.namespace));
        Self { leases, unwritten: RefCell::default(), changed: Notify::new() }
    }

    /// Reads the ledger, however many tries that takes. Without the right to read it, or if it cannot be parsed, the
    /// ledger counts as empty, because a repeated message is better than none.
    pub async fn read(&self) -> Ledger {
        let mut failures = 0;
        loop {
            match self.leases.refresh(names::NOTIFICATIONS_LEASE).await {
                Ok(lease) => {
                    let parse = |lease: &Lease| serde_json::from_str(lease.meta.annotations.get(names::NOTIFIED)?).ok();
                    return lease.as_deref().and_then(parse).unwrap_or_default();
                }
                Err(error) => {
                    warn!(%error, "cannot read which notifications have been sent");
                    if error.is_missing_right() {
                        return Ledger::default();
                    }
                }
            }
            failures += 1;
            sleep(RETRIES.pause(failures)).await;
        }
    }

    /// Has [`Self::keep_writing`] store the ledger.
    pub fn write(&self, ledger: &Ledger) {
        self.unwritten.replace(Some(ledger.to_annotation()));
        self.changed.notify_one();
    }

    /// Stores each new ledger, for as long as the future is polled.
    pub async fn keep_writing(&self) {
        let mut failures = 0;
        loop {
            self.changed.notified().await;
            let Some(annotation) = self.unwritten.take() else { continue };
            match self.store(&annotation).await {
                Ok(()) => failures = 0,
                Err(error) => {
                    warn!(%error, "cannot note which notifications have been sent, so a new leader would repeat them");
                    failures += 1;
                    sleep(RETRIES.pause(failures)).await;
                    self.unwritten.borrow_mut().get_or_insert(annotation);
                    self.changed.notify_one();
                }
            }
        }
    }

    async fn store(&self, annotation: &str) -> Result<()> {
        let (name, annotations) = (names::NOTIFICATIONS_LEASE, json!({names::NOTIFIED: annotation}));
        match self.leases.get(name) {
            Some(lease) => self.leases.patch(&lease, json!({"metadata": {"annotations": annotations}})).await,
            None => self.leases.create(name, &json!({"metadata": {"name": name, "annotations": annotations}})).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use decant_core::text;

    use super::*;

    #[test]
    fn the_ledger_of_a_whole_fleet_fits_in_an_annotation() {
        let entry = |n: usize| {
            (text::digest(&[&n.to_string()]), Told(vec![text::digest(&[])], format!("Node {}", "n".repeat(253))))
        };
        let annotation = Ledger { open: (0..20_000).map(entry).collect(), ..Ledger::default() }.to_annotation();
        assert!(annotation.len() < 240 << 10, "{}", annotation.len());
        assert_eq!(serde_json::from_str::<Ledger>(&annotation).unwrap().open.len(), MOST_STORED);
    }
}
