//! Connects the rollout controller to the rest of decant. NodeRollouts are one kind of requester, which is anything
//! that creates a NodeDrain and later deletes it. This file describes that requester, starts the controller, and
//! decides which rollouts to enqueue when an object in a store (a watch cache) changes.

use std::{collections::HashSet, sync::Arc};

use decant_api::{NodeDrain, NodeRollout, Purpose, names};
use decant_core::{Cached, Custom, ObjectRef, text};
use decant_rules::model::{Node, OnNode, kinds};
use decant_runtime::{Queue, Store, clock};
use futures::future::LocalBoxFuture;
use serde_json::json;

use super::{gauges, marks, protection, requests, state::Rollouts};
use crate::{
    cluster::{Cluster, undecodable},
    controllers::requesters::requester::{Requester, RequesterTask, SettingChange, TaskContext, kubectl_patch},
};

/// The requester of the NodeDrains that NodeRollouts create.
pub struct Rollout;

impl Requester for Rollout {
    fn label(&self) -> &'static str {
        requests::LABEL
    }

    fn describe(&self, drain: &NodeDrain) -> String {
        format!("NodeRollout {}", rollout_name(drain))
    }

    fn how_to_cancel(&self, drain: &NodeDrain) -> Option<String> {
        Some(format!("decant rollout skip {} {}", rollout_name(drain), drain.spec.node_name))
    }

    fn purpose_of_cancelling(&self) -> &'static str {
        "have the rollout go on without this node"
    }

    fn how_to_change(&self, drain: &NodeDrain, change: SettingChange) -> String {
        kubectl_patch("noderollout", rollout_name(drain), &json!({"drain": change.spec()}))
    }

    /// Messages do not suggest forcing the drain, because the setting would apply to every node of the rollout.
    fn offers_force(&self) -> bool {
        false
    }

    fn task(&self, context: &TaskContext) -> Option<Box<dyn RequesterTask>> {
        Some(Box::new(RolloutTask {
            cluster: context.cluster.clone(),
            job_namespace: context.settings.job_namespace.clone(),
        }))
    }
}

/// Returns the name of the drain's rollout, or the placeholder `NAME` if the annotation is not a valid object name. An
/// annotation can contain anything, and the name ends up in commands that people paste into a shell.
fn rollout_name(drain: &NodeDrain) -> &str {
    drain.annotation(names::ROLLOUT).filter(|name| text::is_object_name(name)).unwrap_or("NAME")
}

/// The task that runs the rollout controller. It watches NodeRollouts by itself, and does not add their store to those
/// that the leader waits for. An install whose CRDs or RBAC roles predate NodeRollouts can therefore still drain nodes.
struct RolloutTask {
    cluster: Arc<Cluster>,
    job_namespace: String,
}

impl RequesterTask for RolloutTask {
    fn run(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let (cluster, queue) = (self.cluster.clone(), Queue::default());
            let store = Arc::new(Store::new(&cluster.client, kinds::rollouts()).optional());
            let _gauges = gauges::export(&cluster, &store);
            let rollouts = Rollouts {
                cluster,
                store: store.clone(),
                job_namespace: self.job_namespace.clone(),
                queue: queue.handle(),
                leader_node: tokio::sync::OnceCell::new(),
                leading_since: clock::now(),
                removed_nodes: parking_lot::Mutex::default(),
            };
            let reconcile = async {
                store.until(|| store.is_loaded()).await;
                let report = undecodable::report(&store, &self.cluster.events);
                tokio::join!(enqueue_on_changes(&rollouts), report, self.cluster.run(queue, &rollouts));
            };
            tokio::join!(store.follow(), reconcile);
        })
    }
}

