//! Builds remedies, which are the commands that decant's output offers for a person to paste.
//!
//! The right command for changing or cancelling a drain depends on its requester, which is whatever created the
//! NodeDrain, such as a Machine, a rollout or `decant drain`. A remedy repeats this process's `--kubeconfig` and
//! `--context`, so that the pasted command reaches the same cluster.

use std::{collections::HashSet, sync::OnceLock};

use chrono::TimeDelta;
use decant_api::{
    Blocker, BlockerReason, DefaultAction, Duration, Machine, NodeDrain, OnTimeout, Remedy, Suggestion, Time, names,
};
use decant_core::{Custom, ObjectRef, text};
use decant_rules::{
    model::WorkloadCluster,
    pods::{blocker::USUAL_GRACE_SECONDS, remedy::requoted},
};

use super::{connection::ClusterFlags, output, surge_rights::SurgeRights};
use crate::controllers::{
    machine::how_to_undo,
    requesters::{self, SettingChange},
};

/// The most remedies to print for blockers, which are the pods that keep a drain from finishing.
const MOST_FROM_BLOCKERS: usize = 4;
pub const WHAT_SURGE_DOES: &str = "which starts each replacement before the eviction";

/// The flags by which this process was pointed at its cluster, quoted for a shell.
static CLUSTER_FLAGS: OnceLock<String> = OnceLock::new();
/// The `--namespace` flag that names the controller's namespace. It is added only to decant commands, because kubectl
/// would take the flag for the namespace of a pod.
static NAMESPACE_FLAG: OnceLock<String> = OnceLock::new();

/// Notes how this process was pointed at its cluster, for [`for_this_cluster`].
pub fn remember(flags: &ClusterFlags) {
    let kubeconfig = flags.kubeconfig.as_ref().map(|path| ("--kubeconfig", path.to_string_lossy()));
    let context = flags.context.as_ref().map(|context| ("--context", context.into()));
    if flags.namespace() != names::DEFAULT_NAMESPACE {
        NAMESPACE_FLAG.get_or_init(|| format!(" --namespace {}", flags.namespace()));
    }
    let flags = [kubeconfig, context].into_iter().flatten();
    let quoted = flags.map(|(flag, value)| [" ", flag, " ", &shlex::try_quote(&value).unwrap_or_default()].concat());
    CLUSTER_FLAGS.get_or_init(|| quoted.collect());
}

/// Adds the flags that point `command` at the cluster that this process uses. Without those flags, the pasted command
/// could act on a node of the same name in another cluster.
pub fn for_this_cluster(command: &str) -> String {
    let flags = [CLUSTER_FLAGS.get(), NAMESPACE_FLAG.get().filter(|_| command.starts_with("decant "))];
    flags.into_iter().flatten().fold(command.to_owned(), |command, flags| command + flags)
}

/// Returns the command that cancels `drain`, or `None` if its requester has no such command.
pub fn cancel(drain: &NodeDrain) -> Option<String> {
    requesters::of(drain).how_to_cancel(drain).as_deref().map(for_this_cluster)
}

pub fn undo(machine: &str) -> String {
    for_this_cluster(&how_to_undo(machine))
}

/// Returns the command that undoes the Machine's deletion, or `None` if the host's infrastructure may already have been
/// deleted.
pub fn undo_if_possible(machine: &Machine) -> Option<String> {
    (!machine.is_past_undo()).then(|| undo(machine.name()))
}

/// Returns the command that confirms a protected Machine's deletion, by removing the hook `confirm`.
pub fn confirm(machine: &str) -> String {
    for_this_cluster(&format!("kubectl annotate dmachine {machine} {}-", names::CONFIRM_HOOK))
}

/// Whether to offer the command that makes `drain` urgent. The NodeDrain's status has to suggest it, and the requester
/// has to allow forceful suggestions, which a rollout does not, because a setting would apply to all its nodes.
pub fn is_urgency_suggested(drain: &NodeDrain) -> bool {
    let is_suggested = drain.status.as_ref().is_some_and(|status| status.suggestion == Some(Suggestion::Urgent));
    is_suggested && requesters::of(drain).offers_force()
}

/// Describes which pods `onTimeout: DeletePods` would kill.
fn what_force_would_kill(drain: &NodeDrain) -> String {
    let pods =
        |pick: fn(&&Blocker) -> bool| text::list(drain.blockers().iter().filter(pick).map(|blocker| &blocker.pod), 5);
    let unfinished = pods(|blocker| blocker.reason == BlockerReason::WaitingForCompletion);
    let remaining = drain.status.as_ref().and_then(|status| status.pods).unwrap_or_default().remaining;
    let named = match pods(|blocker| blocker.reason != BlockerReason::AwaitingReplacement) {
        all if all.is_empty() => return "That kills every pod that has yet to be evicted.".to_owned(),
        all if unfinished.is_empty() => format!("That kills {all}."),
        all if unfinished == all => format!("That kills {all}, whose work is not done."),
        all => format!("That kills {all}; the work of {unfinished} is not done."),
    };
    // Not every pod that remains on the node is listed as a blocker, so the others are only counted.
    match usize::try_from(remaining).unwrap_or_default().saturating_sub(drain.blockers().len()) {
        0 => named,
        unlisted => format!(
            "{named} It also kills {} not listed here, finished or not; decant plan lists all.",
            text::count(unlisted, "pod")
        ),
    }
}

