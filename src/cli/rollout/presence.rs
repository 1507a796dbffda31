//! Telling the controller whether this command is still there to do a rollout's work. See [`heartbeat`].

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

/// How long a command that is ending tries to say so. Failing that, the controller finds out by the silence.
const LONGEST_GOODBYE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

/// Runs `work`, and keeps up the heartbeat of the rollout with this `uid` until that ends or a signal comes.
pub async fn during(handle: &Handle<'_>, uid: &Uid, worker: &Worker, work: impl Future<Output = Outcome>) -> Outcome {
    let listen = |kind| signal(kind).map_err(|error| Failure::NotDone(format!("cannot listen for signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let served = || handle.get().filter(|rollout| rollout.id() == *uid && worker.why_superseded(rollout).is_none());
    let write = async |value: Option<String>| {
        handle.patch(|_: &NodeRollout| json!({"metadata": {"annotations": {names::WORKER_HEARTBEAT: value}}})).await
    };
    let beat = async {
        loop {
            // Another worker of the same revision removes the heartbeat when it ends, and this one puts it back at once.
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
    // A signal comes first, since Ctrl-C also ends the work's command, and that end says nothing about the work.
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
