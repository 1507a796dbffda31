//! Tracks which checks the queued drains are waiting for, and decides which answers are still valid. A check is a gate
//! of a DrainPolicy, the test of whether a node's pods fit elsewhere, or the test for local volumes. This file does no
//! I/O.
//!
//! A pass counts only if its read began after the drain reached the check, and after a node of the policy last returned
//! to service. Otherwise the next node could start draining on evidence of the cluster's health that is already out of
//! date. A failure counts until a later answer replaces it.
//!
//! A gate is a health check that a DrainPolicy requires before a drain starts. A closed gate fails the check. Admission
//! is the step that lets a queued drain start, and it asks a [`Question`] for each check that a drain waits for.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use chrono::TimeDelta;
use decant_api::{DrainPolicy, GateState, GateStatus, Time, Uid};
use decant_core::Custom;
use decant_rules::{
    admission::Candidate,
    checks::{Check, CheckResult},
    model::Node,
};

/// How long a pass counts. This is longer than the time between two polls, so that the passes of several slow checks
/// can be valid at the same moment.
const PASS_LASTS: TimeDelta = TimeDelta::seconds(20);

/// What has to be read to answer a group of checks. Each source is reconciled separately, so that a slow source does
/// not delay the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Source {
    #[strum(to_string = "{policy}/{gate}")]
    Gate {
        policy: String,
        gate: String,
    },
    Fit,
    LocalVolumes,
}

/// Identifies one generation of a DrainPolicy, so that an edit of the policy invalidates earlier answers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PolicyVersion {
    name: String,
    uid: Uid,
    generation: Option<i64>,
}

impl PolicyVersion {
    pub fn of(policy: &DrainPolicy) -> Self {
        Self { name: policy.name().to_owned(), uid: policy.id(), generation: policy.metadata.generation }
    }
}

/// One check for one drain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    /// The policy that requires the check. `None` for the local-volumes check, which no policy asks for.
    pub policy: Option<PolicyVersion>,
    source: Source,
    drain: Uid,
}

/// A question as one round of admission submits it, with the nodes that are needed to answer it.
pub struct Asking {
    question: Question,
    node: Arc<Node>,
    others: OtherNodes,
}

/// For the fit check, the names of the other nodes that are assumed to be out of service as well.
type OtherNodes = Arc<BTreeSet<String>>;

impl Asking {
    pub fn new(candidate: &Candidate, check: &Check) -> Self {
        let (source, others) = match check {
            Check::Gate(policy, gate) => {
                (Source::Gate { policy: policy.name().to_owned(), gate: (*gate).to_owned() }, Arc::default())
            }
            Check::Fit(_, others) => (Source::Fit, others.clone()),
            Check::LocalVolumes => (Source::LocalVolumes, Arc::default()),
        };
        let question = Question { policy: check.policy().map(PolicyVersion::of), source, drain: candidate.drain.id() };
        Self { question, node: candidate.node.clone(), others }
    }
}

/// When a read began and ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadTimes {
    pub began: Time,
    pub ended: Time,
}

#[derive(Clone)]
pub struct Answer {
    pub read: ReadTimes,
    /// When the answer was computed from the read. A pass expires [`PASS_LASTS`] after this time.
    pub at: Time,
    pub others: OtherNodes,
    /// Why the check failed. `None` means that it passed.
    pub objection: Option<String>,
}

/// A question that a drain is waiting on, with its latest answer.
#[derive(Clone)]
pub struct Asked {
    pub node: Arc<Node>,
    pub others: OtherNodes,
    /// The position of the question's drain in the admission queue.
    place: usize,
    /// Only a read that began at or after this time can pass the check.
    since: Time,
    answer: Option<Answer>,
}

impl Asked {
    /// Whether `answer` is valid for the current set of other nodes. Pods that fit still fit when fewer nodes are taken
    /// out of service, and pods that do not fit still do not fit when more nodes are.
    fn applies(&self, answer: &Answer) -> bool {
        if answer.objection.is_some() {
            answer.others.is_subset(&self.others)
        } else {
            self.others.is_subset(&answer.others)
        }
    }

    pub fn result(&self, now: Time) -> CheckResult {
        let is_fresh =
            |answer: &Answer| answer.read.began >= self.since && (answer.at..answer.at + PASS_LASTS).contains(&now);
        match &self.answer {
            Some(Answer { objection: Some(objection), .. }) => CheckResult::Failed(objection.clone()),
            Some(answer) if is_fresh(answer) && self.applies(answer) => CheckResult::Passed,
            _ => CheckResult::Pending,
        }
    }
}

/// The state of a gate across all nodes. `Closed` holds the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overall {
    Open,
    Closed(String),
    DependsOnTheNode,
}

