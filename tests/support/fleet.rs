//! A management cluster with another system's Machines, and the cluster that has their Nodes.

use std::{fs, sync::LazyLock};

pub use decant_lab::foreign::{DRAINED_BY, HOLD_HOST, HOOK, MachineApi, SERVE, kubeconfig_secret};
use decant_lab::{Options, foreign::MachineController};

use super::*;

pub const DRAINED: &str = "decant.dev/Drained";

pub struct Fleet {
    pub management: Scene,
    pub workload: Scene,
    pub api: MachineApi,
    /// Labelled to be served. For OpenShift, it is the namespace.
    pub cluster: Value,
    _controller: MachineController,
}

/// It has both overlays' rights, and no Machine CRD of decant's.
static MANAGEMENT: LazyLock<Scene> = LazyLock::new(|| {
    let s = Scene::without_install();
    s.lab.kubectl(&["apply", "-k", "config/openshift/"]).unwrap();
    s.lab.kubectl(&["apply", "-f", "config/cluster-api/rbac.yaml"]).unwrap();
    s.lab.kubectl(&["-n", "decant-system", "delete", "deployment", "decant"]).unwrap();
    s.lab.install_machine_api(MachineApi::ClusterApi).unwrap();
    s.lab.install_machine_api(MachineApi::OpenShift).unwrap();
    s.start_controller(&[
        "--serve-machines=cluster-api,openshift",
        "--annotation-protocols=openshift",
        "--log-level=debug",
    ]);
    s
});

/// Each scenario's Cluster is this one cluster under another name. The first keeps its engine, whatever befalls the rest.
static WORKLOAD: LazyLock<Fleet> = LazyLock::new(|| {
    let fleet = Fleet::of(MANAGEMENT.another(), Scene::without_install(), MachineApi::ClusterApi);
    fleet.host("first", none());
    fleet.engine_in(&fleet.workload);
    fleet
});

impl Fleet {
    pub fn shared() -> Self {
        Self::of(Self::shared_management(), Self::shared_workload(), MachineApi::ClusterApi)
    }

    pub fn openshift() -> Self {
        Self::of(Self::shared_management(), Self::shared_management(), MachineApi::OpenShift)
    }

    pub fn shared_management() -> Scene {
        MANAGEMENT.another()
    }

    pub fn shared_workload() -> Scene {
        WORKLOAD.workload.another()
    }

    /// A lab of its own with the usual install, and no controller yet.
    pub fn own_management() -> Scene {
        Scene::without_install_on(Options { install: true, bare: true, ..Options::default() })
    }

    pub fn of(management: Scene, workload: Scene, api: MachineApi) -> Self {
        let (m, served) = (&management, labelled(SERVE, "true"));
        let cluster = if api == MachineApi::OpenShift {
            m.patch(&objects::namespace(&m.id), served)
        } else {
            m.create(kubeconfig_secret(&m.id, &m.id, admin_kubeconfig(&workload, &workload.lab.server)));
            m.create(api.cluster(&m.id, &m.id).with(served))
        };
        let controller = m.lab.run_machine_controller(api, &m.id, &workload.lab);
        Self { management, workload, api, cluster, _controller: controller }
    }

    pub fn set_kubeconfig(&self, text: &str) {
        let secret = kubeconfig_secret(&self.management.id, &self.management.id, text);
        self.management.patch(&secret, secret.clone());
    }

    pub fn node(&self, short: &str, fields: Value) -> Value {
        let id = spec(json!({"providerID": format!("lab://{}", self.workload.name(short))}));
        self.workload.node_with(short, id.with(fields))
    }

    /// It stops before its host is ended.
    pub fn machine(&self, node: &Value, fields: Value) -> Value {
        let m = &self.management;
        let machine = m.create(self.api.machine(&m.id, node.name()).with(annotated(HOLD_HOST, "")).with(fields));
        m.patch_status(&machine, json!({"nodeRef": {"name": node.name()}}));
        machine
    }

    /// A Node, and its Machine once that has the hook.
    pub fn host(&self, short: &str, of_machine: Value) -> (Value, Value) {
        let node = self.node(short, none());
        let machine = self.management.until(&self.machine(&node, of_machine), has_hook);
        (node, machine)
    }

    /// A deleted Machine whose drain a budget blocks: the Node, the Machine, the pod and the budget.
    pub fn blocked(&self, short: &str, of_machine: Value) -> [Value; 4] {
        let (node, machine) = self.host(short, of_machine);
        let (pod, budget) = self.workload.guarded_pod(short, &node);
        self.management.delete(&machine);
        self.workload.wait("its drain to be blocked", || {
            let drains = self.workload.lab.api.list(DRAINS).ok()?;
            drains
                .into_iter()
                .find(|drain| drain["spec"]["nodeName"] == node.name() && drain.reason("Drained") == "Blocked")
        });
        [node, machine, pod, budget]
    }

    /// Waits until decant's condition has this reason and these words.
    #[track_caller]
    pub fn reports(&self, machine: &Value, reason: &str, words: &str) -> Value {
        self.management
            .until(machine, |machine| machine.reason(DRAINED) == reason && machine.message(DRAINED).contains(words))
    }

    /// Waits until the Machine's own controller has passed the drain, and says how it did.
    #[track_caller]
    pub fn passed(&self, machine: &Value) -> String {
        let by = |machine: &Value| machine["metadata"]["annotations"][DRAINED_BY].as_str().map(str::to_owned);
        by(&self.management.until(machine, |machine| by(machine).is_some())).unwrap()
    }

    /// Waits until the node's NodeDrain holds it and evicts nothing.
    #[track_caller]
    pub fn suspended(&self, node: &Value) {
        self.workload.reports(&self.workload.drain_of(node), "CordonOnly");
        assert!(self.workload.now(node).is_cordoned());
    }

    pub fn end_host(&self, machine: &Value) {
        self.management.patch(machine, annotated(HOLD_HOST, Value::Null));
        self.management.gone(machine);
    }

    /// Waits until some engine has the Lease of that scene's cluster, and returns its identity.
    pub fn engine_in(&self, s: &Scene) -> String {
        self.management.wait("an engine", || engine_of(s))
    }
}

pub fn engine_of(s: &Scene) -> Option<String> {
    let lease = s.lab.api.get(&format!("{LEASES}/decant-leader")).unwrap()?;
    lease["spec"]["holderIdentity"].as_str().map(str::to_owned)
}

/// For the user `peer`, through `server`.
pub fn admin_kubeconfig(s: &Scene, server: &str) -> String {
    fs::read_to_string(s.lab.kubeconfig_for(server, &s.lab.user_token("peer")).unwrap()).unwrap()
}

pub fn has_hook(machine: &Value) -> bool {
    machine["metadata"]["annotations"][HOOK].is_string()
        || machine.each("/spec/lifecycleHooks/preDrain").contains(&json!({"name": "decant", "owner": "decant"}))
}
