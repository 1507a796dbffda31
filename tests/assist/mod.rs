//! Assist, which keeps applications up through the drains that other tools make.

mod drains;
mod webhook;

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use decant_lab::{
    api::block_on,
    assist::{ASSISTED_DRAINS, FLAGS, Service, try_to_evict},
    controller::Controller,
    objects::RECORDS,
};

use crate::support::*;

/// A lab with the webhook, and two replicas behind a stand-in for its Service. The scene's controller is the leader.
pub struct Install {
    pub scene: Scene,
    service: Service,
    standby: Arc<Controller>,
}

/// The install of the scenarios that disturb neither the replicas nor the webhook.
pub static SHARED: LazyLock<Install> = LazyLock::new(Install::start);

impl Install {
    fn start() -> Self {
        let scene = Scene::without_controller();
        let service = scene.lab.install_assist(Path::new(DECANT)).unwrap();
        scene.start_controller(&FLAGS);
        let standby = Arc::new(scene.lab.spawn_controller(Path::new(DECANT), &scene.lab.server, &FLAGS).unwrap());
        service.route_to([&*scene.controller(), &standby]).unwrap();
        scene.controller().await_log("assisting").unwrap();
        // A replica's port is open before the replica has read the certificate.
        scene.wait("the standby to serve", || scene.lab.call_webhook(&standby, &post("")).ok());
        // The API server reads the webhook's certificate authority through a cache, and skips the webhook until then.
        let absent = json!({"metadata": {"namespace": "default", "name": "absent"}});
        scene.wait("the API server to call the webhook", || {
            scene.try_to_evict(&absent);
            let allowed =
                |replica: &Controller| replica.metric("decant_assist_answers_total{answer=\"allowed\"}").unwrap();
            [allowed(&scene.controller()), allowed(&standby)].into_iter().flatten().find(|answers| *answers > 0.0)
        });
        Self { scene, service, standby }
    }
}

fn shared() -> Scene {
    SHARED.scene.another()
}

fn post(body: &str) -> Vec<u8> {
    format!("POST / HTTP/1.1\r\nHost: decant\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        .into()
}

impl Scene {
    fn kubectl_drain(&self, node: &Value) {
        self.lab.kubectl(&["drain", node.name(), "--timeout=3m"]).unwrap();
    }

    fn cordon(&self, node: &Value, is_cordoned: bool) {
        self.patch(node, spec(json!({"unschedulable": is_cordoned})));
    }

    /// Returns the message of the refusal, or `None` if the pod was evicted.
    fn try_to_evict(&self, pod: &Value) -> Option<String> {
        block_on(try_to_evict(&self.lab.api, pod)).unwrap()
    }

    fn assisted_drain(&self, node: &Value) -> Option<Value> {
        self.lab.api.get(&format!("{ASSISTED_DRAINS}/{}", node.name())).unwrap()
    }

    /// Waits until the other tool's drain of `node` has ended, and returns the spec of its DrainRecord.
    pub fn record_of(&self, node: &Value) -> Value {
        let is_own = |record: &Value| record["spec"]["nodeName"] == node.name();
        let record = self.wait("a record", || self.lab.api.list(RECORDS).unwrap().into_iter().find(is_own));
        self.wait("the AssistedDrain to go", || self.assisted_drain(node).is_none().then_some(()));
        record["spec"].clone()
    }

    /// Creates a node with a lone replica whose replacement cannot start until the returned spare node is uncordoned.
    /// The Node's label shows an autoscaler, so decant keeps waiting. Returns the node, the pod and the spare node.
    fn lone_replica_with_no_room(&self, name: &str, fields: Value) -> [Value; 3] {
        let node = self.node_with(name, labelled("karpenter.sh/nodepool", "default").with(labelled("for", name)));
        let here = template(spec(json!({"nodeSelector": {"for": name}})));
        self.workload("Deployment", name, 1, here.with(fields));
        let spare =
            self.node_with(&format!("{name}-spare"), spec(json!({"unschedulable": true})).with(labelled("for", name)));
        [node, self.pods(name).remove(0), spare]
    }

    /// Keeps requesting the pod's eviction until decant has surged the pod. Every request must be refused.
    fn ask_until_surged(&self, pod: &Value) {
        self.wait("the surge", || {
            assert_contains(&self.try_to_evict(pod).expect("a refusal"), "decant refuses this eviction until");
            is_surged(&self.now(pod)).then_some(())
        });
    }

    fn evictions_by_decant(&self) -> usize {
        self.requests().iter().filter(|request| request.is_eviction()).count()
    }
}

fn is_surged(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["decant.dev/surged"].is_string()
}