#[derive(Default)]
pub struct Answers {
    asked: HashMap<Question, Asked>,
    /// For each gate, the version of the policy that it was last read for, and its state across all nodes.
    gates: HashMap<Source, (PolicyVersion, Overall)>,
}

impl Answers {
    pub fn result(&self, question: &Question, now: Time) -> CheckResult {
        self.unless_closed(question, self.asked.get(question), now)
    }

    /// Returns what [`Answers::result`] will return once this question has been submitted with [`Answers::ask`].
    pub fn result_for(&self, Asking { question, others, .. }: &Asking, now: Time) -> CheckResult {
        let asked = self.asked.get(question).map(|asked| Asked { others: others.clone(), ..asked.clone() });
        self.unless_closed(question, asked.as_ref(), now)
    }

    /// Returns the result of `asked`, except that a gate which is closed for every node fails the check at once, even
    /// for a question that has no answer yet.
    fn unless_closed(&self, question: &Question, asked: Option<&Asked>, now: Time) -> CheckResult {
        match self.gates.get(&question.source) {
            Some((policy, Overall::Closed(seen))) if Some(policy) == question.policy.as_ref() => {
                CheckResult::Failed(seen.clone())
            }
            _ => asked.map_or(CheckResult::Pending, |asked| asked.result(now)),
        }
    }

    /// Replaces all questions. Returns the sources that need a reconcile, which are those that have a question without
    /// a valid answer, and those that have a question which is no longer asked.
    pub fn ask(&mut self, questions: Vec<Asking>, now: Time) -> BTreeSet<Source> {
        let (mut earlier, mut sources) = (std::mem::take(&mut self.asked), BTreeSet::new());
        for (place, Asking { question, node, others }) in questions.into_iter().enumerate() {
            let (since, answer) = earlier.remove(&question).map_or((now, None), |asked| (asked.since, asked.answer));
            let asked = Asked { node, others, place, since, answer };
            if asked.result(now) == CheckResult::Pending
                || asked.answer.as_ref().is_some_and(|answer| !asked.applies(answer))
            {
                sources.insert(question.source.clone());
            }
            self.asked.insert(question, asked);
        }
        sources.extend(earlier.into_keys().map(|question| question.source));
        sources
    }

    /// Notes that a node which `policy` governs has just returned to service, so that earlier passes of the policy's
    /// checks no longer count.
    pub fn note_release(&mut self, policy: &DrainPolicy, now: Time) {
        let of_the_policy = self
            .asked
            .iter_mut()
            .filter(|(question, _)| question.policy.as_ref().is_some_and(|own| own.uid == policy.id()));
        of_the_policy.for_each(|(_, asked)| asked.since = now);
    }

    pub fn asked_of<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = (&'a Question, &'a Asked)> {
        self.asked.iter().filter(move |(question, _)| question.source == *source)
    }

    pub fn asked(&self, question: &Question) -> Option<&Asked> {
        self.asked.get(question)
    }

    /// Returns the questions of `source` that have no answer from this `read` yet. The questions that have gone longest
    /// without an answer come first, and ties follow the order of the admission queue.
    pub fn open_questions(
        &self,
        source: &Source,
        read: ReadTimes,
        can_answer: impl Fn(&Question, &Asked) -> bool,
    ) -> Vec<Question> {
        let is_answered =
            |asked: &Asked| asked.answer.as_ref().is_some_and(|answer| answer.read == read && asked.applies(answer));
        let open = self.asked_of(source).filter(|(question, asked)| !is_answered(asked) && can_answer(question, asked));
        let answered_from = |asked: &Asked| {
            asked.answer.as_ref().filter(|answer| asked.applies(answer)).map(|answer| answer.read.began)
        };
        let mut open: Vec<_> = open.collect();
        // `None` sorts before any time, so the questions without a valid answer come first.
        open.sort_by_cached_key(|(_, asked)| (answered_from(asked), asked.place));
        open.into_iter().map(|(question, _)| question.clone()).collect()
    }

    pub fn answer(&mut self, question: &Question, answer: Answer) {
        if let Some(asked) = self.asked.get_mut(question) {
            asked.answer = Some(answer);
        }
    }

    /// Stores a gate's state across all nodes. `None` forgets the state of a gate that no longer exists.
    pub fn set_overall(&mut self, source: &Source, overall: Option<(PolicyVersion, Overall)>) {
        match overall {
            Some(overall) => drop(self.gates.insert(source.clone(), overall)),
            None => drop(self.gates.remove(source)),
        }
    }

