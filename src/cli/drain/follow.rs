//! Waits for the NodeDrains of one `decant drain` to finish, and reports their progress. This file also handles Ctrl-C,
//! which leaves the drains running, and `--wait-timeout`, which deletes the NodeDrains that are still queued.

use std::{collections::HashMap, sync::Arc};

use decant_api::{Duration, NodeDrain, Target, Uid};
use decant_core::{Custom, text};
use decant_rules::history::{self, Outcomes};
use decant_runtime::{clock, retrying};
use futures::{StreamExt, future::join_all};
use tokio::time::{Instant, interval, sleep, sleep_until, timeout_at};

use super::{
    display::Display,
    ending::{self, Ending},
};
use crate::{
    cli::{
        closing_report::{ClosingReport, NodeTally},
        connection::Connection,
        failure::{Failure, Outcome},
        liveness::{self, ControllerLiveness},
        remedy,
        surge_rights::SurgeRights,
        via::Withdrawal,
    },
    cluster::Cluster,
};

/// How often the command reads the leader's Lease to see whether a controller is still running.
const CONTROLLER_CHECK: std::time::Duration = std::time::Duration::from_secs(10);
/// How soon a success that could not be confirmed is checked again, since no change to a NodeDrain may announce it.
const RECHECK_AFTER: std::time::Duration = std::time::Duration::from_secs(1);

/// How long after `--wait-timeout` the command waits for the API server to delete the queued NodeDrains.
const LONGEST_WITHDRAWAL: std::time::Duration = std::time::Duration::from_secs(5);

/// Tracks the NodeDrains of one command as waiting, succeeded or failed.
pub struct Follower<'a> {
    connection: &'a Connection,
    cluster: &'a Cluster,
    asked: Target,
    display: Display,
    surge_rights: SurgeRights,
    waiting: Vec<Arc<NodeDrain>>,
    /// Why each NodeDrain that reports success could not be confirmed as safe yet, by the NodeDrain's UID.
    doubts: HashMap<Uid, String>,
    succeeded: Vec<Arc<NodeDrain>>,
    failed: Vec<Arc<NodeDrain>>,
    failures: Vec<String>,
}