async fn enqueue_on_changes(Rollouts { cluster, store, queue, removed_nodes, .. }: &Rollouts) {
    let note_end_of = |drain: &NodeDrain| {
        let is_gone = cluster.nodes.get(&drain.spec.node_name).is_none_or(|node| !drain.is_for(&node));
        if drain.spec.purpose == Purpose::Removal && is_gone {
            let (rollouts, mut removed) = (store.all(), removed_nodes.lock());
            removed.extend(drain.node_uid().cloned());
            let active = || rollouts.iter().flat_map(|rollout| &rollout.status).flat_map(|status| &status.active);
            removed.retain(|uid| active().any(|entry| entry.node_uid == *uid));
        }
    };
    let enqueue_for_drain = |drain: &NodeDrain| {
        requests::rollout_of(drain).into_iter().for_each(|name| queue.enqueue(ObjectRef::new(name)));
    };
    let enqueue_each = || store.all().iter().for_each(|rollout| queue.enqueue(rollout.object_ref()));
    let enqueue_all = || {
        enqueue_each();
        cluster.drains.all().iter().for_each(|drain| enqueue_for_drain(drain));
        let nodes = cluster.nodes.all();
        nodes
            .iter()
            .flat_map(|node| [protection::owner(node), marks::booked_by(node)])
            .flatten()
            .for_each(|name| queue.enqueue(ObjectRef::new(name)));
    };
    let enqueue_for_node = |node: &Node| {
        let is_concerned = |rollout: &&Arc<NodeRollout>| {
            let has_its_result = node.meta.annotations.has(&marks::result_key(rollout.name()));
            let is_kept = rollout.status.iter().flat_map(|status| &status.kept_cordons).any(|kept| kept == node.name());
            node.meta.labels.selected_by(&rollout.spec.node_selector)
                || has_its_result
                || is_kept
                || marks::booked_by(node) == Some(rollout.name())
                || rollout.taken_nodes().any(|taken| taken == node.name())
        };
        store.all().iter().filter(is_concerned).for_each(|rollout| queue.enqueue(rollout.object_ref()));
    };
    // `subscribe` calls its first function at the start and whenever anything in the store may have changed. It calls
    // the second with the old and the new version of each object that changes.
    tokio::join!(
        // When a rollout takes or frees a node, the other rollouts of that node are enqueued too, since they may be
        // waiting for it. No other change of a rollout's status concerns the other rollouts.
        store.subscribe(enqueue_all, |old, new| {
            old.into_iter().chain(new).for_each(|rollout| queue.enqueue(rollout.object_ref()));
            let (Some(old), Some(new)) = (old, new) else { return enqueue_each() };
            let [before, after] = [old, new].map(|rollout| rollout.taken_nodes().collect::<HashSet<_>>());
            let changed = before.symmetric_difference(&after).filter_map(|name| cluster.nodes.get(name));
            changed.for_each(|node| enqueue_for_node(&node));
        }),
        cluster.nodes.subscribe(enqueue_each, |old, new| old.into_iter().chain(new).for_each(enqueue_for_node)),
        cluster.drains.subscribe(enqueue_all, |old, new| {
            old.into_iter().for_each(note_end_of);
            old.into_iter().chain(new).for_each(enqueue_for_drain);
            if let Some(node) = new.or(old).and_then(|drain| cluster.nodes.get(&drain.spec.node_name)) {
                enqueue_for_node(&node);
            }
        }),
        // A returning node no longer waits for the pod of a DaemonSet that is gone.
        cluster.daemon_sets.subscribe(enqueue_each, |_, new| {
            if new.is_none() {
                enqueue_each();
            }
        }),
        // No node starts while one of these stores is out of date. The rollouts are therefore enqueued when such a
        // store catches up, but not when an object in it changes.
        cluster.policies.subscribe(enqueue_each, |_, _| {}),
        cluster.budgets.subscribe(enqueue_each, |_, _| {}),
        cluster.namespaces.subscribe(enqueue_each, |_, _| {}),
        cluster.lock.subscribe(enqueue_each, |_, _| {}),
    );
}
