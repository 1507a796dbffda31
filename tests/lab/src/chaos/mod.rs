//! Rounds of Machine deletions under random faults. The seed fixes what is asked for and which faults come, though
//! not how they interleave with decant's work.

mod faults;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use self::faults::Replicas;
use crate::{
    Lab, Options, audit,
    history::History,
    objects::{self, DRAINS, MACHINES, NODES, Object, PODS, START_MS, STOP_MS},
    promises, wait,
};

const REPLICAS: usize = 6;
/// How long Kubernetes holds a budget's room for an eviction that was charged and then cut off.
const CHARGE_LASTS: Duration = Duration::from_secs(120);
const HOOKS: [&str; 2] = ["pre-drain.hook.decant.dev/chaos", "pre-terminate.hook.decant.dev/chaos"];

pub struct Plan {
    pub seed: u64,
    /// It stops after the round in which this many Nodes have been removed.
    pub deletions: usize,
    pub hosts_per_round: usize,
    pub time_limit: Duration,
}

/// Returns how many Nodes were removed, and how many faults came.
pub fn run(decant: &Path, plan: &Plan) -> Result<(usize, usize)> {
    println!("chaos: seed {}", plan.seed);
    let lab = Lab::start(Options { install: true, ..Options::default() })?;
    lab.kubectl(&["apply", "-k", "config/surge/"])?;
    // Without it the last control-plane Machine of a round could not go.
    lab.api.create(&objects::control_plane_node("anchor"))?;
    let (mut rng, mut replicas) = (Rng::with_seed(plan.seed), Replicas::start(&lab, decant)?);
    let (started, mut removed, mut faults) = (Instant::now(), 0, 0);
    for number in 1.. {
        ensure!(started.elapsed() < plan.time_limit, "out of time after {removed} deletions");
        let round = Round::prepare(&lab, format!("round{number:03}"), plan.hosts_per_round, &mut rng)?;
        let met = round
            .play(&mut replicas, &mut rng)
            .with_context(|| format!("seed {}, {}\n{}", plan.seed, round.name, replicas.last_words()))?;
        (removed, faults) = (removed + round.hosts.iter().filter(|host| host.goes()).count(), faults + met.len());
        println!("{}: {removed} deletions in {:.0?}; {}", round.name, started.elapsed(), met.join(", "));
        if removed >= plan.deletions {
            break;
        }
    }
    Ok((removed, faults))
}

