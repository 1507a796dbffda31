//! Checks that a drain is no harder on a workload than the workload's own rolling update. The limits are worked out
//! here from Kubernetes' documented rules, and share no code with decant.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::is_unreachable;
use crate::{history::History, objects::Object};

/// decant waits for nothing on a node that it finds unreachable. An eviction that it decided on then may take this long
/// to reach the API server while a fault delays decant's requests.
const DECISIONS_LAST: Duration = Duration::from_secs(20);

/// Returns how many pods `amount` stands for, which is a number or a percentage of `replicas`, in hundredths of a pod.
fn hundredths(amount: &Value, replicas: u64) -> u64 {
    let percent = || amount.as_str()?.trim_end_matches('%').parse::<u64>().ok();
    amount.as_u64().map(|pods| pods * 100).or_else(|| Some(percent()? * replicas)).unwrap_or_default()
}

/// Returns the fewest pods that must stay ready, and the most pods that may exist and not be terminating.
fn limits(workload: &Value) -> (u64, u64) {
    let (replicas, strategy) = (workload["spec"]["replicas"].as_u64().unwrap_or(1), &workload["spec"]["strategy"]);
    match strategy.text("/type") {
        "Recreate" => (0, replicas),
        "RollingUpdate" => {
            let amount = |field: &str| hundredths(&strategy["rollingUpdate"][field], replicas);
            (replicas.saturating_sub(amount("maxUnavailable") / 100), replicas + amount("maxSurge").div_ceil(100))
        }
        _ => (replicas.saturating_sub(1), replicas),
    }
}

/// Checks that no ready pod of `workload` was removed from a cordoned node if that left too few ready pods, and that
/// the workload never had too many pods. `history` must record Nodes and pods. Returns how many removals were judged.
///
/// `workload` is a Deployment or a StatefulSet as the API server returned it. The check assumes that the workload has
/// no PodDisruptionBudget and was never edited, that every replacement could start, and that decant may surge.
pub fn check_availability(history: &History, workload: &Value) -> Result<usize> {
    let (fewest, most) = limits(workload);
    let is_own = |pod: &&Value| {
        pod["metadata"]["namespace"] == workload["metadata"]["namespace"]
            && pod["metadata"]["labels"]["app"] == workload.name()
    };
    let (mut ready, mut judged) = (HashSet::new(), 0);
    let mut unreachable_at = HashMap::<String, Instant>::new();
    let mut is_still_unreachable = HashSet::new();
    let mut excused = Vec::<Instant>::new();
    let mut timeline = Vec::<(Instant, String)>::new();
    let replayed = history.replay(|change, world| {
        let (object, now) = (&*change.object, change.seen_at);
        let is_recent = |at: &Instant| now.saturating_duration_since(*at) < DECISIONS_LAST;
        if object["kind"] == "Node" {
            if is_still_unreachable.remove(object.name()) {
                unreachable_at.insert(object.name().to_owned(), now);
            }
            is_still_unreachable.extend(is_unreachable(object).then(|| object.name().to_owned()));
        }
        if object["kind"] != "Pod" || !is_own(&object) {
            return Ok(());
        }
        let node = object.text("/spec/nodeName");
        let is_removed = change.deleted || object.is_deleting();
        timeline.push((now, describe(object, is_removed, is_still_unreachable.contains(node))));
        let living = world.all("Pod").filter(is_own).filter(|pod| !pod.is_deleting()).count() as u64;
        ensure!(living <= most, "{} had {living} pods, and its rolling update allows {most}", workload.name());

        let was_ready = ready.remove(object.uid());
        ready.extend((!is_removed && object.is("Ready")).then(|| object.uid().to_owned()));
        if !(was_ready && is_removed && world.all("Node").any(|own| own.name() == node && own.is_cordoned())) {
            return Ok(());
        }
        if is_still_unreachable.contains(node) || unreachable_at.get(node).is_some_and(is_recent) {
            // decant may have decided on another eviction before this one took effect, so the pod still counts.
            excused.push(now);
            return Ok(());
        }
        let left = (ready.len() + excused.iter().filter(|at| is_recent(at)).count()) as u64;
        ensure!(
            left >= fewest,
            "the removal of {} left {left} pods ready, and its rolling update keeps {fewest}",
            object.name()
        );
        judged += 1;
        Ok(())
    });
    replayed.with_context(|| {
        let end = timeline.last().map_or_else(Instant::now, |(at, _)| *at);
        let lines = timeline.iter().map(|(at, pod)| format!("{:.1?} earlier: {pod}", end.duration_since(*at)));
        format!("the pods of {} changed as follows:\n{}", workload.name(), lines.collect::<Vec<_>>().join("\n"))
    })?;
    Ok(judged)
}

/// Describes a pod for the timeline of a failed check.
fn describe(pod: &Value, is_removed: bool, is_on_an_unreachable_node: bool) -> String {
    let states = [(pod.is("Ready"), " ready"), (is_removed, " removed"), (is_on_an_unreachable_node, " unreachable")];
    let states: String = states.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
    let surge = pod["metadata"]["annotations"]["decant.dev/surged"].as_str().unwrap_or_default();
    format!("{} on {}{states} {surge}", pod.name(), pod.text("/spec/nodeName"))
}
