//! Tells people in a chat what needs them, and when a rollout completes.
//!
//! The leader runs two loops beside its controllers, and no controller waits for either. One loop shows the [`tracker`]
//! the current [`crate::concerns`]. The other posts to the [`receiver`] whatever the tracker finds due, as one
//! [`message`], and then stores the [`ledger`] of what has been sent, so that the next leader does not repeat it.

mod completion;
mod ledger;
mod message;
mod receiver;
mod tracker;

use std::{cell::RefCell, sync::Arc, time::Duration};

use decant_api::{Machine, NodeRollout, RepairPolicy};
use decant_core::{Backoff, Cached, Custom};
use decant_rules::model::kinds;
use decant_runtime::{Store, StoreGroup, clock};
use futures::{FutureExt, StreamExt, stream::select};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{info, warn};

pub use self::receiver::Receiver;
use self::{
    ledger::LedgerLease,
    tracker::{Coverage, Tracker},
};
use crate::{cluster::Cluster, concerns};

/// The shortest time between two looks at the cluster, which is also how precisely a message is timed.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Some concerns begin with the mere passing of time, so the objects are looked at this often even if none changes.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));

pub struct NotifySettings {
    pub receiver: Receiver,
    /// How long something has to need a person before a message is sent.
    pub after: decant_api::Duration,
    /// The name by which messages call the cluster that decant is installed in.
    pub cluster_name: Option<String>,
}

/// Which of decant's kinds a cluster has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kinds {
    All,
    /// A Cluster API workload cluster has only NodeDrains and DrainPolicies.
    OfDrains,
}

struct Notifier<'a> {
    cluster: &'a Cluster,
    settings: &'a NotifySettings,
    machines: Store<Machine>,
    rollouts: Store<NodeRollout>,
    repair_policies: Store<RepairPolicy>,
    tracker: RefCell<Tracker>,
    has_looked: Notify,
}

/// Sends the cluster's notifications for as long as the future is polled. The cluster's stores must already have loaded.
pub async fn run(cluster: &Cluster, settings: &NotifySettings, kinds: Kinds) {
    let (client, lease) = (&cluster.client, LedgerLease::new(cluster));
    info!(after = %settings.after, "notifications are on");
    let notifier = Notifier {
        cluster,
        settings,
        machines: Store::new(client, kinds::machines()).optional(),
        rollouts: Store::new(client, kinds::rollouts()).optional(),
        repair_policies: Store::new(client, kinds::repair_policies()).optional(),
        tracker: Tracker::new(settings.after.delta(), lease.read().await).into(),
        has_looked: Notify::new(),
    };
    let Notifier { machines, rollouts, repair_policies, .. } = &notifier;
    let follow = async {
        if kinds == Kinds::All {
            StoreGroup(vec![machines, rollouts, repair_policies]).follow().await;
        } else {
            machines.assume_empty();
            rollouts.assume_empty();
            repair_policies.assume_empty();
        }
    };
    // A rollout may be deleted as soon as it has completed, so each of its versions is looked at.
    let note_completion = |rollout: &NodeRollout| {
        completion::of(rollout, || cluster.nodes.all(), clock::now())
            .into_iter()
            .for_each(|own| notifier.tracker.borrow_mut().note_completion(own, clock::now()));
    };
    let note_all = || rollouts.all_if_loaded().iter().flatten().for_each(|rollout| note_completion(rollout));
    let completions = rollouts.subscribe(note_all, |_, new| new.into_iter().for_each(note_completion));
    tokio::join!(follow, completions, notifier.keep_looking(), notifier.keep_sending(&lease), lease.keep_writing());
}

impl Notifier<'_> {
    async fn keep_looking(&self) {
        let Self { cluster, machines, rollouts, repair_policies, .. } = self;
        let Cluster { drains, assisted, policies, .. } = cluster;
        let watched = StoreGroup(vec![drains, policies, machines, rollouts, repair_policies]);
        let mut changes = select(watched.changes(), assisted.notices().map(drop));
        // What the first look finds is dated by the objects, so that look waits for every store that can be loaded.
        let _ = timeout(LONGEST_PAUSE, watched.loaded()).await;
        loop {
            let (now, mut found) = (clock::now(), Vec::new());
            found.extend(all(drains).filter_map(|drain| concerns::of_drain(&drain, now)));
            found.extend(all(assisted).filter_map(|drain| concerns::of_assisted_drain(&drain)));
            found.extend(all(machines).filter_map(|machine| concerns::of_machine(&machine, now)));
            found.extend(all(rollouts).filter_map(|rollout| concerns::of_rollout(&rollout)));
            found.extend(all(repair_policies).flat_map(|policy| concerns::of_repair_policy(&policy)));
            found.extend(all(policies).filter_map(|policy| concerns::of_drain_policy(&policy)));
            let undecodable = [
                drains.undecodable(),
                machines.undecodable(),
                rollouts.undecodable(),
                repair_policies.undecodable(),
                policies.undecodable(),
            ];
            let coverage =
                if watched.are_loaded() && watched.check_current().is_ok() && undecodable.iter().all(Vec::is_empty) {
                    Coverage::Whole { rollouts: all(rollouts).map(|rollout| rollout.id()).collect() }
                } else {
                    Coverage::Partial
                };
            self.tracker.borrow_mut().observe(found, &coverage, now);
            self.has_looked.notify_one();
            sleep(SHORTEST_PAUSE).await;
            if self.tracker.borrow().is_settled() {
                let _ = timeout(LONGEST_PAUSE, changes.next()).await;
            }
            while changes.next().now_or_never().flatten().is_some() {}
        }
    }

    async fn keep_sending(&self, lease: &LedgerLease) {
        let metrics = &self.cluster.client.metrics;
        let sent = metrics.counter("notifications", "Attempts to send a notification, by result");
        // A series that starts at zero lets an alert see its first increase.
        for result in ["sent", "failed"] {
            sent.with(&[("result", result)]).inc_by(0);
        }
        let (cluster_name, mut failures) = (metrics.cluster_name().or(self.settings.cluster_name.as_deref()), 0);
        loop {
            self.has_looked.notified().await;
            // The message is put together again for each attempt, so that it never reports what has cleared meanwhile.
            let Some(news) = self.tracker.borrow().due(clock::now()) else { continue };
            match self.settings.receiver.post(&message::body(&news, cluster_name)).await {
                Ok(()) => {
                    info!(items = news.len(), "sent a notification");
                    sent.with(&[("result", "sent")]).inc();
                    lease.write(self.tracker.borrow_mut().note_sent(&news, clock::now()));
                    failures = 0;
                }
                Err(failure) => {
                    failures += 1;
                    let pause = RETRIES.jittered(failures).max(failure.retry_after.unwrap_or_default());
                    warn!(cause = failure.cause, retry_in_seconds = pause.as_secs(), "cannot send a notification");
                    sent.with(&[("result", "failed")]).inc();
                    sleep(pause).await;
                }
            }
        }
    }
}

fn all<T: Cached>(store: &Store<T>) -> impl Iterator<Item = Arc<T>> {
    store.all_if_loaded().into_iter().flatten()
}
