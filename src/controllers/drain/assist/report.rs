//! Writes the AssistedDrain of a node, its Events, and the DrainRecord that is left when the other tool's drain ends.

use std::collections::HashSet;

use chrono::TimeDelta;
use decant_api::{AssistedDrain, AssistedDrainSpec, Blocker, BlockerReason, EventReason, PodRef, Time, Uid};
use decant_core::{Error, EventOf, Result, text};
use decant_rules::{
    history::{self, AssistEnding, RecordName},
    model::Node,
    pods::blocker,
};
use serde_json::json;

use crate::{cluster::Cluster, controllers::drain::outages::Outages};

/// The shortest time between two writes of one AssistedDrain.
const WRITE_INTERVAL: TimeDelta = TimeDelta::seconds(1);

pub struct Report {
    /// The contents that the AssistedDrain should have.
    pub drain: AssistedDrainSpec,
    written_at: Time,
    /// The error of the last write, if that write failed.
    failure: Option<Error>,
    /// The blockers that an Event has been recorded for.
    announced: HashSet<(Uid, BlockerReason)>,
}

impl Report {
    pub fn new(drain: AssistedDrainSpec) -> Self {
        Self { drain, written_at: Time::default(), failure: None, announced: HashSet::new() }
    }

    /// Whether the AssistedDrain cannot be created until someone acts. No pod is surged without that object, because
    /// nothing else would lead a new leader to the surged pod.
    pub fn cannot_be_stored(&self, cluster: &Cluster, node: &str) -> bool {
        let is_lasting = |error: &Error| !error.is_transient() && !error.is_conflict();
        cluster.assisted.get(node).is_none() && self.failure.as_ref().is_some_and(is_lasting)
    }

    pub fn set_blockers(&mut self, cluster: &Cluster, node: &Node, mut blockers: Vec<Blocker>, now: Time) {
        blocker::sort(&mut blockers);
        blockers.truncate(blocker::MOST_LISTED);
        history::note_blockers(&mut self.drain.recorded_blockers, &self.drain.blockers, &blockers, now);
        for Blocker { pod, reason, message, needs_action, since, .. } in &blockers {
            if *needs_action && now - *since >= history::LASTING && self.announced.insert((pod.uid.clone(), *reason)) {
                let event = EventOf::warning(EventReason::DrainBlocked, format!("{pod} ({reason}): {message}"));
                cluster.events.on(node, &event.once_per(format!("{} {reason}", pod.uid)));
            }
        }
        self.drain.blockers = blockers;
    }

    pub fn announce_giving_up(cluster: &Cluster, node: &Node, pod: &PodRef) {
        let message = format!(
            "the eviction of {pod} has been delayed for as long as allowed, and goes ahead although its workload has too few other pods ready"
        );
        cluster.events.on(node, &EventOf::warning(EventReason::AssistGaveUp, message).once_per(pod.uid.to_string()));
    }

    /// Writes the AssistedDrain if it has changed. Returns when to call this again, if the write has to wait.
    pub async fn store(&mut self, cluster: &Cluster, node: &Node, now: Time) -> Result<Option<Time>> {
        let (name, stored) = (node.name(), cluster.assisted.get(node.name()));
        if stored.as_ref().is_some_and(|stored| stored.spec == self.drain) {
            return Ok(None);
        }
        if now < self.written_at + WRITE_INTERVAL {
            return Ok(Some(self.written_at + WRITE_INTERVAL));
        }
        self.written_at = now;
        let written = match &stored {
            Some(stored) => {
                // A merge patch keeps the fields that it does not name, so the lists that may have become empty are named.
                let mut spec = json!(self.drain);
                (spec["requests"], spec["blockers"]) = (json!(self.drain.requests), json!(self.drain.blockers));
                cluster.assisted.patch(stored, json!({"spec": spec})).await
            }
            None => cluster.assisted.create(name, &AssistedDrain::new(name, self.drain.clone())).await,
        };
        self.failure = written.clone().err();
        if written.is_ok() && stored.is_none() {
            let message = format!(
                "{} is evicting the node's pods, and decant keeps their workloads up",
                text::list(&self.drain.users, 5)
            );
            cluster.events.on(node, &EventOf::normal(EventReason::AssistStarted, message).once_per(self.occasion()));
        }
        written.map(|()| None)
    }

    /// Writes the DrainRecord, and deletes the AssistedDrain.
    pub async fn end(
        &self,
        cluster: &Cluster,
        outages: &Outages<'_>,
        name: &str,
        ending: AssistEnding,
        now: Time,
    ) -> Result<()> {
        let (mut record, occasion) = (history::assisted(name, &self.drain, Some(ending), now), self.occasion());
        let record_name = RecordName::of_assisted(name, &self.drain);
        history::note_outages(&mut record.outages, outages.take(&record_name));
        if let Some(node) = cluster.nodes.get(name) {
            let downtime = history::downtime(&record.outages).map(|words| format!("; {words}")).unwrap_or_default();
            let event = EventOf::normal(EventReason::AssistEnded, record.message.clone() + &downtime);
            cluster.events.on(&*node, &event.once_per(&occasion));
        }
        cluster.records.create(record_name, record).await;
        match cluster.assisted.get(name) {
            Some(stored) => cluster.assisted.delete(&stored).await,
            None => Ok(()),
        }
    }

    /// Returns a text that tells this drain from the node's other drains.
    fn occasion(&self) -> String {
        self.drain.started_at.timestamp_millis().to_string()
    }
}
