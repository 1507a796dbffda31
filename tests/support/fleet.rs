//! Sets up scenarios for the Machines of Cluster API and OpenShift. A [`Fleet`] pairs a management cluster, which has
//! the Machines, with the workload cluster that has their Nodes.

use std::{fs, sync::LazyLock};

pub use decant_lab::foreign::{DRAINED_BY, HOLD_HOST, HOOK, MachineApi, SERVE, kubeconfig_secret};
use decant_lab::{Options, foreign::MachineController};

use super::*;

pub const DRAINED: &str = "decant.dev/Drained";

pub struct Fleet {
    pub management: Scene,
    pub workload: Scene,
    pub api: MachineApi,
    /// The Cluster object, which has the label that asks decant to serve its Machines. OpenShift has no Cluster, so for
    /// OpenShift this field is the labelled Namespace.
    pub cluster: Value,
    _controller: MachineController,
}

/// The management cluster that scenarios share. decant has the permissions of both the Cluster API overlay and the
/// OpenShift overlay there, and decant's own Machine CRD is not installed.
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

/// The workload cluster that scenarios share. Each scenario's Cluster object refers to this same cluster under a
/// different name. The first Cluster is created here and is never removed, so that decant keeps running a drain
/// controller for the workload cluster, whatever happens to the other Clusters.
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

    /// Creates a scene on its own lab, which has the default install of decant but no running controller yet.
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

    /// Creates a Machine for `node`. When the Machine is deleted, a pre-terminate hook stops the deletion before the
    /// infrastructure is deleted, until [`Fleet::end_host`] is called.
    pub fn machine(&self, node: &Value, fields: Value) -> Value {
        let m = &self.management;
        let machine = m.create(self.api.machine(&m.id, node.name()).with(annotated(HOLD_HOST, "")).with(fields));
        m.patch_status(&machine, json!({"nodeRef": {"name": node.name()}}));
        machine
    }

    /// Creates a Node and its Machine, and returns both once decant has added its pre-drain hook to the Machine.
    pub fn host(&self, short: &str, of_machine: Value) -> (Value, Value) {
        let node = self.node(short, none());
        let machine = self.management.until(&self.machine(&node, of_machine), has_hook);
        (node, machine)
    }

    /// Creates and deletes a Machine whose drain is blocked by a PodDisruptionBudget (PDB). Returns the Node, the
    /// Machine, the pod and the PDB.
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

    /// Waits until the condition that decant sets on the Machine has `reason`, and a message that contains `words`.
    /// Returns the Machine.
    #[track_caller]
    pub fn reports(&self, machine: &Value, reason: &str, words: &str) -> Value {
        self.management
            .until(machine, |machine| machine.reason(DRAINED) == reason && machine.message(DRAINED).contains(words))
    }

    /// Waits until the stand-in for the Machine's own controller has passed the drain stage. Returns how it passed the
    /// stage, which is the value of the annotation [`DRAINED_BY`].
    #[track_caller]
    pub fn passed(&self, machine: &Value) -> String {
        let by = |machine: &Value| machine["metadata"]["annotations"][DRAINED_BY].as_str().map(str::to_owned);
        by(&self.management.until(machine, |machine| by(machine).is_some())).unwrap()
    }

    /// Waits until the node's NodeDrain only keeps the node cordoned and evicts nothing.
    #[track_caller]
    pub fn suspended(&self, node: &Value) {
        self.workload.reports(&self.workload.drain_of(node), "CordonOnly");
        assert!(self.workload.now(node).is_cordoned());
    }

    pub fn end_host(&self, machine: &Value) {
        self.management.patch(machine, annotated(HOLD_HOST, Value::Null));
        self.management.gone(machine);
    }

    /// Waits until a drain controller holds the leader Lease in the cluster of the scene `s`, and returns the Lease's
    /// `holderIdentity`.
    pub fn engine_in(&self, s: &Scene) -> String {
        self.management.wait("an engine", || engine_of(s))
    }
}

pub fn engine_of(s: &Scene) -> Option<String> {
    let lease = s.lab.api.get(&format!("{LEASES}/decant-leader")).unwrap()?;
    lease["spec"]["holderIdentity"].as_str().map(str::to_owned)
}

/// Returns the text of a kubeconfig that connects to `server` as the user `peer`, who is a cluster admin.
pub fn admin_kubeconfig(s: &Scene, server: &str) -> String {
    // The shared management cluster's controller may go on using this kubeconfig after the scenario has ended.
    s.lab.retire();
    fs::read_to_string(s.lab.kubeconfig_for(server, &s.lab.user_token("peer")).unwrap()).unwrap()
}

pub fn has_hook(machine: &Value) -> bool {
    machine["metadata"]["annotations"][HOOK].is_string()
        || machine.each("/spec/lifecycleHooks/preDrain").contains(&json!({"name": "decant", "owner": "decant"}))
}
