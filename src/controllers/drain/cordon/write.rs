//! Sends the patch that changes a Node's marks, and records the events that describe the change. A mark is a cordon,
//! taint, label, annotation or condition that decant puts on a Node for a drain, and lists in the Node's annotation
//! `decant.dev/added` in order to remove it later.
//!
//! `CORDONS` are the two forms of cordon: `spec.unschedulable`, and a `NoSchedule` taint of decant's own. A deleted
//! drain is "released" when decant undoes its changes to the Node and removes its finalizer. A cordon that is "handed
//! over" stays on the Node, but is no longer recorded as decant's. A patch is "undone" when the API server accepts it
//! but the resulting Node lacks the change, as when a mutating webhook reverts it.

use std::sync::Arc;

use decant_api::{EventReason, NodeDrain, names};
use decant_core::{Custom, Error, Result, text};
use decant_rules::model::{CORDONS, Event, Mark, Node, Writers, kinds};
use decant_runtime::clock;
use serde_json::json;

use super::{
    backoff::MarkBackoff,
    marks::{MarkChange, WantedMarks, how_to_lift, mark_change},
};
use crate::cluster::Cluster;

/// The outcome of an attempt to update a Node's marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marked {
    /// No patch was sent, because none is needed or because the missing marks are waiting for their next try.
    Unchanged,
    Written,
    /// The patch was refused or undone, and the marks that it was to add, other than a cordon, are now delayed. The
    /// caller should try again at once, and the next patch will leave those marks out.
    Refused,
}

/// Like [`mark`], but delays the marks that something else keeps removing or refusing.
pub async fn mark_with_backoff(
    cluster: &Cluster,
    node: &Node,
    mut wanted: WantedMarks,
    drains: &[Arc<NodeDrain>],
    backoff: &mut MarkBackoff,
) -> Result<Marked> {
    backoff.forget_old(&wanted, clock::now());
    let withheld = backoff.withhold(node, &mut wanted, clock::now());
    for mark in &withheld {
        // A withheld mark is one whose next try is not due yet. `missing_cause` returns a place for the explanation
        // only if the mark has none, so the Node's writers are looked up, and the event is recorded, only once.
        if let Some(cause) = backoff.missing_cause(*mark) {
            let message = blame(cluster, node, *mark).await;
            cluster.events.on(node, &Event::warning(EventReason::MarkContested, &message));
            *cause = Some(message);
        }
    }
    // Whatever lifts the cordon may remove decant's annotations too, so the annotations wait for the cordon's next try.
    if CORDONS.iter().any(|cordon| withheld.contains(cordon)) && !node.is_out_of_service() {
        return Ok(Marked::Unchanged);
    }
    let mut adding = mark_change(node, &wanted, clock::now()).map(|change| change.added).unwrap_or_default();
    // This patch does not write conditions, so they do not count as tries.
    adding.retain(|mark| !mark.is_in_the_status());
    match mark(cluster, node, &wanted, drains).await {
        Ok(Marked::Written) => {
            adding.into_iter().for_each(|mark| backoff.note_added(mark, clock::now()));
            Ok(Marked::Written)
        }
        Ok(marked) => Ok(marked),
        Err(error) => {
            // A refused patch backs off only the marks that are not cordons. One patch carries all the marks, so an
            // objection to a label or taint would also block the cordon. A drain can continue without the other marks
            // but not without its cordon, so the next patch tries the cordon without them. If no other mark was being
            // added, the error is returned.
            adding.retain(|mark| !CORDONS.contains(mark));
            // A status from 400 to 428 means that the request itself was rejected, for example by a webhook. A conflict
            // or a deleted Node (`is_stale`), throttling (429) and server errors say nothing against the marks.
            let is_objected_to =
                matches!(error, Error::Undone(_)) || (!error.is_stale() && matches!(error.code(), Some(400..429)));
            if adding.is_empty() || !is_objected_to {
                return Err(error);
            }
            for mark in adding {
                backoff.note_refused(
                    mark,
                    format!("{} cannot be added: {error}", mark.path_and_name().1),
                    clock::now(),
                );
            }
            Ok(Marked::Refused)
        }
    }
}

/// Builds the message for a mark that keeps being removed, naming the Node's field managers that may be responsible.
async fn blame(cluster: &Cluster, node: &Node, mark: Mark) -> String {
    let (path, name) = mark.path_and_name();
    // The names only make the message more helpful, so they are left out if the read fails.
    let writers = cluster.client.get::<Writers>(&kinds::nodes(), node.name()).await.ok().flatten();
    let suspects = match writers.as_ref().map(|writers| writers.suspects(path)).unwrap_or_default().as_slice() {
        [] => "the audit log shows which client".to_owned(),
        managers => format!("the Node's other writers, likeliest first, are {}", text::list(managers, 3)),
    };
    format!("something keeps taking {name} off ({suspects}); make that client leave this Node alone")
}

