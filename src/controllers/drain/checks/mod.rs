//! Runs the checks that a drain must pass before it is admitted, which means allowed to start. There are three kinds:
//!
//! - A gate is a condition that a DrainPolicy requires before a drain starts. A gate that is closed stops the drain.
//! - The fit check asks whether the node's pods would fit on the remaining nodes.
//! - The local-volumes check asks whether removing the node would destroy data.
//!
//! Admission submits a [`Question`] for each check that a drain waits for, and uses whatever answers exist so far. This
//! module reads each [`Source`] on a work queue of its own and calls back when the answers change, so admission never
//! waits for a read.

mod answers;
mod reading;

use chrono::TimeDelta;
use decant_runtime::clock;
use parking_lot::{Mutex, MutexGuard};
use tracing::{Span, debug, error_span};

pub use self::answers::{Asking, Question, Source};
use decant_api::{DrainPolicy, Gate, Time};
use decant_core::{Custom, Result};
use decant_rules::{checks::CheckResult, gates};
use decant_runtime::{Next, QueueHandle, Reconciler};

use self::{
    answers::{Answer, Answers, Asked, Overall, PolicyVersion, ReadTimes},
    reading::Reading,
};
use crate::cluster::Cluster;

const POLL_INTERVAL: TimeDelta = TimeDelta::seconds(10);
/// The pause before the next poll is at least this many times as long as the last read and its answers took. This
/// limits the load in large clusters.
const PAUSE_PER_WORK: i32 = 5;
/// The pause before the next poll of a gate whose objects exceed the limit on their total size. The pause is long
/// because each poll has to read up to that limit to find that out again.
const PAUSE_OVER_THE_LIMIT: TimeDelta = TimeDelta::minutes(5);
/// How long after its end a read may still be used to answer questions, however many are left.
const READING_LASTS: TimeDelta = TimeDelta::minutes(1);

pub struct Checks<'a> {
    cluster: &'a Cluster,
    queue: QueueHandle<Source>,
    answers: Mutex<Answers>,
    /// Called when a source may have new answers.
    on_answer: Box<dyn Fn(&Source) + 'a>,
}

/// The latest read of one source.
pub struct Latest {
    reading: Reading,
    times: ReadTimes,
    /// For a gate, the version of the policy that the gate was read for, and the gate's state across all nodes.
    gate: Option<(PolicyVersion, Overall)>,
    /// The time spent on the read and on computing answers from it.
    work: TimeDelta,
}

impl Latest {
    fn next_poll(&self) -> Time {
        let least = if matches!(self.reading, Reading::OverTheLimit(_)) { PAUSE_OVER_THE_LIMIT } else { POLL_INTERVAL };
        self.times.ended + least.max(self.work * PAUSE_PER_WORK)
    }

    /// Whether the read is recent enough to answer questions. A read that found a gate closed for every node stays
    /// valid until the gate is read again.
    fn still_answers(&self, now: Time) -> bool {
        matches!(self.gate, Some((_, Overall::Closed(_)))) || now < self.times.ended + READING_LASTS
    }
}

impl<'a> Checks<'a> {
    pub fn new(cluster: &'a Cluster, queue: QueueHandle<Source>, on_answer: impl Fn(&Source) + 'a) -> Self {
        Self { cluster, queue, answers: Mutex::default(), on_answer: Box::new(on_answer) }
    }