    /// The entry for `gate` in the status of `policy`.
    pub fn gate_status(&self, policy: &DrainPolicy, gate: &str) -> GateStatus {
        let (version, source) =
            (PolicyVersion::of(policy), Source::Gate { policy: policy.name().to_owned(), gate: gate.to_owned() });
        let (state, message) = match self.gates.get(&source).filter(|(own, _)| *own == version) {
            None => (GateState::Unknown, Some("the gate has not been read yet".to_owned())),
            Some((_, Overall::Open)) => (GateState::Open, None),
            Some((_, Overall::Closed(seen))) => (GateState::Closed, Some(seen.clone())),
            Some((_, Overall::DependsOnTheNode)) => {
                let asked = || self.asked_of(&source).map(|(_, asked)| asked);
                let answers =
                    || asked().filter_map(|asked| Some((asked.node.name(), &asked.answer.as_ref()?.objection)));
                // The gate is shown as closed if it is closed for any node that waits for it. `min` picks the first
                // such node by name, so that the message does not depend on the order of the map.
                match answers().filter_map(|(node, seen)| Some((node, seen.as_ref()?))).min() {
                    Some((node, seen)) => (GateState::Closed, Some(format!("for node {node}: {seen}"))),
                    None if answers().next().is_some() => (GateState::Open, None),
                    None => (
                        GateState::Unknown,
                        Some("the gate depends on the node, and no node is waiting for it".to_owned()),
                    ),
                }
            }
        };
        GateStatus { name: gate.to_owned(), state, message }
    }
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, drain, node, object};
    use serde_json::json;

    use super::*;

    /// Plays `events`, each written as `word@second`, and returns the check's result after the last. A read takes one
    /// second.
    fn result_after(events: &str) -> CheckResult {
        let policy = |name, generation| {
            object::<DrainPolicy>(name, json!({"spec": {}}), json!({"metadata": {"generation": generation}}))
        };
        let candidate = Candidate { drain: drain("d", json!({})), node: node("n", json!({})) };
        let asking = |generation, others: &OtherNodes| Asking {
            others: others.clone(),
            ..Asking::new(&candidate, &Check::Gate(&policy("p", generation), "g"))
        };
        let (mut answers, mut generation, mut others, mut now) = (Answers::default(), 1, OtherNodes::default(), at(0));
        for (word, second) in events.split(' ').map(|event| event.split_once('@').unwrap()) {
            now = at(second.parse().unwrap());
            let (question, read) =
                (asking(generation, &others).question, ReadTimes { began: now - TimeDelta::seconds(1), ended: now });
            let answer = |objection: Option<&str>| Answer {
                read,
                at: now,
                others: others.clone(),
                objection: objection.map(str::to_owned),
            };
            match word {
                "asked" => drop(answers.ask(vec![asking(generation, &others)], now)),
                "unasked" => drop(answers.ask(Vec::new(), now)),
                "open" => answers.answer(&question, answer(None)),
                "closed" => answers.answer(&question, answer(Some("seen"))),
                "closed-for-all" => {
                    answers.set_overall(
                        &question.source,
                        Some((question.policy.unwrap(), Overall::Closed("seen".to_owned()))),
                    );
                }
                "release" => answers.note_release(&policy("p", 1), now),
                "release-elsewhere" => answers.note_release(&policy("other", 1), now),
                "edited" => generation = 2,
                "more-go" => others = Arc::new(["other".to_owned()].into()),
                "fewer-go" => others = OtherNodes::default(),
                "now" => {}
                _ => panic!("unknown word {word}"),
            }
        }
        answers.result_for(&asking(generation, &others), now)
    }

    #[test]
    fn a_pass_counts_only_if_it_was_read_after_the_question_and_the_latest_release() {
        let failed = || CheckResult::Failed("seen".to_owned());
        for (events, result) in [
            ("asked@0", CheckResult::Pending),
            ("asked@0 open@1", CheckResult::Passed),
            ("asked@0 open@1 asked@5", CheckResult::Passed),
            ("asked@5 open@5", CheckResult::Pending),
            ("asked@0 open@1 now@21", CheckResult::Pending),
            ("asked@0 open@1 release@2", CheckResult::Pending),
            ("asked@0 release@2 open@2", CheckResult::Pending),
            ("asked@0 release@2 open@3", CheckResult::Passed),
            ("asked@0 open@1 release-elsewhere@2", CheckResult::Passed),
            ("asked@0 open@1 unasked@2 asked@3", CheckResult::Pending),
            ("asked@0 open@1 edited@2 asked@2", CheckResult::Pending),
            ("asked@0 open@1 more-go@2", CheckResult::Pending),
            ("more-go@0 asked@0 open@1 fewer-go@2", CheckResult::Passed),
            ("asked@0 closed@1 release@2 now@500", failed()),
            ("closed-for-all@0", failed()),
            ("asked@0 open@1 closed-for-all@2", failed()),
            ("closed-for-all@0 edited@1", CheckResult::Pending),
        ] {
            assert_eq!(result_after(events), result, "{events}");
        }
    }
}