/// Patches the Node towards the `wanted` marks on behalf of `drains`, which the events name. Fails with
/// [`Error::Undone`] if the API server accepts the patch but the resulting Node does not show the change.
pub async fn mark(cluster: &Cluster, node: &Node, wanted: &WantedMarks, drains: &[Arc<NodeDrain>]) -> Result<Marked> {
    let Some(change) = mark_change(node, wanted, clock::now()) else { return Ok(Marked::Unchanged) };
    let types = change.removed.iter().filter(|mark| mark.is_on(node)).flat_map(|mark| mark.condition_types());
    let deletions: Vec<_> = types.map(|r#type| json!({"type": r#type.to_string(), "$patch": "delete"})).collect();
    if !deletions.is_empty() {
        // The conditions are removed first, while the annotation `decant.dev/added` still records them as decant's. A
        // later call removes the other marks.
        cluster.nodes.patch_status(node, json!({"conditions": deletions})).await?;
        return Ok(Marked::Written);
    }
    cluster.nodes.patch(node, change.patch.clone()).await?;
    // The local cache now has the Node that the patch returned. If that Node still lacks a mark that was just added, or
    // has one that is to be removed, the patch was undone.
    let stored = cluster.nodes.get(node.name()).filter(|stored| stored.meta.uid == node.meta.uid);
    if let Some(left) = stored.and_then(|stored| mark_change(&stored, wanted, clock::now())).filter(|left| {
        left.added.iter().any(|mark| !mark.is_in_the_status() && change.added.contains(mark))
            || !left.removed.is_empty()
    }) {
        return Err(Error::Undone(text::list(
            left.added.iter().chain(&left.removed).filter(|mark| !mark.is_in_the_status()),
            5,
        )));
    }
    for event in events(node, wanted, &change, drains) {
        cluster.events.on(node, &event);
    }
    Ok(Marked::Written)
}

/// Returns the events for a `change` that has been written. `node` is the Node as it was before the patch.
fn events(node: &Node, wanted: &WantedMarks, change: &MarkChange, drains: &[Arc<NodeDrain>]) -> Vec<Event> {
    let names = text::list(drains.iter().map(|drain| drain.name()), 5);
    // The cordon was lifted if the drain's status says that the node is cordoned, and yet the patch had to add the
    // cordon.
    let was_lifted = |drain: &Arc<NodeDrain>| drain.is_cordoned() && change.added.contains(&drain.spec.cordon.into());
    let mut events = Vec::new();
    if node.is_out_of_service() && drains.iter().any(was_lifted) {
        let message = format!(
            "the cordon was lifted while NodeDrain {names} still needs it, so decant put it back; to cancel, delete the \
             NodeDrain or, if a Machine made it, annotate the Machine {}",
            names::KEEP_NODE,
        );
        events.push(Event::warning(EventReason::Cordon, message));
    } else if wanted.held && (!node.is_out_of_service() || CORDONS.iter().any(|mark| change.added.contains(mark))) {
        let why = drains.iter().find_map(|drain| drain.spec.reason.as_ref()).map(|reason| format!(": {reason}"));
        events.push(Event::normal(
            EventReason::Cordon,
            format!("cordoned for NodeDrain {names}{}", why.unwrap_or_default()),
        ));
    }
    for mark in change.handed_over.iter().filter(|mark| mark.is_on(node)) {
        let lift = how_to_lift(*mark, node.name());
        events.push(if drains.is_empty() {
            Event::warning(
                EventReason::CordonKept,
                format!(
                    "the node's NodeDrain vanished before decant released it, so the cordon stays; to lift it, {lift}"
                ),
            )
        } else {
            Event::normal(
                EventReason::CordonKept,
                format!("NodeDrain {names} was released and left its cordon; to lift it, {lift}"),
            )
        });
    }
    let returns_to_service = node.is_out_of_service() && !wanted.held;
    if returns_to_service && change.handed_over.is_empty() {
        let stays = CORDONS.iter().any(|mark| mark.is_on(node) && !change.removed.contains(mark));
        let outcome = if stays { "a cordon that is not decant's stays" } else { "the node is back in service" };
        events.push(Event::normal(EventReason::Uncordon, format!("NodeDrain {names} was released; {outcome}")));
    }
    events
}