    /// Locks the answers. The caller must drop the guard before it calls [`Checks::ask`], which takes the same lock.
    pub fn answers(&self) -> MutexGuard<'_, Answers> {
        self.answers.lock()
    }

    /// Replaces the open questions. `questions` must be all the checks that drains are waiting for now, in the order in
    /// which the drains are queued.
    pub fn ask(&self, questions: Vec<Asking>, now: Time) {
        self.answers().ask(questions, now).into_iter().for_each(|source| self.queue.enqueue(source));
    }

    pub fn enqueue_gates_of(&self, policy: &DrainPolicy) {
        for gate in &policy.spec.gates {
            self.queue.enqueue(Source::Gate { policy: policy.name().to_owned(), gate: gate.name.clone() });
        }
    }

    /// Reads `source`. For a gate, it also stores the gate's state across all nodes, and a gate that cannot be read
    /// counts as closed.
    async fn read(&self, source: &Source, gate: Option<(PolicyVersion, &Gate)>, earlier: Option<Latest>) -> Latest {
        let (cluster, began) = (self.cluster, clock::now());
        // Only a gate reuses part of its earlier reading. Any other reading is dropped before the new read begins.
        let earlier = earlier.filter(|_| gate.is_some()).map(|earlier| earlier.reading);
        let reading = match (&gate, source) {
            (Some((_, gate)), _) => Reading::of_gate(cluster, gate, earlier).await,
            (None, Source::Fit) => Reading::of_fit(cluster).await,
            (None, _) => Reading::of_volumes(cluster).await,
        };
        let gate = match (gate, &reading) {
            (Some((policy, _)), Reading::Failed(error) | Reading::OverTheLimit(error)) => {
                Some((policy, Overall::Closed(error.clone())))
            }
            (Some((policy, gate)), Reading::Gate(reading, _)) if !gates::depends_on_the_node(gate) => {
                Some((policy, reading.objection_for_any_node().await.map_or(Overall::Open, Overall::Closed)))
            }
            (gate, _) => gate.map(|(policy, _)| (policy, Overall::DependsOnTheNode)),
        };
        let ended = clock::now();
        debug!(gate = ?gate.as_ref().map(|(_, overall)| overall), "read");
        self.answers().set_overall(source, gate.clone());
        // A failed read may have waited until its deadline. That time says nothing about the cluster's size, so it does
        // not lengthen the pause.
        let work = if matches!(reading, Reading::Failed(_)) { TimeDelta::zero() } else { ended - began };
        Latest { reading, times: ReadTimes { began, ended }, gate, work }
    }

    /// Answers the open questions of `source` one at a time from the `latest` read. Each question is looked up just
    /// before it is answered, because an earlier answer may have changed the later questions.
    async fn answer(&self, source: &Source, latest: &mut Latest) {
        let mut open = Vec::new().into_iter();
        while latest.still_answers(clock::now()) {
            // A gate's read answers only the questions about the version of the policy that it was made for.
            let can_answer = |question: &Question, asked: &Asked| match &latest.gate {
                Some((policy, _)) if Some(policy) != question.policy.as_ref() => false,
                Some((_, Overall::Open | Overall::Closed(_))) => true,
                _ => latest.reading.can_answer(asked),
            };
            if open.as_slice().is_empty() {
                open = self.answers().open_questions(source, latest.times, can_answer).into_iter();
            }
            let Some(question) = open.next() else { break };
            let asked = self.answers().asked(&question).filter(|asked| can_answer(&question, asked)).cloned();
            let Some(asked) = asked else { continue };
            let began = clock::now();
            let objection = match &latest.gate {
                Some((_, Overall::Open)) => None,
                Some((_, Overall::Closed(seen))) => Some(seen.clone()),
                _ => latest.reading.objection(self.cluster, &asked).await,
            };
            let at = clock::now();
            latest.work += at - began;
            let earlier = self.answers().result(&question, at);
            self.answers().answer(&question, Answer { read: latest.times, at, others: asked.others, objection });
            if self.answers().result(&question, at) != earlier {
                (self.on_answer)(source);
            }
        }
        latest.reading.drop_if_large();
    }
}

impl Reconciler for Checks<'_> {
    const NAME: &'static str = "checks";
    /// This is high so that gates whose reads hang do not keep the other sources from being read.
    const CONCURRENCY: usize = 256;
    type Key = Source;
    type State = Option<Latest>;

    fn span(source: &Source) -> Span {
        error_span!("check", %source)
    }

    async fn reconcile(&self, source: &Source, latest: &mut Option<Latest>) -> Result<Next> {
        let policy = if let Source::Gate { policy, .. } = source { self.cluster.policies.get(policy) } else { None };
        let gate = match source {
            Source::Gate { gate: name, .. } => {
                let gate = policy.as_ref().and_then(|policy| policy.spec.gates.iter().find(|gate| gate.name == *name));
                let Some(found) = policy.as_deref().map(PolicyVersion::of).zip(gate) else {
                    self.answers().set_overall(source, None);
                    return Ok(Next::Done);
                };
                // A read that was made for another version of the policy is discarded.
                latest.take_if(|latest| latest.gate.as_ref().is_none_or(|(policy, _)| *policy != found.0));
                Some(found)
            }
            // The fit and the local volumes are read only while a drain asks. `Next::Done` drops the last read.
            _ if self.answers().asked_of(source).next().is_none() => return Ok(Next::Done),
            _ => None,
        };

        // A read from before a question was asked can fail the check, though it cannot pass it. New questions are tried
        // against that read first, so that drains which fail a check never speed up the polling.
        if let Some(latest) = latest.as_mut().filter(|latest| clock::now() < latest.next_poll()) {
            self.answer(source, latest).await;
        }
        let now = clock::now();
        let results: Vec<_> = self.answers().asked_of(source).map(|(_, asked)| asked.result(now)).collect();
        let is_waited_for = results.contains(&CheckResult::Pending);
        let next = match latest.take() {
            // A gate that depends on the node is not polled while no drain waits for it. Any other gate is, because the
            // DrainPolicy's status shows its state.
            Some(earlier) if results.is_empty() && matches!(earlier.gate, Some((_, Overall::DependsOnTheNode))) => {
                *latest = Some(earlier);
                Next::OnChange
            }
            Some(earlier) if !is_waited_for && now < earlier.next_poll() => {
                Next::At(latest.insert(earlier).next_poll())
            }
            earlier => {
                let latest = latest.insert(self.read(source, gate, earlier).await);
                self.answer(source, latest).await;
                Next::At(latest.next_poll())
            }
        };
        (self.on_answer)(source);
        Ok(next)
    }
}
