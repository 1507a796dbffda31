//! Writing a change of marks to a Node, with the events that go with it.

use std::sync::Arc;

use super::{
    contests::Contests,
    marks::{self, Change, Wanted},
    node_conditions,
};
use crate::{
    api::{self, EventReason, NodeDrain, names},
    cluster::{
        Caches, Custom, Error, Event, Query, Result,
        objects::{CORDONS, Mark, Node, Writers},
    },
    text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marked {
    Unchanged,
    Written,
    /// The patch failed, and is to be tried again at once with fewer marks.
    Refused,
}

/// [`mark`], less the marks that something else keeps taking off or refusing.
pub async fn mark_with_backoff(
    caches: &Caches,
    node: &Node,
    mut wanted: Wanted,
    drains: &[Arc<NodeDrain>],
    contests: &mut Contests,
) -> Result<Marked> {
    let withheld = contests.withhold(node, &mut wanted, api::now());
    for mark in &withheld {
        if let Some(cause) = contests.missing_cause(*mark) {
            let message = blame(caches, node, *mark).await;
            caches.events.on_node(node, &Event::warning(EventReason::MarkContested, &message));
            *cause = Some(message);
        }
    }
    // Whatever takes the cordon off may take decant's record with it, and writing that alone would be the same fight.
    if CORDONS.iter().any(|cordon| withheld.contains(cordon)) && !node.is_held() {
        return Ok(Marked::Unchanged);
    }
    let mut adding = marks::change(node, &wanted, api::now()).map(|change| change.added).unwrap_or_default();
    adding.remove(&Mark::Conditions);
    match mark(caches, node, &wanted, drains).await {
        Ok(false) => Ok(Marked::Unchanged),
        Ok(true) => {
            adding.into_iter().for_each(|mark| contests.note_added(mark, api::now()));
            Ok(Marked::Written)
        }
        Err(error) => {
            adding.retain(|mark| !CORDONS.contains(mark));
            let is_objected_to =
                matches!(error, Error::Undone(_)) || (!error.is_stale() && matches!(error.code(), Some(400..429)));
            if adding.is_empty() || !is_objected_to {
                return Err(error);
            }
            for mark in adding {
                contests.note_refused(mark, format!("{} cannot be added: {error}", mark.path_and_name().1), api::now());
            }
            Ok(Marked::Refused)
        }
    }
}

async fn blame(caches: &Caches, node: &Node, mark: Mark) -> String {
    let (path, name) = mark.path_and_name();
    // The names are only for people, so a read that fails leaves them out.
    let writers = caches.cluster.get::<Writers>(&Query::NODES, node.name()).await.ok().flatten();
    let suspects = match writers.as_ref().map(|writers| writers.suspects(path)).unwrap_or_default().as_slice() {
        [] => "the audit log shows what".to_owned(),
        managers => format!("the Node's other writers, likeliest first, are {}", text::list(managers, 3)),
    };
    format!("something keeps taking {name} off ({suspects}); have it leave this Node alone")
}

/// Makes the Node as wanted on behalf of `drains`. Returns whether that took a write.
pub async fn mark(caches: &Caches, node: &Node, wanted: &Wanted, drains: &[Arc<NodeDrain>]) -> Result<bool> {
    let Some(change) = marks::change(node, wanted, api::now()) else { return Ok(false) };
    if change.removed.contains(&Mark::Conditions) && Mark::Conditions.is_on(node) {
        // They go first, while the record still says that they are decant's.
        node_conditions::remove(&caches.nodes, node).await?;
        return Ok(true);
    }
    caches.nodes.patch(node, change.patch.clone()).await?;
    let stored = caches.nodes.get(node.name()).filter(|stored| stored.meta.uid == node.meta.uid);
    if let Some(left) = stored.and_then(|stored| marks::change(&stored, wanted, api::now())).filter(|left| {
        left.added.iter().any(|mark| *mark != Mark::Conditions && change.added.contains(mark))
            || !left.removed.is_empty()
    }) {
        return Err(Error::Undone(text::list(
            left.added.iter().chain(&left.removed).filter(|mark| **mark != Mark::Conditions),
            5,
        )));
    }
    for event in events(node, wanted, &change, drains) {
        caches.events.on_node(node, &event);
    }
    Ok(true)
}

fn events(node: &Node, wanted: &Wanted, change: &Change, drains: &[Arc<NodeDrain>]) -> Vec<Event> {
    let names = text::list(drains.iter().map(|drain| drain.name()), 5);
    let was_lifted = |drain: &Arc<NodeDrain>| drain.is_cordoned() && change.added.contains(&drain.spec.cordon.into());
    let mut events = Vec::new();
    if node.is_held() && drains.iter().any(was_lifted) {
        let message = format!(
            "the cordon was lifted while NodeDrain {names} holds the node, so decant put it back; to cancel, delete the \
             NodeDrain or, if a Machine made it, annotate the Machine {}",
            names::KEEP_NODE,
        );
        events.push(Event::warning(EventReason::Cordon, message));
    } else if wanted.held && (!node.is_held() || CORDONS.iter().any(|mark| change.added.contains(mark))) {
        let why = drains.iter().find_map(|drain| drain.spec.reason.as_ref()).map(|reason| format!(": {reason}"));
        events.push(Event::normal(
            EventReason::Cordon,
            format!("cordoned for NodeDrain {names}{}", why.unwrap_or_default()),
        ));
    }
    for mark in change.handed_over.iter().filter(|mark| mark.is_on(node)) {
        let lift = marks::how_to_lift(*mark, node.name());
        events.push(if drains.is_empty() {
            Event::warning(
                EventReason::CordonKept,
                format!("its NodeDrain vanished without a release, so the cordon stays; to lift it, {lift}"),
            )
        } else {
            Event::normal(
                EventReason::CordonKept,
                format!("NodeDrain {names} was released and left its cordon; to lift it, {lift}"),
            )
        });
    }
    if node.is_held() && !wanted.held && change.handed_over.is_empty() {
        let stays = CORDONS.iter().any(|mark| mark.is_on(node) && !change.removed.contains(mark));
        let outcome = if stays { "a cordon that is not decant's stays" } else { "the node is back in service" };
        events.push(Event::normal(EventReason::Uncordon, format!("NodeDrain {names} was released; {outcome}")));
    }
    events
}
