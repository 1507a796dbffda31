//! Follows a NodeRollout for `decant rollout start`, and prints a line for each change until the rollout ends. If the
//! user gave a local command, the worker that runs that command on each drained node runs here too.

use std::collections::HashMap;

use decant_api::{ConditionType, NodeRollout, OutsideWork, Reason, RolloutNode, RolloutPhase, names};
use decant_core::{Custom, text};
use decant_runtime::clock;
use futures::StreamExt;

use super::{
    handle::{Handle, current_status},
    presence, render,
    worker::Worker,
};
use crate::cli::{
    failure::{Failure, Outcome},
    history::rollout::RolloutRun,
    output,
};

/// Follows the rollout until it completes, halts, cannot start or is deleted. With a `worker`, this also does the work
/// on the drained nodes, and renews the heartbeat that tells the controller that the worker is running.
pub async fn to_its_end(handle: &Handle<'_>, worker: Option<&Worker>) -> Outcome {
    let (uid, mut changes, mut said) = (handle.existing()?.id(), handle.store.notices(), HashMap::new());
    let follow = async {
        loop {
            let Some(rollout) = handle.get().filter(|rollout| rollout.id() == uid) else {
                return Err(Failure::NotDone(format!("NodeRollout {} was deleted", handle.name)));
            };
            say_what_changed(&rollout, worker, handle.store.problem().map(|error| error.to_string()), &mut said)?;
            if let Some(ending) = ending(&rollout, worker) {
                if rollout.status.as_ref().is_some_and(|status| status.attempts > 0 || status.nodes.skipped > 0) {
                    report(handle).await?;
                }
                return ending;
            }
            changes.next().await;
        }
    };
    let Some(worker) = worker else { return handle.store.follow_during(follow).await };
    let follow_and_work = async {
        tokio::select! {
            ending = follow => ending,
            failure = worker.serve(&handle.store, &uid) => Err(failure),
        }
    };
    handle.store.follow_during(presence::during(handle, &uid, worker, follow_and_work)).await
}

/// Prints the closing report. The rollout has ended either way, so a failure to read its history is only a warning.
async fn report(handle: &Handle<'_>) -> Outcome {
    match RolloutRun::read(handle.connection, &handle.name, None, None).await {
        Ok(run) => output::print(&format!("\n{}", run.render())),
        Err(failure) => {
            output::note(&format!("warning: the rollout's report cannot be made: {}", failure.into_message()));
            Ok(())
        }
    }
}

/// Prints the lines that differ from those in `said`, which has the last line about each node. The line about the whole
/// rollout is stored under the empty key.
fn say_what_changed(
    rollout: &NodeRollout,
    worker: Option<&Worker>,
    problem: Option<String>,
    said: &mut HashMap<String, String>,
) -> Outcome {
    let Some(status) = current_status(rollout) else { return Ok(()) };
    // The status asks for someone to do the work. That request is not printed, because this command is about to do the
    // work.
    let is_own_to_start = |entry: &&RolloutNode| worker.is_some() && entry.outside_work == Some(OutsideWork::Asked);
    let active = status.active.iter().filter(|entry| !is_own_to_start(entry));
    let active = active.map(|entry| (entry.node.clone(), render::active_line(entry)));
    let failed = status.failures.iter().map(|entry| (entry.node.clone(), render::failure_line(entry)));
    let waiting =
        status.waiting.iter().map(|node| (node.node.clone(), format!("{} waits: {}", node.node, node.message)));
    let is_unnoticed =
        worker.is_some() && status.conditions.reason(ConditionType::Complete) == Some(Reason::WorkerGone);
    let whole = match problem {
        Some(problem) => format!("cannot follow the rollout for now: {problem}"),
        // The status would advise running this very command.
        None if is_unnoticed => "waiting for the controller to see that this command is running".to_owned(),
        None => render::headline(rollout),
    };
    for (subject, line) in active.chain(failed).chain(waiting).chain([(String::new(), whole)]) {
        if said.get(&subject) != Some(&line) {
            output::line(&format!("{} {line}", clock::now().format("%H:%M:%S")))?;
            said.insert(subject, line);
        }
    }
    Ok(())
}

/// Returns the command's result, or `None` if the command should keep following. A rollout that failures have halted is
/// followed until its active nodes have finished, because this command may be doing their work. A node whose work this
/// command has yet to take on is not waited for, because no work starts in a halted rollout.
fn ending(rollout: &NodeRollout, worker: Option<&Worker>) -> Option<Outcome> {
    // A worker whose revision or command has been replaced ends this process itself, after finishing the work that it
    // began.
    let is_superseded = worker.is_some_and(|worker| worker.why_superseded(rollout).is_some());
    let status = current_status(rollout).filter(|_| !rollout.is_deleting() && !is_superseded)?;
    let is_left = |entry| status.phase == Some(RolloutPhase::Halted) && worker.is_some_and(|own| own.has_left(entry));
    if !status.active.iter().all(is_left) {
        return None;
    }
    let complete = status.conditions.get(ConditionType::Complete)?;
    let not_done = |why: String| Some(Err(Failure::NotDone(format!("NodeRollout {} {why}", rollout.name()))));
    match (status.phase?, complete.known_reason()?) {
        // The controller has yet to act on a retry or a skip, which may change the phase.
        _ if rollout.is_annotated(&[names::RETRY, names::SKIP]) => None,
        (RolloutPhase::Complete, _) if status.failures.is_empty() => Some(Ok(())),
        (RolloutPhase::Complete, _) => not_done(format!(
            "has ended, but {} failed",
            text::list(status.failures.iter().map(|entry| &entry.node), 5)
        )),
        (RolloutPhase::Halted, _) if worker.is_some() => not_done(format!(
            "is halted: {}. This command does the work, so run it again after a retry or a skip",
            complete.message
        )),
        (RolloutPhase::Halted, _) => not_done(format!("is halted: {}", complete.message)),
        (_, Reason::Invalid | Reason::NoNodes) => not_done(format!("starts nothing: {}", complete.message)),
        _ => None,
    }
}
