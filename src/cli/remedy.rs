//! Commands for a person to paste. How a drain is changed or cancelled depends on who asked for it.

use std::{collections::HashSet, sync::OnceLock};

use chrono::TimeDelta;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Connection,
    flags::{self, DEFAULT_HOLD},
    output,
    surge_rights::SurgeRights,
};
use crate::{
    api::{Blocker, BlockerReason, DefaultAction, Duration, Machine, NodeDrain, OnTimeout, Remedy, Time, names},
    cluster::Custom,
    pods::blocker::{self, USUAL_GRACE_SECONDS},
    request::{self, Requester},
    text,
};

const MOST_FROM_BLOCKERS: usize = 4;
pub const WHAT_SURGE_DOES: &str = "which starts each replacement before the eviction";

/// The flags by which this process was pointed at its cluster, quoted for a shell.
static CLUSTER_FLAGS: OnceLock<String> = OnceLock::new();
/// The same for the controller's namespace. To kubectl, that flag would mean the namespace of a pod.
static NAMESPACE_FLAG: OnceLock<String> = OnceLock::new();

pub fn remember(connection: &Connection) {
    let kubeconfig = connection.kubeconfig.as_ref().map(|path| ("--kubeconfig", path.to_string_lossy()));
    let context = connection.context.as_ref().map(|context| ("--context", context.into()));
    if connection.namespace != names::DEFAULT_NAMESPACE {
        NAMESPACE_FLAG.get_or_init(|| format!(" --namespace {}", connection.namespace));
    }
    let flags = [kubeconfig, context].into_iter().flatten();
    let quoted = flags.map(|(flag, value)| [" ", flag, " ", &shlex::try_quote(&value).unwrap_or_default()].concat());
    CLUSTER_FLAGS.get_or_init(|| quoted.collect());
}

/// The command, for the same cluster as this one. Another may well have a node of the same name.
pub fn aimed(command: &str) -> String {
    let flags = [CLUSTER_FLAGS.get(), NAMESPACE_FLAG.get().filter(|_| command.starts_with("decant "))];
    flags.into_iter().flatten().fold(command.to_owned(), |command, flags| command + flags)
}

#[derive(Clone, Copy)]
pub enum Change {
    Surge,
    /// After it has given up.
    Resume,
    /// After its timeout.
    Force,
    Timeout(Duration),
    ShortGrace,
}

impl Change {
    fn flag_and_spec(self) -> (String, Value) {
        match self {
            Self::Surge => ("--surge".to_owned(), json!({"defaultAction": DefaultAction::Surge})),
            Self::Resume => ("--on-timeout Wait".to_owned(), json!({"onTimeout": OnTimeout::Wait})),
            Self::Force => ("--on-timeout DeletePods".to_owned(), json!({"onTimeout": OnTimeout::DeletePods})),
            Self::Timeout(timeout) => (format!("--timeout {timeout}"), json!({"timeout": timeout})),
            Self::ShortGrace => {
                (format!("--grace-period {USUAL_GRACE_SECONDS}"), json!({"gracePeriodSeconds": USUAL_GRACE_SECONDS}))
            }
        }
    }
}

/// An annotation can hold anything, and this goes to a shell.
fn machine(drain: &NodeDrain) -> &str {
    drain.annotations().get(names::MACHINE).filter(|name| flags::is_object_name(name)).map_or("MACHINE", String::as_str)
}

fn hold(drain: &NodeDrain) -> String {
    let name = request::id_of(drain).filter(|name| *name != DEFAULT_HOLD).map(|name| format!(" --name {name}"));
    format!("{}{}", drain.spec.node_name, name.unwrap_or_default())
}

fn patch(kind: &str, name: &str, spec: &Value) -> String {
    format!("kubectl patch {kind} {name} --type=merge -p '{}'", json!({"spec": spec}))
}

pub fn change(drain: &NodeDrain, change: Change) -> String {
    let (flag, spec) = change.flag_and_spec();
    aimed(&match Requester::of(drain) {
        Some(Requester::Cli) => format!("decant drain {} {flag}", hold(drain)),
        Some(Requester::Machine | Requester::Preservation) => {
            patch("dmachine", machine(drain), &json!({"drain": spec}))
        }
        Some(Requester::Openshift | Requester::Deckhouse) | None => patch("nodedrain", drain.name(), &spec),
    })
}

pub fn cancel(drain: &NodeDrain) -> Option<String> {
    let node = &drain.spec.node_name;
    Some(match Requester::of(drain) {
        Some(Requester::Cli) => aimed(&format!("decant release {}", hold(drain))),
        Some(Requester::Machine) => undo(machine(drain)),
        Some(Requester::Preservation) => aimed(&patch("dmachine", machine(drain), &json!({"preserveOnFailure": null}))),
        // Its agent reboots once the two annotations agree, whatever they say. Only the agent may withdraw.
        Some(Requester::Openshift) => return None,
        Some(Requester::Deckhouse) => aimed(&format!("kubectl annotate node {node} {}-", names::DECKHOUSE_DRAINING)),
        None => aimed(&format!("kubectl delete nodedrain {}", drain.name())),
    })
}