#[derive(Clone, Copy, PartialEq)]
enum Story {
    Deleted,
    /// Deleted, with this hook, which is removed later.
    Hooked(&'static str),
    Unreachable,
    Excluded,
    /// Deleted behind a hook, and then kept.
    Kept,
    /// Drained for maintenance with this kind of cordon, and released.
    Maintained(&'static str),
}

struct Host {
    story: Story,
    node: Value,
}

impl Host {
    fn goes(&self) -> bool {
        !matches!(self.story, Story::Kept | Story::Maintained(_))
    }

    fn machine(&self) -> String {
        format!("{MACHINES}/{}", self.node.name())
    }

    fn drain(&self) -> String {
        format!("{DRAINS}/{}", self.node.name())
    }
}

struct Round<'a> {
    lab: &'a Lab,
    name: String,
    hosts: Vec<Host>,
    history: History,
}

impl<'a> Round<'a> {
    fn prepare(lab: &'a Lab, name: String, size: usize, rng: &mut Rng) -> Result<Self> {
        use Story::*;
        let (api, pool) = (&lab.api, json!({"round": name}));
        api.create(&objects::namespace(&name))?;
        let history = History::record(api, &[NODES, &format!("/api/v1/namespaces/{name}/pods"), DRAINS, MACHINES])?;
        let stories = [
            Deleted,
            Deleted,
            Deleted,
            Deleted,
            Deleted,
            Hooked(HOOKS[0]),
            Hooked(HOOKS[1]),
            Unreachable,
            Excluded,
            Kept,
        ];
        let mut hosts = Vec::new();
        for n in 0..size {
            let story = if n % 8 == 7 {
                Maintained(["Unschedulable", "Taint"][rng.usize(..2)])
            } else {
                stories[rng.usize(..stories.len())]
            };
            let (node_name, is_control_plane) = (format!("{name}-{n}"), n < 3 && story != Unreachable);
            let node =
                if is_control_plane { objects::control_plane_node(&node_name) } else { objects::node(&node_name) };
            // Other people's marks. An excluded node's pods are never evicted, so no application may run there.
            let effect = if story == Excluded { "NoSchedule" } else { "PreferNoSchedule" };
            let spec = json!({"unschedulable": (!is_control_plane && n > 4 && rng.u8(..5) == 0).then_some(true), "taints": [{"key": "theirs", "effect": effect}]});
            let label =
                json!({"node.kubernetes.io/exclude-from-external-load-balancers": rng.bool().then_some("theirs")});
            let node =
                api.create(&node.with(json!({"metadata": {"labels": label.with(pool.clone())}, "spec": spec})))?;
            let annotation = match story {
                Hooked(hook) => json!({hook: "chaos"}),
                Kept => json!({HOOKS[1]: "chaos"}),
                Excluded => json!({"decant.dev/exclude-node-draining": ""}),
                _ => json!({}),
            };
            api.create(&objects::machine(&node_name).with(json!({"metadata": {"annotations": annotation}})))?;
            let stop = json!({"metadata": {"annotations": {STOP_MS: rng.u32(..1500).to_string()}}});
            api.create(&objects::pod(&name, &format!("bare-{n}"), &node_name).with(stop))?;
            hosts.push(Host { story, node });
        }
        for (app, replicas, most, action) in [("web", REPLICAS, 1, "evict"), ("single", 1, 0, "surge")] {
            let metadata =
                json!({"annotations": {START_MS: "100", STOP_MS: "100"}, "labels": {"decant.dev/drain": action}});
            let template = json!({"metadata": metadata, "spec": {"nodeSelector": pool}});
            api.create(
                &objects::workload("Deployment", &name, app, Some(replicas))
                    .with(json!({"spec": {"template": template}})),
            )?;
            let budget = api.create(&objects::budget(&name, app, json!({"maxUnavailable": most})))?;
            wait::until("the application", || {
                Ok(api.get(&budget.path())?.filter(|budget| budget["status"]["currentHealthy"] == replicas))
            })?;
        }
        api.create(&objects::node(&format!("{name}-spare")).with(json!({"metadata": {"labels": pool}})))?;
        wait::until("the Machines to be linked", || {
            Ok(api.list(MACHINES)?.iter().all(|machine| machine.is("NodeLinked")).then_some(()))
        })?;
        Ok(Self { lab, name, hosts, history })
    }

    /// Returns the faults that came.
    fn play(&self, replicas: &mut Replicas, rng: &mut Rng) -> Result<Vec<&'static str>> {
        let (api, mut met) = (&self.lab.api, Vec::new());
        let since = api.revision()?;
        // The lab has no node controller to keep replacements off a dead node.
        for host in self.hosts.iter().filter(|host| host.story == Story::Unreachable) {
            let taints = [host.node["spec"]["taints"][0].clone(), json!({"key": "dead", "effect": "NoSchedule"})];
            api.patch(&host.node.path(), &json!({"spec": {"taints": taints}}))?;
            api.patch(
                &format!("{}/status", host.node.path()),
                &json!({"status": {"conditions": [objects::ready("Unknown")]}}),
            )?;
        }
        for act in [Self::begin, Self::go_on] {
            for batch in self.hosts.chunks(self.hosts.len().div_ceil(3)) {
                met.push(replicas.afflict(rng, &self.history, || batch.iter().try_for_each(|host| act(self, host)))?);
            }
        }
        self.await_end().with_context(|| format!("after {}\n{}", met.join(", "), self.what_is_left()))?;
        self.judge(since)?;
        self.clear()?;
        Ok(met)
    }

