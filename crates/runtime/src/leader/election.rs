//! Leader election on a Lease. Only elapsed time on this host is trusted, never another replica's clock.

use std::time::{Duration, Instant};

use decant_core::{Error, Result};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::{leader_check::LeaderCheck, lease::Lease};
use crate::{
    client::Client,
    clock,
    store::{Freshness, Store},
};

pub struct Election {
    lease: Store<Lease>,
    name: String,
    identity: String,
    /// Why the last try for a free Lease failed.
    obstacle: Mutex<Option<Error>>,
    duration: Duration,
    leader_check: LeaderCheck,
}

impl Election {
    pub fn new(client: &Client, namespace: &str, name: &str, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "decant".to_owned());
        Self {
            lease: Store::new(client, Lease::query().within(namespace).named(name)),
            name: name.to_owned(),
            obstacle: Mutex::default(),
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            duration,
            leader_check: LeaderCheck::default(),
        }
    }

    /// Open while this replica leads.
    pub fn leader_check(&self) -> &LeaderCheck {
        &self.leader_check
    }

    /// One try for the Lease, so that a missing namespace or right shows at start-up.
    pub async fn try_acquire(&self) -> Result<()> {
        if self.lease.relist().await?.first().is_some_and(|lease| lease.holder().is_some()) {
            return Ok(());
        }
        self.claim().await.or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
    }

    /// Fails while a replica that stands by cannot see the Lease or take it.
    pub fn check_current(&self) -> Result<()> {
        self.lease.check_current().and(self.obstacle.lock().clone().map_or(Ok(()), Err))
    }

    /// Returns when this replica leads.
    pub async fn acquire(&self) {
        tokio::select! {
            () = self.lease.follow_from(Some(Freshness::Current)) => {}
            () = self.wait_until_free() => {}
        }
        *self.obstacle.lock() = None;
        info!(identity = self.identity, lease = self.name, "leading");
    }

    async fn wait_until_free(&self) {
        let mut notices = self.lease.notices();
        let (mut seen, mut free_at, mut has_said) = (None, Instant::now(), false);
        loop {
            // If the Lease is deleted, its holder may not know yet, so the last deadline stands.
            if let Some(lease) = self.lease.get(&self.name).filter(|lease| seen != Some(lease.meta.resource_version)) {
                *self.obstacle.lock() = None;
                let other = lease.holder().filter(|holder| *holder != self.identity);
                if let Some(leader) = other.filter(|_| !has_said) {
                    has_said = true;
                    info!(leader, "standing by");
                }
                // A Lease that is restored from a backup may name nobody while another replica still leads.
                let is_restored = seen.replace(lease.meta.resource_version) > Some(lease.meta.resource_version);
                // Just short of the duration, so that the takeover falls within it. The leader stops well before.
                let wait = if other.is_some() || is_restored { lease.duration().mul_f64(0.95) } else { Duration::ZERO };
                free_at = Instant::now() + wait;
            }
            tokio::select! {
                biased;
                _ = notices.next() => {}
                () = sleep_until(free_at.into()) => match self.claim().await {
                    Ok(()) => return,
                    Err(error) if error.is_conflict() => free_at = Instant::now() + self.period() / 4,
                    Err(error) => {
                        warn!(%error, "cannot take the leader's Lease; retrying");
                        *self.obstacle.lock() = Some(error);
                        free_at = Instant::now() + self.period();
                    }
                },
            }
        }
    }

    /// Renews the Lease, and returns when that has failed for too long or another replica has it.
    pub async fn keep_renewing(&self) {
        let renew = async {
            let mut pause = self.period();
            loop {
                sleep(pause).await;
                pause = match self.claim().await {
                    Ok(()) => self.period(),
                    Err(_) if self.is_taken() => return,
                    Err(error) => {
                        warn!(%error, "cannot renew the leader's Lease; retrying");
                        self.period() / 5
                    }
                };
            }
        };
        let expire = async {
            while let Some(closes_at) = self.leader_check.closes_at().filter(|at| *at > Instant::now()) {
                sleep_until(closes_at.into()).await;
            }
        };
        tokio::select! {
            biased;
            () = expire => {}
            () = renew => {}
        }
        self.leader_check.close();
        warn!("no longer leading");
    }

    /// Lets another replica take over at once.
    pub async fn release(&self) -> Result<()> {
        self.leader_check.close();
        match self.lease.refresh(&self.name).await? {
            Some(lease) if lease.holder() == Some(&self.identity) => {
                self.lease.set_holder(&self.name, Some(&lease), None, json!({})).await
            }
            _ => Ok(()),
        }
    }

    fn period(&self) -> Duration {
        self.duration / 5
    }

    fn is_taken(&self) -> bool {
        self.lease.get(&self.name).is_some_and(|lease| lease.holder() != Some(&self.identity))
    }

    /// Writes this replica into the Lease as it was last seen. The caller has judged that it may.
    async fn claim(&self) -> Result<()> {
        let lease = self.lease.get(&self.name);
        if self.leader_check.closes_at().is_some() && self.is_taken() {
            return Err(Error::NotLeader);
        }
        let asked_at = Instant::now();
        let seconds = self.duration.as_millis().div_ceil(1000);
        let terms =
            json!({"leaseDurationSeconds": u64::try_from(seconds).unwrap_or(u64::MAX), "renewTime": micro_time()});
        let write = self.lease.set_holder(&self.name, lease.as_deref(), Some(&self.identity), terms);
        timeout(self.duration / 3, write).await.map_err(|_| {
            // No webhook slows this write, so it is the connections that are at fault, the watches' included.
            self.lease.client.connections.abandon();
            self.lease.client.no_answer("timed out".to_owned())
        })??;
        // The last third of the Lease is for writes in flight to finish before another replica begins.
        self.leader_check.open_until(asked_at + self.duration * 2 / 3);
        Ok(())
    }
}

fn micro_time() -> String {
    clock::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true)
}

impl Store<Lease> {
    /// A compare-and-swap of the holder of the Lease that was `seen`, or its creation if none was.
    pub async fn set_holder(
        &self,
        name: &str,
        seen: Option<&Lease>,
        holder: Option<&str>,
        mut spec: serde_json::Value,
    ) -> Result<()> {
        spec["holderIdentity"] = json!(holder);
        if holder.is_some() && holder != seen.and_then(Lease::holder) {
            spec["acquireTime"] = micro_time().into();
        }
        match seen {
            Some(lease) => self.patch(lease, json!({"spec": spec})).await,
            None => self.create(name, &json!({"metadata": {"name": name}, "spec": spec})).await,
        }
    }
}
