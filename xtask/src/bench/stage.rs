//! This module defines the benchmark's scenarios. It creates the Nodes, pods and PodDisruptionBudgets (PDBs) that a
//! scenario starts from, and deletes them afterwards.

use anyhow::Result;
use decant_lab::{
    Lab,
    objects::{self, DRAINS, MACHINES, NODES, Object, START_MS, STOP_MS},
    wait,
};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    /// One node with 30 pods is drained.
    Plain,
    /// One node is drained that runs six replicas of a Deployment, under a PDB with `maxUnavailable: 1`.
    Budget,
    /// This many nodes, with 10 pods each, are drained at once.
    Fleet(usize),
    /// The drains of three nodes that a PDB blocks are requested first, and then a node with 30 pods is drained.
    BehindBlocked,
    /// One node has three pods that a PDB never allows to be evicted.
    Blocked,
    ControlPlane,
    /// The nodes have pods that stop as soon as they are evicted.
    Idle {
        nodes: usize,
        pods_each: usize,
    },
}

impl Scenario {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Budget => "budget",
            Self::Fleet(_) => "fleet",
            Self::BehindBlocked => "behind blocked",
            Self::Blocked => "blocked",
            Self::ControlPlane => "control plane",
            Self::Idle { .. } => "idle",
        }
    }
}

/// A stage is the set of objects that one run of a scenario uses.
pub struct Stage<'a> {
    pub lab: &'a Lab,
    pub scenario: Scenario,
    pub namespace: String,
    /// The drains of these Nodes are requested first, and never finish because a PDB blocks them.
    pub blocked: Vec<Value>,
    /// The benchmark measures how long the drains of these Nodes take.
    pub timed: Vec<Value>,
}

impl<'a> Stage<'a> {
    pub fn set(lab: &'a Lab, scenario: Scenario) -> Result<Self> {
        let namespace = format!("run-{:08x}", fastrand::u32(..));
        lab.api.create(&objects::namespace(&namespace))?;
        let mut stage = Self { lab, scenario, namespace, blocked: Vec::new(), timed: Vec::new() };
        match scenario {
            Scenario::Plain => stage.timed = stage.nodes("plain", 1, 30)?,
            Scenario::Fleet(nodes) => stage.timed = stage.nodes("fleet", nodes, 10)?,
            Scenario::Idle { nodes, pods_each } => stage.timed = stage.nodes("idle", nodes, pods_each)?,
            Scenario::ControlPlane => stage.timed = stage.nodes("control", 3, 1)?,
            Scenario::Blocked | Scenario::BehindBlocked => {
                let (nodes, pods) = if scenario == Scenario::Blocked { (1, 3) } else { (3, 1) };
                stage.blocked = stage.nodes("held", nodes, pods)?;
                stage.guard("held", json!({"minAvailable": 3}), 3)?;
                stage.timed = if scenario == Scenario::Blocked { Vec::new() } else { stage.nodes("plain", 1, 30)? };
            }
            Scenario::Budget => {
                stage.timed = stage.nodes("web", 1, 0)?;
                let template = json!({"metadata": {"annotations": {START_MS: "500", STOP_MS: "500"}}, "spec": {"nodeSelector": {"run": stage.namespace}}});
                lab.api.create(
                    &objects::workload("Deployment", &stage.namespace, "web", Some(6))
                        .with(json!({"spec": {"template": template}})),
                )?;
                stage.guard("web", json!({"maxUnavailable": 1}), 6)?;
                stage.nodes("spare", 1, 0)?;
            }
        }
        wait::until("the pods to run", || {
            Ok(lab.api.list(&format!("{}?fieldSelector=status.phase=Pending", stage.pods()))?.is_empty().then_some(()))
        })?;
        Ok(stage)
    }

    pub fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    pub fn budgets(&self) -> String {
        objects::budgets_in(&self.namespace)
    }

    fn nodes(&self, app: &str, count: usize, pods_each: usize) -> Result<Vec<Value>> {
        let names: Vec<_> = (0..count).map(|n| format!("{}-{app}-{n}", self.namespace)).collect();
        let node = if self.scenario == Scenario::ControlPlane { objects::control_plane_node } else { objects::node };
        self.lab.api.create_all(
            names
                .iter()
                .map(|name| node(name).with(json!({"metadata": {"labels": {"run": self.namespace, "app": app}}}))),
        )?;
        let stop = if matches!(self.scenario, Scenario::Idle { .. }) { "0" } else { "1200" };
        let pod = |node: &String, n| {
            let metadata = json!({"labels": {"app": app}, "annotations": {STOP_MS: stop}});
            objects::pod(&self.namespace, &format!("{node}-{n}"), node).with(json!({"metadata": metadata}))
        };
        self.lab.api.create_all(names.iter().flat_map(|node| (0..pods_each).map(|n| pod(node, n))))?;
        self.lab.api.list(&format!("{NODES}?labelSelector=run={},app={app}", self.namespace))
    }

    /// Creates a PDB for `app` with the fields in `limit`, and waits until the PDB counts `healthy` pods as healthy.
    fn guard(&self, app: &str, limit: Value, healthy: usize) -> Result<()> {
        let budget = self.lab.api.create(&objects::budget(&self.namespace, app, limit))?;
        wait::until("the budget", || {
            Ok(self.lab.api.get(&budget.path())?.filter(|budget| budget["status"]["currentHealthy"] == healthy))
        })
        .map(drop)
    }

    /// Creates a Machine for each blocked or timed Node, and waits until decant has linked every Machine to its Node.
    pub fn adopt(&self) -> Result<()> {
        self.lab.api.create_all(self.blocked.iter().chain(&self.timed).map(|node| objects::machine(node.name())))?;
        wait::until("the Machines", || {
            Ok(self.lab.api.list(MACHINES)?.iter().all(|machine| machine.is("NodeLinked")).then_some(()))
        })
    }

    pub fn clear(self) -> Result<()> {
        let api = &self.lab.api;
        api.delete(&format!("/apis/apps/v1/namespaces/{}/deployments", self.namespace))?;
        api.delete(&self.budgets())?;
        api.delete(&format!("{NODES}?labelSelector=run={}", self.namespace))?;
        api.call("DELETE", &self.pods(), &json!({"gracePeriodSeconds": 0}))?;
        api.delete(DRAINS)?;
        wait::until("decant to clear up", || {
            Ok((api.list(DRAINS)?.is_empty() && api.list(MACHINES)?.is_empty()).then_some(()))
        })?;
        wait_for_quiet(self.lab).map(drop)
    }
}

/// Waits until the audit log shows that decant has sent almost nothing for a moment. The wait lets decant finish
/// sending the Events that it has queued.
pub fn wait_for_quiet(lab: &Lab) -> Result<()> {
    let size = || Ok::<_, anyhow::Error>(std::fs::metadata(lab.sandbox.path("audit.log"))?.len());
    wait::until("quiet", || {
        let before = size()?;
        std::thread::sleep(std::time::Duration::from_millis(300));
        // The renewal of a Lease or a watch continues even when decant is idle. Such a renewal adds less than a few
        // kilobytes to the audit log, so that much growth is tolerated.
        Ok((size()? - before < 2500).then_some(()))
    })
}