    fn await_end(&self) -> Result<()> {
        let api = &self.lab.api;
        let budgets = objects::budgets_in(&self.name);
        wait::until_after(CHARGE_LASTS, "the budgets to count no unfinished eviction", || {
            Ok(api.list(&budgets)?.iter().all(|budget| budget["status"]["disruptedPods"].is_null()).then_some(()))
        })?;
        for host in &self.hosts {
            let path = if matches!(host.story, Story::Maintained(_)) { host.drain() } else { host.machine() };
            wait::until(&path, || Ok(api.get(&path)?.is_none().then_some(())))?;
        }
        Ok(())
    }

    fn what_is_left(&self) -> String {
        let show = |args: &[&str]| self.lab.kubectl(args).unwrap_or_else(|error| error.to_string());
        [
            show(&["get", "machines.decant.dev,nodedrains", "-o=wide"]),
            show(&["get", "pods,replicasets", "-o=wide", "--show-labels", "-n", &self.name]),
            show(&["get", "poddisruptionbudgets", "-o=yaml", "-n", &self.name]),
        ]
        .concat()
    }

    fn begin(&self, host: &Host) -> Result<()> {
        match host.story {
            Story::Maintained(cordon) => self
                .lab
                .api
                .create(&objects::drain(host.node.name(), host.node.name()).with(json!({"spec": {"cordon": cordon}}))),
            _ => self.lab.api.delete(&host.machine()),
        }
        .map(drop)
    }

    fn go_on(&self, host: &Host) -> Result<()> {
        let annotate = |annotations| {
            self.lab.api.patch(&host.machine(), &json!({"metadata": {"annotations": annotations}})).map(drop)
        };
        match host.story {
            Story::Hooked(hook) => annotate(json!({hook: null})),
            Story::Kept => annotate(json!({"decant.dev/keep-node": ""})),
            Story::Maintained(_) => self.lab.api.delete(&host.drain()).map(drop),
            _ => Ok(()),
        }
    }

    fn judge(&self, since: u64) -> Result<()> {
        let api = &self.lab.api;
        promises::check(&self.history, &self.lab.audit_mentioning(audit::DECANT, &self.name)?)?;
        ensure!(
            self.history.fewest_ready(&self.name, "web", since).unwrap_or(REPLICAS) >= REPLICAS - 1,
            "the budget of web was broken"
        );
        ensure!(
            self.history.fewest_ready(&self.name, "single", since).unwrap_or(1) >= 1,
            "the surged application went down"
        );
        ensure!(api.list(DRAINS)?.is_empty(), "a NodeDrain was left behind");
        for host in &self.hosts {
            let now = api.get(&host.node.path())?;
            ensure!(
                now.as_ref().map(objects::marks) == (!host.goes()).then(|| objects::marks(&host.node)),
                "node {} is {now:?}",
                host.node.name()
            );
        }
        Ok(())
    }

    fn clear(&self) -> Result<()> {
        let api = &self.lab.api;
        for host in self.hosts.iter().filter(|host| matches!(host.story, Story::Maintained(_))) {
            api.patch(&host.machine(), &json!({"metadata": {"annotations": {"decant.dev/keep-node": ""}}}))?;
            api.delete(&host.machine())?;
        }
        wait::until("the last Machines to go", || Ok(api.list(MACHINES)?.is_empty().then_some(())))?;
        api.delete(&format!("/apis/apps/v1/namespaces/{}/deployments", self.name))?;
        api.delete(&format!("{NODES}?labelSelector=round={}", self.name))?;
        api.call(
            "DELETE",
            &PODS.replace("pods", &format!("namespaces/{}/pods", self.name)),
            &json!({"gracePeriodSeconds": 0}),
        )
        .map(drop)
    }
}