/// The cluster that a NodeDrain is in: the cluster that this command is connected to, or a Cluster API workload cluster
/// that is managed from there.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Here,
    Workload(&'a ObjectRef<WorkloadCluster>),
}

impl Place<'_> {
    /// Points `command` at this place. For a workload cluster, the command names the context, so that the command fails
    /// if it receives no kubeconfig instead of falling back on another cluster.
    fn command(self, command: &str) -> String {
        let Self::Workload(cluster) = self else { return for_this_cluster(command) };
        let (program, arguments) = command.split_once(' ').unwrap_or((command, ""));
        let kubeconfig = for_this_cluster(&format!("decant kubeconfig {cluster}"));
        format!("{kubeconfig} | {program} --kubeconfig /dev/stdin --context {cluster} {arguments}")
    }

    /// Returns the command that applies `change` to `drain`.
    pub fn change(self, drain: &NodeDrain, change: SettingChange) -> String {
        self.command(&requesters::of(drain).how_to_change(drain, change))
    }

    /// Formats a remedy, which may come from an object's status, unless it is not safe to paste.
    pub fn offer(self, indent: usize, remedy: &Remedy) -> String {
        let Some(Remedy { purpose, command, restore }) = requoted(remedy) else { return String::new() };
        let restores = restore
            .iter()
            .map(|command| output::remedy(indent + 2, "restore it after the last drain", &self.command(command)));
        output::remedy(indent, &purpose, &self.command(&command)) + &restores.collect::<String>()
    }

    /// Formats the remedies of `blockers`, without repeating a command.
    pub fn of_blockers(self, indent: usize, blockers: &[Blocker]) -> String {
        let mut seen = HashSet::new();
        let remedies =
            blockers.iter().flat_map(|blocker| &blocker.remedies).filter(|remedy| seen.insert(&remedy.command));
        remedies.take(MOST_FROM_BLOCKERS).map(|remedy| self.offer(indent, remedy)).collect()
    }

    /// Formats the command that makes a queued `drain` urgent, which puts it first in the queue.
    pub fn for_an_emergency(self, indent: usize, drain: &NodeDrain) -> String {
        let purpose = format!("start {} now, in an emergency", drain.spec.node_name);
        output::remedy(indent, &purpose, &self.change(drain, SettingChange::Urgent))
    }

    /// Formats the remedies for a drain that is stuck or slow, gentlest first. Returns an empty string for any other
    /// drain. Deleting pods is offered only after the drain's timeout, so that nobody tries that first.
    pub fn for_stuck_drain(self, indent: usize, drain: &NodeDrain, surge_rights: &SurgeRights, now: Time) -> String {
        let (spec, blockers, is_overdue) = (&drain.spec, drain.blockers(), drain.is_overdue(now));
        let may_force = requesters::of(drain).offers_force();
        let is_suggested = |suggestion| blockers.iter().any(|blocker| blocker.suggestion == Some(suggestion));
        let could_shorten = may_force && is_suggested(Suggestion::ShorterGracePeriod);
        let is_stuck = is_overdue || blockers.iter().any(|blocker| blocker.needs_action);
        let has_something_to_offer = is_stuck || could_shorten;
        if !has_something_to_offer || drain.is_deleting() {
            return String::new();
        }
        let way = |purpose: &str, way| output::remedy(indent, purpose, &self.change(drain, way));
        let mut text = String::new();
        if let Some(deadline) = drain.times_out_at().filter(|_| is_overdue && spec.on_timeout == OnTimeout::Wait) {
            // The timeout counts from the start of the evictions, so the new value has to exceed the time spent so far.
            let twice_so_far = (now - deadline + spec.timeout.delta()) * 2;
            text += &way(
                "give the drain longer",
                SettingChange::Timeout(Duration::at_least(twice_so_far.max(TimeDelta::hours(1)))),
            );
        }
        if is_overdue && spec.on_timeout == OnTimeout::GiveUp {
            text += &way("resume the drain", SettingChange::Resume);
        }
        if spec.default_action != DefaultAction::Surge && is_suggested(Suggestion::Surge) {
            text.extend(surge_rights.grant().map(|grant| self.offer(indent, grant)));
            text += &way(&format!("use Surge, {WHAT_SURGE_DOES}"), SettingChange::Action(DefaultAction::Surge));
        }
        text += &self.of_blockers(indent, blockers);
        if could_shorten {
            text += &way(
                &format!("kill pods that take over {USUAL_GRACE_SECONDS}s to stop"),
                SettingChange::GracePeriodSeconds(USUAL_GRACE_SECONDS),
            );
        }
        let could_force = may_force && spec.on_timeout != OnTimeout::DeletePods;
        if is_overdue && could_force {
            text += &way("delete the pods regardless of PodDisruptionBudgets", SettingChange::Force);
            text += &output::paragraph(indent + 2, &what_force_would_kill(drain));
        }
        text.extend(
            cancel(drain)
                .map(|command| output::remedy(indent, requesters::of(drain).purpose_of_cancelling(), &command)),
        );
        let timeout_is_ahead = !is_overdue && !drain.is_finished();
        if let Some(deadline) = drain.times_out_at().filter(|_| timeout_is_ahead && spec.on_timeout != OnTimeout::Wait)
        {
            text += &output::paragraph(
                indent,
                &format!("In {}, onTimeout applies: {}", output::age(now, deadline), spec.on_timeout),
            );
        }
        text
    }
}