impl<'a> Follower<'a> {
    pub fn new(
        connection: &'a Connection,
        cluster: &'a Cluster,
        drains: Vec<Arc<NodeDrain>>,
        asked: Target,
        surge_rights: SurgeRights,
    ) -> Self {
        let display = Display::new(&drains);
        Self {
            connection,
            cluster,
            asked,
            display,
            surge_rights,
            waiting: drains,
            doubts: HashMap::new(),
            succeeded: Vec::new(),
            failed: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// Waits until every drain has succeeded or failed, until `limit` has passed since `started`, or until Ctrl-C. The
    /// caller must keep the watch of NodeDrains running.
    pub async fn until_done(mut self, started: Instant, limit: Duration, liveness: ControllerLiveness) -> Outcome {
        let began_at = clock::now() + started.saturating_duration_since(Instant::now());
        // Any API request can hang on a silent connection, so the time limit and Ctrl-C cancel the whole future.
        let work = async {
            tokio::select! {
                biased;
                followed = self.follow(liveness) => followed,
                () = sleep_until(started + limit.std()) => self.give_up_waiting(limit).await,
            }
        };
        tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => return Err(self.detached()),
            outcome = work => outcome?,
        }
        let (report, Self { display, failures, asked, .. }) = (self.report(), self);
        // The bars have to stop redrawing before anything is printed below them.
        drop(display);
        if asked == Target::Drained {
            report.print_after(began_at, clock::now())?;
        }
        if failures.is_empty() {
            Ok(())
        } else {
            Err(Failure::NotDone(text::list(failures.iter().map(|failure| format!("node {failure}")), 5)))
        }
    }

    fn report(&self) -> ClosingReport {
        let (all, now) = (|| self.succeeded.iter().chain(&self.failed).chain(&self.waiting), clock::now());
        let record = |seen: &Arc<NodeDrain>| {
            history::record(self.cluster.drains.latest(seen).as_ref().unwrap_or(seen), &Outcomes::new(), now)
        };
        let node_of = |drain: &Arc<NodeDrain>| drain.spec.node_name.clone();
        let nodes = NodeTally {
            done: self.succeeded.len(),
            skipped: 0,
            failed: self.failed.iter().map(node_of).collect(),
            unfinished: self.waiting.len(),
            left_cordoned: all()
                .filter(|seen| self.current(seen).is_some_and(|drain| drain.is_cordoned()))
                .map(node_of)
                .collect(),
        };
        ClosingReport::new(nodes, &all().map(record).collect::<Vec<_>>(), &[], now)
    }

    async fn follow(&mut self, mut liveness: ControllerLiveness) -> Outcome {
        let (mut notices, mut checks) = (self.cluster.drains.notices().ready_chunks(1024), interval(CONTROLLER_CHECK));
        // An interval's first tick is immediate, and is skipped because the caller has already read the Lease.
        checks.tick().await;
        loop {
            self.check_each().await?;
            if self.waiting.is_empty() {
                return Ok(());
            }
            tokio::select! {
                _ = notices.next() => {}
                () = sleep(RECHECK_AFTER), if !self.doubts.is_empty() => {}
                _ = checks.tick(), if liveness != ControllerLiveness::Absent => {
                    // If the Lease cannot be read, NodeDrains that all still lack a status show that no controller
                    // runs.
                    let is_unseen = |seen: &Arc<NodeDrain>| self.current(seen).is_none_or(|drain| drain.status.is_none());
                    liveness = match ControllerLiveness::check(self.connection).await {
                        ControllerLiveness::Unknown if self.waiting.iter().all(is_unseen) => ControllerLiveness::Absent,
                        seen => seen,
                    };
                    if liveness == ControllerLiveness::Absent {
                        self.display.warn(&liveness::warning(self.connection));
                    }
                }
            }
        }
    }

    /// Returns the latest version of `seen`, or `None` if that NodeDrain is gone or is being deleted.
    fn current(&self, seen: &NodeDrain) -> Option<Arc<NodeDrain>> {
        self.cluster.drains.latest(seen).filter(|drain| !drain.is_deleting())
    }

    async fn check_each(&mut self) -> Outcome {
        // A pod may have arrived on a finished node while other nodes were still draining. The command then waits for
        // that node again.
        let has_late_pods = |seen: &Arc<NodeDrain>| {
            self.asked == Target::Drained && self.current(seen).is_some_and(|drain| drain.has_late_pods())
        };
        let (occupied, succeeded): (Vec<_>, Vec<_>) = self.succeeded.iter().cloned().partition(has_late_pods);
        self.succeeded = succeeded;
        self.waiting.extend(occupied);

        for seen in self.waiting.clone() {
            let current = self.current(&seen);
            let ending = match &current {
                Some(drain) => ending::of(self.cluster, drain, self.asked).await?,
                None => Ending::Failed("was released by someone else".to_owned()),
            };
            let drain = current.unwrap_or(seen);
            let earlier_doubt = self.doubts.remove(&drain.id());
            match ending {
                Ending::NotYet => {
                    self.display.update(&drain, &self.surge_rights)?;
                    continue;
                }
                Ending::InDoubt(why) => {
                    if earlier_doubt.as_ref() != Some(&why) {
                        self.display.say(&format!("{}: {why}", drain.spec.node_name))?;
                    }
                    self.doubts.insert(drain.id(), why);
                    continue;
                }
                Ending::Succeeded => {
                    self.display.finish(&drain, None)?;
                    self.succeeded.push(drain.clone());
                }
                Ending::Failed(why) => {
                    self.display.finish(&drain, Some(&why))?;
                    self.failures.push(format!("{} {why}", drain.spec.node_name));
                    self.failed.push(drain.clone());
                }
            }
            self.waiting.retain(|waiting| waiting.id() != drain.id());
        }
        Ok(())
    }

    /// The failure to report after Ctrl-C.
    fn detached(&self) -> Failure {
        let nodes = text::list(self.waiting.iter().map(|drain| &drain.spec.node_name), 5);
        let cancel = match self.waiting.as_slice() {
            [drain] => remedy::cancel(drain).unwrap_or_default(),
            _ => "decant release, with the same nodes and --name".to_owned(),
        };
        Failure::NotDone(format!(
            "detached from {nodes}, and the drain goes on; run this again to follow the drain, or to cancel: {cancel}"
        ))
    }

    /// Records a failure for each unfinished drain once `--wait-timeout` has passed. A NodeDrain that is still queued
    /// is deleted, so that the drain does not start later, when nobody is watching.
    async fn give_up_waiting(&mut self, limit: Duration) -> Outcome {
        let asked = if self.asked == Target::Cordoned { "cordoned" } else { "drained" };
        let deadline = Instant::now() + LONGEST_WITHDRAWAL;
        let failures = self.waiting.iter().map(async |drain| {
            let refusal = self.current(drain).and_then(|drain| drain.status_refusal().map(str::to_owned));
            let why =
                refusal.as_ref().or(self.doubts.get(&drain.id())).map(|why| format!(" ({why})")).unwrap_or_default();
            // The deletion has the resourceVersion as a precondition, so it fails if the drain has just been started.
            let withdrawn = retrying(async || match self.current(drain).filter(|drain| !drain.is_admitted()) {
                Some(queued) => self.cluster.drains.delete_unchanged(&queued).await.map(|()| Withdrawal::Done),
                None => Ok(Withdrawal::TooLate),
            });
            let cancel = remedy::cancel(drain).unwrap_or_default();
            let what_now = match timeout_at(deadline, withdrawn).await.ok().transpose()? {
                Some(Withdrawal::Done) => "its request was withdrawn".to_owned(),
                Some(Withdrawal::TooLate) => format!("the drain goes on until {cancel}"),
                None => format!("the API server does not answer, so the drain may still start until {cancel}"),
            };
            Ok::<_, Failure>(format!("{} is not {asked} after {limit}{why}; {what_now}", drain.spec.node_name))
        });
        let failures = join_all(failures).await.into_iter().collect::<Outcome<Vec<_>>>()?;
        self.failures.extend(failures);
        Ok(())
    }
}
