//! Collects what the closing report of `decant remove` needs. The Machines and their NodeDrains are gone by the end of
//! the command, so each is noted while the command follows it.

use std::{collections::HashMap, sync::Arc};

use decant_api::{ConditionType, Machine, NodeDrain, Reason, Time, Uid};
use decant_core::Custom;
use decant_rules::history::{self, HistoryLimits, Outcomes, RecordName};
use decant_runtime::{Client, clock};

use crate::{
    cli::closing_report::{ClosingReport, Holdup, NodeTally},
    cluster::Records,
    controllers::requesters::request,
};

/// How long the report waits for the latest news of the outages that had not ended when their drains did.
const LONGEST_READ: std::time::Duration = std::time::Duration::from_secs(3);

#[derive(Default)]
pub struct RemovalCost {
    /// By the UID of each followed Machine, what the Machine is waiting for apart from its drain.
    waiting: HashMap<Uid, Option<(String, Holdup)>>,
    ended_waits: Vec<Holdup>,
    /// The last seen version of each NodeDrain of the followed Machines, by the NodeDrain's UID.
    drains: HashMap<Uid, Arc<NodeDrain>>,
}

impl RemovalCost {
    pub fn note_machine(&mut self, machine: &Machine, node: &str, drain: Option<&Arc<NodeDrain>>, now: Time) {
        // The waits of the drain itself are in its record, which names the pod or the queue.
        let condition = machine.status.as_ref().and_then(|status| status.deletion_condition()).filter(|own| {
            own.type_ != <&str>::from(ConditionType::Drained)
                || drain.is_none()
                || own.known_reason() == Some(Reason::HookPresent)
        });
        let earlier = self.waiting.remove(&machine.id()).flatten();
        let wait = condition.map(|condition| {
            let key = format!("{} {}", condition.type_, condition.reason);
            let since = earlier.as_ref().filter(|(own, _)| *own == key).map_or(now, |(_, wait)| wait.since);
            let cause = format!("its Machine ({}): {}", condition.reason, condition.message);
            (key, Holdup { node: node.to_owned(), since, until: now, cause })
        });
        let has_ended = |(key, _): &(String, Holdup)| wait.as_ref().is_none_or(|(own, _)| own != key);
        self.ended_waits.extend(earlier.filter(has_ended).map(|(_, wait)| Holdup { until: now, ..wait }));
        self.waiting.insert(machine.id(), wait);
        drain.into_iter().for_each(|drain| self.note_drain(drain.clone()));
    }

    pub fn note_drain(&mut self, drain: Arc<NodeDrain>) {
        if request::id_of(&drain).is_some_and(|machine| self.waiting.contains_key(&Uid::from(machine))) {
            self.drains.insert(drain.id(), drain);
        }
    }

    /// Notes that `machine` is gone. Returns a sentence about the workloads that its drain took down, if there are any.
    pub fn note_end(&mut self, machine: &Machine, now: Time) -> Option<String> {
        let last = self.waiting.get_mut(&machine.id()).and_then(Option::take);
        self.ended_waits.extend(last.map(|(_, wait)| Holdup { until: now, ..wait }));
        let own = self.drains.values().filter(|drain| request::id_of(drain) == Some(machine.id().as_str()));
        history::downtime(&own.flat_map(|drain| drain.recorded_outages()).cloned().collect::<Vec<_>>())
    }

    pub async fn report(&self, client: &Client, nodes: NodeTally) -> ClosingReport {
        let (stored, now) = (Records::new(client, HistoryLimits::default()), clock::now());
        let record = |drain: &Arc<NodeDrain>| history::record(drain, &Outcomes::new(), drain.deleted().unwrap_or(now));
        let mut records: Vec<_> = self.drains.values().map(record).collect();
        // The controller adds the end of an outage to the DrainRecord once the NodeDrain is gone.
        let read_the_ends = async {
            for (drain, record) in self.drains.values().zip(&mut records) {
                if record.outages.iter().any(|outage| outage.until.is_none() && !outage.unconfirmed)
                    && let Ok(latest) = stored.read(&RecordName::of(drain)).await
                {
                    history::note_outages(&mut record.outages, latest.outages);
                }
            }
        };
        let _ = tokio::time::timeout(LONGEST_READ, read_the_ends).await;
        let current = self.waiting.values().flatten().map(|(_, wait)| Holdup { until: now, ..wait.clone() });
        ClosingReport::new(nodes, &records, &current.chain(self.ended_waits.iter().cloned()).collect::<Vec<_>>(), now)
    }
}
