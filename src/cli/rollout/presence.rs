//! Tells the controller that this `decant rollout start` is still running, and so can do the rollout's work. The
//! command renews a heartbeat annotation on the NodeRollout and removes the annotation when it exits. See [`heartbeat`]
//! for the controller's side.

use std::time::Duration;

use decant_api::{NodeRollout, Uid, names};
use decant_core::Custom;
use decant_runtime::clock;
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use super::{handle::Handle, worker::Worker};
use crate::{
    cli::failure::{Failure, Outcome},
    controllers::rollout::heartbeat,
};

/// How long an exiting command tries to remove its heartbeat. If the removal fails, the controller notices later that
/// the heartbeat has stopped changing.
const LONGEST_GOODBYE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

/// Runs `work`, and renews the heartbeat on the rollout with this `uid` until `work` ends or SIGINT or SIGTERM arrives.
pub async fn during(handle: &Handle<'_>, uid: &Uid, worker: &Worker, work: impl Future<Output = Outcome>) -> Outcome {
    let listen = |kind| signal(kind).map_err(|error| Failure::NotDone(format!("cannot listen for signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    // The heartbeat is left alone once the rollout has been replaced or has another revision or command, because it may
    // then be another worker's.
    let served = || handle.get().filter(|rollout| rollout.id() == *uid && worker.why_superseded(rollout).is_none());
    let write = async |value: Option<String>| {
        handle.patch(|_: &NodeRollout| json!({"metadata": {"annotations": {names::WORKER_HEARTBEAT: value}}})).await
    };
    let beat = async {
        loop {
            // Another worker of the same revision removes the heartbeat when it exits, so this worker puts a missing
            // heartbeat back at once.
            let is_missing =
                handle.store.until(|| served().is_some_and(|rollout| heartbeat::latest(&rollout).is_none()));
            let _ = timeout(heartbeat::INTERVAL, is_missing).await;
            while served().is_some() && write(Some(heartbeat::value(&worker.revision, clock::now()))).await.is_err() {
                sleep(RETRY).await;
            }
        }
    };
    let detached = || {
        let advice = "no further node is drained until you run this command again";
        Err(Failure::NotDone(format!("detached from NodeRollout {}; {advice}", handle.name)))
    };
    // Signals are checked first. Ctrl-C also kills the user's command, and that exit must not be reported as the result
    // of the work.
    let outcome = tokio::select! {
        biased;
        _ = interrupt.recv() => detached(),
        _ = terminate.recv() => detached(),
        outcome = work => outcome,
        never = beat => never,
    };
    if served().is_some() {
        let _ = timeout(LONGEST_GOODBYE, write(None)).await;
    }
    outcome
}