pub fn undo(machine: &str) -> String {
    aimed(&format!("decant forget {machine}"))
}

/// `None` past the point of no return, where `forget` is refused.
pub fn undo_if_possible(machine: &Machine) -> Option<String> {
    (!machine.is_past_undo()).then(|| undo(machine.name()))
}

pub fn confirm(machine: &str) -> String {
    aimed(&format!("kubectl annotate dmachine {machine} {}-", names::CONFIRM_HOOK))
}

/// Whoever can write a status chooses the command, so it is quoted anew and can be nothing but one call of kubectl.
pub fn offer(indent: usize, remedy: &Remedy) -> String {
    let words = shlex::split(&remedy.command).filter(|words| words.first().is_some_and(|program| program == "kubectl"));
    let command = words.and_then(|words| shlex::try_join(words.iter().map(String::as_str)).ok());
    command.map(|command| output::remedy(indent, &remedy.purpose, &aimed(&command))).unwrap_or_default()
}

/// The commands that blockers bring, each once.
pub fn of_blockers(indent: usize, blockers: &[Blocker]) -> String {
    let mut seen = HashSet::new();
    let remedies = blockers.iter().flat_map(|blocker| &blocker.remedies).filter(|remedy| seen.insert(&remedy.command));
    remedies.take(MOST_FROM_BLOCKERS).map(|remedy| offer(indent, remedy)).collect()
}

/// What `onTimeout: DeletePods` would do to the pods that hold the drain.
fn casualties(drain: &NodeDrain) -> String {
    let pods =
        |pick: fn(&&Blocker) -> bool| text::list(drain.blockers().iter().filter(pick).map(|blocker| &blocker.pod), 5);
    let unfinished = pods(|blocker| blocker.reason == BlockerReason::WaitingForCompletion);
    let remaining = drain.status.as_ref().and_then(|status| status.pods).unwrap_or_default().remaining;
    let named = match pods(|blocker| blocker.reason != BlockerReason::AwaitingReplacement) {
        all if all.is_empty() => return "That kills every pod that has yet to go.".to_owned(),
        all if unfinished.is_empty() => format!("That kills {all}."),
        all if unfinished == all => format!("That kills {all}, whose work is not done."),
        all => format!("That kills {all}; the work of {unfinished} is not done."),
    };
    match usize::try_from(remaining).unwrap_or_default().saturating_sub(drain.blockers().len()) {
        0 => named,
        unlisted => format!(
            "{named} It also kills {} not listed here, finished or not; decant plan lists all.",
            text::count(unlisted, "pod")
        ),
    }
}

/// For a drain that is stuck or slow, the gentlest first. Deleting pods is offered only past the timeout, so that it is
/// nobody's first thought.
pub fn ways_out(indent: usize, drain: &NodeDrain, surge_rights: &SurgeRights, now: Time) -> String {
    let (spec, blockers, is_overdue) = (&drain.spec, drain.blockers(), drain.is_overdue(now));
    // A Machine's settings would outlast a preservation, and apply to its deletion too.
    let may_force = Requester::of(drain) != Some(Requester::Preservation);
    let could_shorten = may_force && blockers.iter().any(blocker::suggests_shorter_grace);
    let is_stuck = is_overdue || blockers.iter().any(|blocker| blocker.needs_action);
    if !(is_stuck || could_shorten) || drain.is_deleting() {
        return String::new();
    }
    let way = |purpose: &str, way| output::remedy(indent, purpose, &change(drain, way));
    let mut text = String::new();
    if let Some(deadline) = drain.deadline().filter(|_| is_overdue && spec.on_timeout == OnTimeout::Wait) {
        let twice_so_far = (now - deadline + spec.timeout.delta()) * 2;
        text += &way("give it longer", Change::Timeout(Duration::at_least(twice_so_far.max(TimeDelta::hours(1)))));
    }
    if is_overdue && spec.on_timeout == OnTimeout::GiveUp {
        text += &way("go on", Change::Resume);
    }
    if spec.default_action != DefaultAction::Surge && blockers.iter().any(blocker::suggests_surge) {
        text.extend(surge_rights.grant().map(|grant| offer(indent, grant)));
        text += &way(&format!("use Surge, {WHAT_SURGE_DOES}"), Change::Surge);
    }
    text += &of_blockers(indent, blockers);
    if could_shorten {
        text += &way(&format!("kill pods that take over {USUAL_GRACE_SECONDS}s to stop"), Change::ShortGrace);
    }
    if is_overdue && may_force && spec.on_timeout != OnTimeout::DeletePods {
        text += &way("delete them regardless of budgets", Change::Force);
        text += &output::paragraph(indent + 2, &casualties(drain));
    }
    text.extend(cancel(drain).map(|command| output::remedy(indent, "cancel", &command)));
    if let Some(deadline) =
        drain.deadline().filter(|_| !is_overdue && !drain.is_finished() && spec.on_timeout != OnTimeout::Wait)
    {
        text += &output::paragraph(
            indent,
            &format!("In {}, onTimeout applies: {}", output::age(now, deadline), spec.on_timeout),
        );
    }
    text
}
