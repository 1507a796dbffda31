//! Waiting for drains to end.

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures::StreamExt;
use tokio::time::{interval, sleep};

use super::{
    display::Display,
    ending::{self, Ending},
};
use crate::{
    api::{Duration, NodeDrain, Target, Uid},
    cli::{
        attendance::{self, Attendance},
        failure::{Failure, Outcome},
        remedy,
    },
    cluster::{Caches, Custom, retrying},
    text,
};

const CONTROLLER_CHECK: std::time::Duration = std::time::Duration::from_secs(10);
const SECOND_LOOK: std::time::Duration = std::time::Duration::from_secs(1);

/// The drains of one command, by how they stand.
pub struct Followed<'a> {
    caches: &'a Caches,
    asked: Target,
    display: Display,
    waiting: Vec<Arc<NodeDrain>>,
    /// For finished drains that are still waited for, what a fresh look found in the way.
    doubts: HashMap<Uid, String>,
    succeeded: Vec<Arc<NodeDrain>>,
    failures: Vec<String>,
}

impl<'a> Followed<'a> {
    pub fn new(caches: &'a Caches, drains: Vec<Arc<NodeDrain>>, asked: Target) -> Self {
        let display = Display::new(&drains);
        Self {
            caches,
            asked,
            display,
            waiting: drains,
            doubts: HashMap::new(),
            succeeded: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub async fn until_done(mut self, limit: Duration, attendance: Attendance) -> Outcome {
        let (deadline, interrupt) = (sleep(limit.std()), pin!(tokio::signal::ctrl_c()));
        // A look at a node can hang on a silent connection, so these two end it from outside.
        tokio::select! {
            biased;
            _ = interrupt => return Err(self.detached()),
            followed = self.follow(attendance) => followed?,
            () = deadline => {
                for drain in std::mem::take(&mut self.waiting) {
                    let failure = self.run_out(&drain, limit).await?;
                    self.failures.push(failure);
                }
            }
        }
        if self.failures.is_empty() {
            Ok(())
        } else {
            Err(Failure::NotDone(text::list(self.failures.iter().map(|failure| format!("node {failure}")), 5)))
        }
    }

    async fn follow(&mut self, mut attendance: Attendance) -> Outcome {
        let (mut notices, mut checks) = (self.caches.drains.notices().ready_chunks(1024), interval(CONTROLLER_CHECK));
        checks.tick().await;
        loop {
            self.look().await?;
            if self.waiting.is_empty() {
                return Ok(());
            }
            tokio::select! {
                _ = notices.next() => {}
                () = sleep(SECOND_LOOK), if !self.doubts.is_empty() => {}
                _ = checks.tick(), if attendance != Attendance::Absent => {
                    let is_unseen = |seen: &Arc<NodeDrain>| self.current(seen).is_none_or(|drain| drain.status.is_none());
                    attendance = match Attendance::check(self.caches).await {
                        Attendance::Unknown if self.waiting.iter().all(is_unseen) => Attendance::Absent,
                        seen => seen,
                    };
                    if attendance == Attendance::Absent {
                        self.display.warn(&attendance::warning(self.caches));
                    }
                }
            }
        }
    }

    fn current(&self, seen: &NodeDrain) -> Option<Arc<NodeDrain>> {
        self.caches.drains.get(seen.name()).filter(|drain| drain.id() == seen.id() && !drain.is_deleting())
    }

    async fn look(&mut self) -> Outcome {
        // A pod may have come to a node that finished while others were still draining.
        let has_late_pods = |seen: &Arc<NodeDrain>| {
            self.asked == Target::Drained && self.current(seen).is_some_and(|drain| drain.has_late_pods())
        };
        let (occupied, succeeded): (Vec<_>, Vec<_>) = self.succeeded.iter().cloned().partition(has_late_pods);
        self.succeeded = succeeded;
        self.waiting.extend(occupied);

        for seen in self.waiting.clone() {
            let current = self.current(&seen);
            let ending = match &current {
                Some(drain) => ending::of(self.caches, drain, self.asked).await?,
                None => Ending::Failed("was released by someone else".to_owned()),
            };
            let drain = current.unwrap_or(seen);
            let earlier_doubt = self.doubts.remove(&drain.id());
            match ending {
                Ending::NotYet => {
                    self.display.update(&drain)?;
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
                }
            }
            self.waiting.retain(|waiting| waiting.id() != drain.id());
        }
        Ok(())
    }

    fn detached(&self) -> Failure {
        let nodes = text::list(self.waiting.iter().map(|drain| &drain.spec.node_name), 5);
        let cancel = match self.waiting.as_slice() {
            [drain] => remedy::cancel(drain).unwrap_or_default(),
            _ => "decant release, with the same nodes and --name".to_owned(),
        };
        Failure::NotDone(format!(
            "detached from {nodes}, and the drain goes on; run this again to follow it, or to cancel: {cancel}"
        ))
    }

    /// A request that has not had its turn must not get it later, when nobody is watching.
    async fn run_out(&self, drain: &NodeDrain, limit: Duration) -> Outcome<String> {
        let refusal = self.current(drain).and_then(|drain| drain.status_refusal().map(str::to_owned));
        let why = refusal.as_ref().or(self.doubts.get(&drain.id())).map(|why| format!(" ({why})")).unwrap_or_default();
        let withdrawn = retrying(async || match self.current(drain).filter(|drain| !drain.is_admitted()) {
            Some(queued) => self.caches.drains.delete_unchanged(&queued).await.map(|()| true),
            None => Ok(false),
        });
        let what_now = if withdrawn.await? {
            "its request was withdrawn".to_owned()
        } else {
            format!("it goes on until {}", remedy::cancel(drain).unwrap_or_default())
        };
        Ok(format!("{} is not drained after {limit}{why}; {what_now}", drain.spec.node_name))
    }
}
