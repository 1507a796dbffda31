//! Waiting for drains, and judging how each ended.

use std::{pin::pin, sync::Arc};

use futures::StreamExt;
use tokio::time::{interval, sleep};

use super::display::Display;
use crate::{
    api::{Duration, NodeDrain, Reason, Target},
    cli::{
        attendance::{self, Attendance},
        failure::{Failure, Outcome},
        remedy::{self, Change},
    },
    cluster::{Caches, Custom, retrying},
    request, text,
};

const CONTROLLER_CHECK: std::time::Duration = std::time::Duration::from_secs(10);
const SECOND_LOOK: std::time::Duration = std::time::Duration::from_secs(1);

/// How a drain has ended, if it has. The error says why the node is not safe to reboot.
/// `asked` is this command's target: someone else may change the drain's while it waits.
fn ending(drain: &NodeDrain, asked: Target) -> Option<Result<(), String>> {
    let drained = drain.drained().filter(|drained| drained.observed_generation == drain.metadata.generation)?;
    match drained.known_reason()? {
        Reason::NodeGone => Some(Err("is gone".to_owned())),
        _ if asked == Target::Cordoned => drain.is_cordoned().then_some(Ok(())),
        Reason::Drained | Reason::Forced => (!drain.has_late_pods()).then_some(Ok(())),
        Reason::Unreachable => Some(Err(
            "was unreachable, so its pods may still be running; once it is back, release it and drain it again"
                .to_owned(),
        )),
        Reason::GaveUp => Some(Err(format!(
            "was given up on, and stays cordoned; to go on: {}",
            remedy::change(drain, Change::Resume)
        ))),
        _ => None,
    }
}

pub async fn until_done(
    caches: &Caches,
    mut waiting: Vec<Arc<NodeDrain>>,
    asked: Target,
    limit: Duration,

    mut attendance: Attendance,
) -> Outcome {
    let mut display = Display::new(&waiting);
    let mut failures = Vec::new();
    let (mut notices, mut checks) = (caches.drains.notices().ready_chunks(1024), interval(CONTROLLER_CHECK));
    let (mut deadline, mut interrupt) = (pin!(sleep(limit.std())), pin!(tokio::signal::ctrl_c()));
    checks.tick().await;
    loop {
        let mut is_in_doubt = false;
        for seen in std::mem::take(&mut waiting) {
            let current =
                caches.drains.get(seen.name()).filter(|drain| drain.id() == seen.id() && !drain.is_deleting());
            let ended = match current.as_deref().map(|drain| (drain, ending(drain, asked))) {
                None => Some(Err("was released by someone else".to_owned())),
                Some((drain, Some(Ok(())))) => {
                    let confirmed = confirm(caches, drain, asked).await?;
                    is_in_doubt |= confirmed.is_none();
                    confirmed
                }
                Some((_, ended)) => ended,
            };
            let Some(ended) = ended else {
                display.update(current.as_ref().unwrap_or(&seen))?;
                waiting.extend(current);
                continue;
            };
            display.finish(current.as_ref().unwrap_or(&seen), ended.as_ref().err())?;
            failures.extend(ended.err().map(|why| format!("{} {why}", seen.spec.node_name)));
        }
        if waiting.is_empty() {
            break;
        }
        tokio::select! {
            _ = notices.next() => {}
            () = sleep(SECOND_LOOK), if is_in_doubt => {}
            _ = checks.tick(), if attendance != Attendance::Absent => {
                attendance = match Attendance::check(caches).await {
                    Attendance::Unknown if waiting.iter().all(|drain| drain.status.is_none()) => Attendance::Absent,
                    seen => seen,
                };
                if attendance == Attendance::Absent {
                    display.warn(&attendance::warning(caches));
                }
            }
            _ = &mut interrupt => return Err(detached(&waiting)),
            () = &mut deadline => {
                for drain in &waiting {
                    failures.push(run_out(caches, drain, limit).await?);
                }
                break;
            }
        }
    }
    if failures.is_empty() {
        Ok(())
    } else {
        Err(Failure::NotDone(text::list(failures.iter().map(|failure| format!("node {failure}")), 5)))
    }
}

/// `Drained=True` is final, so a request that finished long ago says nothing about the Node as it is now.
/// `None` while pods that came through a lifted cordon have still to go.
async fn confirm(caches: &Caches, drain: &NodeDrain, asked: Target) -> Outcome<Option<Result<(), String>>> {
    let node =
        caches.nodes.refresh(&drain.spec.node_name).await?.filter(|node| Some(&node.meta.uid) == drain.node_uid());
    let Some(node) = node else { return Ok(Some(Err("is gone".to_owned()))) };
    if !node.has_cordon(drain.spec.cordon) {
        return Ok(Some(Err("has been uncordoned; release it, and drain it again".to_owned())));
    }
    if asked != Target::Drained || node.open_until().is_none() {
        return Ok(Some(Ok(())));
    }
    caches.policies.relist().await?;
    Ok((!request::has_let_pods_in(caches, &node, drain).await?).then_some(Ok(())))
}

fn detached(waiting: &[Arc<NodeDrain>]) -> Failure {
    let nodes = text::list(waiting.iter().map(|drain| &drain.spec.node_name), 5);
    let cancel = match waiting {
        [drain] => remedy::cancel(drain).unwrap_or_default(),
        _ => "decant release, with the same nodes and --name".to_owned(),
    };
    Failure::NotDone(format!(
        "detached from {nodes}, and the drain goes on; run this again to follow it, or to cancel: {cancel}"
    ))
}

/// A request that has not had its turn must not get it later, when nobody is watching.
async fn run_out(caches: &Caches, drain: &NodeDrain, limit: Duration) -> Outcome<String> {
    let withdrawn = retrying(async || match caches.drains.get(drain.name()).filter(|drain| !drain.is_admitted()) {
        Some(queued) => caches.drains.delete_unchanged(&queued).await.map(|()| true),
        None => Ok(false),
    });
    let what_now = if withdrawn.await? {
        "its request was withdrawn".to_owned()
    } else {
        format!("it goes on until {}", remedy::cancel(drain).unwrap_or_default())
    };
    Ok(format!("{} is not drained after {limit}; {what_now}", drain.spec.node_name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{condition, drain};

    #[test]
    fn only_an_empty_node_is_a_success() {
        for (holds, reason, remaining, generation, succeeded) in [
            (true, "Drained", 0, None, Some(true)),
            (true, "Forced", 0, None, Some(true)),
            (true, "Drained", 1, None, None),
            (true, "Drained", 0, Some(2), None),
            (true, "Unreachable", 0, None, Some(false)),
            (true, "NodeGone", 0, None, Some(false)),
            (true, "SomeLaterReason", 0, None, None),
            (false, "GaveUp", 1, None, Some(false)),
            (false, "TimedOut", 0, None, None),
        ] {
            let status = json!({"pods": {"total": 1, "remaining": remaining}, "conditions": [condition("Drained", holds, reason)]});
            let drain = drain("d", json!({"metadata": {"generation": generation}, "status": status}));
            assert_eq!(ending(&drain, Target::Drained).map(|ending| ending.is_ok()), succeeded, "{reason} {remaining}");
        }
    }
}
