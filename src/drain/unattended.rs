//! Releasing deleted NodeDrains with no controller running, in the engine's order and by its own steps.

use std::time::Duration;

use super::{
    admission::Verdict,
    evict::{Evictor, Rooms},
    marking,
    roster::{self, Roster},
};
use crate::{
    api::{self, Blocker, NodeDrain},
    cluster::{Caches, Error, Query, Queue, Result},
    request::Requester,
};

/// Releases the deleted drains of a node, as `caches.drains` has them. `on_wait` hears what a surged pod waits for.
pub async fn release_unattended(caches: &Caches, name: &str, mut on_wait: impl FnMut(&[Blocker])) -> Result<()> {
    let queue = Queue::default();
    let rooms = Rooms::new(queue.waker());
    let evictor = Evictor::new(caches, &rooms, queue.waker());
    let mut site = None;
    let crd = caches.cluster.crd(&Query::DRAINS).await?;
    loop {
        let node = caches.nodes.refresh(name).await?;
        let mut roster = Roster::new(caches.drains_of(name), node.as_deref(), |drain| {
            drain.is_admitted().then_some(Verdict::Admitted)
        });
        roster.has_unreadable = caches.has_unreadable_drain(name);
        let step = async {
            if let Some(node) = node.as_deref().filter(|node| roster.leaving_from(node).next().is_some()) {
                if node.is_held() && roster.holders.is_empty() {
                    let site = site.get_or_insert_with(|| evictor.open(node));
                    site.pods.relist().await?;
                    let progress = evictor.advance(site, node, None, &[], api::now());
                    evictor.do_chores(site, node).await;
                    if !site.is_settled() {
                        on_wait(&progress.blockers);
                        tokio::time::sleep(Duration::from_millis(250)).await;
                        return Ok(false);
                    }
                }
                let leaving: Vec<_> = roster.leaving_from(node).cloned().collect();
                // The node of a Machine that is being forgotten returns to service all the same.
                let is_of_a_machine = |drain: &NodeDrain| Requester::of(drain).is_some_and(Requester::is_a_machine);
                let wanted =
                    roster.wanted_after(node, |drain| !is_of_a_machine(drain) && roster::keeps_cordon(drain, &crd));
                if marking::mark(caches, node, &wanted, &leaving).await? {
                    return Ok(false);
                }
            }
            // The control-plane lock needs no step: it is free once no NodeDrain names its holder.
            for drain in &roster.leaving {
                caches.drains.remove_finalizer(drain).await?;
            }
            Ok::<_, Error>(true)
        };
        match step.await {
            Ok(true) => return Ok(()),
            Err(error) if !error.is_stale() => return Err(error),
            _ => {}
        }
    }
}
