//! Commands for a person to paste. How a drain is changed or cancelled depends on who asked for it.

use std::sync::OnceLock;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Connection,
    flags::{self, DEFAULT_HOLD},
    output,
};
use crate::{
    api::{DefaultAction, NodeDrain, OnTimeout, Time, names},
    cluster::Custom,
    pods::blocker,
    request::{self, Requester},
};

/// The flags by which this process was pointed at its cluster, quoted for a shell.
static CLUSTER_FLAGS: OnceLock<String> = OnceLock::new();

pub fn remember(connection: &Connection) {
    let kubeconfig = connection.kubeconfig.as_ref().map(|path| ("--kubeconfig", path.to_string_lossy()));
    let context = connection.context.as_ref().map(|context| ("--context", context.into()));
    let namespace = (connection.namespace != names::DEFAULT_NAMESPACE)
        .then(|| ("--namespace", connection.namespace.as_str().into()));
    let flags = [kubeconfig, context, namespace].into_iter().flatten();
    let quoted = flags.map(|(flag, value)| [" ", flag, " ", &shlex::try_quote(&value).unwrap_or_default()].concat());
    CLUSTER_FLAGS.get_or_init(|| quoted.collect());
}

/// The command, for the same cluster as this one. Another may well have a node of the same name.
pub fn aimed(command: &str) -> String {
    format!("{command}{}", CLUSTER_FLAGS.get().map_or("", String::as_str))
}

#[derive(Clone, Copy)]
pub enum Change {
    Surge,
    /// After it has given up.
    Resume,
    /// After its timeout.
    Force,
}

impl Change {
    fn flag_and_spec(self) -> (&'static str, Value) {
        match self {
            Self::Surge => ("--surge", json!({"defaultAction": DefaultAction::Surge})),
            Self::Resume => ("--on-timeout Wait", json!({"onTimeout": OnTimeout::Wait})),
            Self::Force => ("--on-timeout DeletePods", json!({"onTimeout": OnTimeout::DeletePods})),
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

pub fn confirm(machine: &str) -> String {
    aimed(&format!("kubectl annotate dmachine {machine} {}-", names::CONFIRM_HOOK))
}

/// For a drain that is stuck. Deleting pods is offered only past the timeout, so that it is nobody's first thought.
pub fn ways_out(indent: usize, drain: &NodeDrain, now: Time) -> String {
    let (spec, is_overdue) = (&drain.spec, drain.is_overdue(now));
    let is_stuck = is_overdue || drain.blockers().iter().any(|blocker| blocker.needs_action);
    if !is_stuck || drain.is_deleting() {
        return String::new();
    }
    let could_surge =
        spec.default_action != DefaultAction::Surge && drain.blockers().iter().any(blocker::suggests_surge);
    // The setting would outlast a preservation, and apply to the Machine's deletion too.
    let may_force = Requester::of(drain) != Some(Requester::Preservation);
    let changes = [
        (could_surge, "use Surge", Change::Surge),
        (is_overdue && spec.on_timeout == OnTimeout::GiveUp, "go on", Change::Resume),
        (
            is_overdue && may_force && spec.on_timeout != OnTimeout::DeletePods,
            "delete them regardless of budgets",
            Change::Force,
        ),
    ];
    let offered = changes.into_iter().filter(|(applies, ..)| *applies);
    let mut text: String =
        offered.map(|(_, purpose, way)| output::remedy(indent, purpose, &change(drain, way))).collect();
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
