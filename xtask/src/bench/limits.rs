//! These parts of the benchmark measure decant near its limits: with ten times the usual number of nodes, pods or
//! PodDisruptionBudgets, and with an admission webhook that hangs.

use std::{path::Path, thread::sleep, time::Duration};

use anyhow::Result;
use decant_lab::{
    Lab, Options, audit,
    controller::Controller,
    objects::{self, DRAINS, Object},
    usage::cpu_seconds,
    wait,
};
use serde_json::{Value, json};

use super::{
    contenders::Contender,
    median,
    peaks::Peaks,
    stage::{Scenario, Stage, wait_for_quiet},
    start_lab,
};

const RUNS: usize = 3;

fn bare_lab() -> Result<Lab> {
    start_lab(Options { bare: true, ..Options::default() })
}

fn drain_all(lab: &Lab, nodes: &[Value]) -> Result<()> {
    let drain = |node: &Value| objects::drain(node.name(), node.name()).with(json!({"spec": {"nodeUID": node.uid()}}));
    lab.api.create_all(nodes.iter().map(drain))
}

/// Waits until the controller's metric `series` has the value `count`. The function polls the metric instead of the
/// API, because listing a thousand NodeDrains again and again would slow the API server.
fn await_gauge(controller: &Controller, series: &str, count: usize) -> Result<()> {
    wait::until_after(wait::PATIENCE * 2, series, || {
        sleep(Duration::from_millis(500));
        Ok((controller.metric(series)? == Some(count as f64)).then_some(()))
    })
}

/// Measures the controller while it drains 1,000 nodes and keeps them cordoned, and again after a restart.
pub fn held(decant: &Path) -> Result<()> {
    const NODES: usize = 1000;
    let lab = bare_lab()?;
    let stage = Stage::set(&lab, Scenario::Idle { nodes: NODES, pods_each: 1 })?;
    let staying = |node: &Value| {
        objects::pod(&stage.namespace, node.name(), node.name())
            .with(json!({"metadata": {"labels": {"decant.dev/drain": "skip"}}}))
    };
    lab.api.create_all(stage.timed.iter().map(staying))?;
    let controller = lab.run_controller(decant, &[])?;
    let ((), peaks) = Peaks::during(&controller, || {
        drain_all(&lab, &stage.timed)?;
        await_gauge(&controller, "decant_drains{phase=\"Drained\"}", NODES)?;
        // A minute is long enough for every watch to be renewed, so the peaks include the renewals.
        sleep(Duration::from_mins(1));
        Ok(())
    })?;
    println!("held: {NODES} nodes drained at once, and held for a minute: {peaks}");
    controller.stop()?;
    let controller = lab.run_controller(decant, &[])?;
    let ((), peaks) = Peaks::during(&controller, || {
        sleep(Duration::from_secs(15));
        Ok(())
    })?;
    println!("held: the same after a restart: {peaks}");
    Ok(())
}

/// Counts the controller's requests while 1,100 pods cannot be evicted, because each has its own PodDisruptionBudget
/// that allows no disruption.
pub fn refusals(decant: &Path) -> Result<()> {
    const MINUTES: i64 = 3;
    let lab = start_lab(Options::default())?;
    let stage = Stage::set(&lab, Scenario::Idle { nodes: 10, pods_each: 0 })?;
    let apps = || stage.timed.iter().flat_map(|node| (0..110).map(|n| (node.name(), format!("{}-{n}", node.name()))));
    lab.api.create_all(apps().map(|(node, app)| {
        objects::pod(&stage.namespace, &app, node).with(json!({"metadata": {"labels": {"app": app}}}))
    }))?;
    lab.api.create_all(apps().map(|(_, app)| objects::budget(&stage.namespace, &app, json!({"minAvailable": 1}))))?;
    wait::until("the budgets", || {
        sleep(Duration::from_secs(1));
        Ok(lab.api.list(&stage.budgets())?.iter().all(|budget| budget["status"]["currentHealthy"] == 1).then_some(()))
    })?;
    let controller = lab.run_controller(decant, &[])?;
    wait_for_quiet(&lab)?;
    let since = chrono::Utc::now();
    let ((), peaks) = Peaks::during(&controller, || {
        drain_all(&lab, &stage.timed)?;
        sleep(Duration::from_mins(MINUTES.unsigned_abs()));
        Ok(())
    })?;
    let requests = lab.audit_since(audit::DECANT, since)?;
    let by_minute = |counts: fn(&audit::Request) -> bool| -> Vec<_> {
        let minutes = || requests.iter().filter(|own| counts(own)).map(|own| (own.received - since).num_minutes());
        (0..MINUTES).map(|minute| minutes().filter(|own| *own == minute).count()).collect()
    };
    println!(
        "refusals: 10 nodes of 110 pods, each under its own budget: by the minute, {:?} watches and {:?} other requests; {} failed renewals of the Lease; {peaks}",
        by_minute(|request| request.verb == "watch"),
        by_minute(|request| !request.is_upkeep()),
        controller.log().matches("cannot renew").count(),
    );
    Ok(())
}

/// Measures how much a healthy node's drain is slowed by eight nodes whose evictions hang in an admission webhook.
pub fn webhook(decant: &Path) -> Result<()> {
    let lab = bare_lab()?;
    let _controller = lab.run_controller(decant, &[])?;
    let healthy = Scenario::Idle { nodes: 1, pods_each: 30 };
    let (mut alone, mut behind) = (Vec::new(), Vec::new());
    // The healthy node's drain is requested at three moments: together with the other drains, at the time when decant
    // classifies their first evictions as slow, and well after that time.
    for pause in [0, 2000, 6000].map(Duration::from_millis) {
        alone.push(Contender::NodeDrain.time(&Stage::set(&lab, healthy)?)?);
        let (hung, stage) = (Stage::set(&lab, Scenario::Idle { nodes: 8, pods_each: 30 })?, Stage::set(&lab, healthy)?);
        let hook = lab.hanging_eviction_webhook(&hung.namespace)?;
        wait_for_quiet(&lab)?;
        drain_all(&lab, &hung.timed)?;
        sleep(pause);
        behind.push(Contender::NodeDrain.time(&stage)?);
        drop(hook);
        hung.clear()?;
    }
    let (alone, slowest) = (median(alone), behind.iter().copied().fold(0., f64::max));
    println!(
        "webhook: a healthy node takes {alone:.2} s alone, and {behind:.2?} s behind 8 that hang: at most {:.2} times",
        slowest / alone
    );
    Ok(())
}

pub fn cpu(decant: &Path) -> Result<()> {
    let lab = bare_lab()?;
    let [few, many] = [110, 1100].map(|pods_each| {
        cpu_for(&lab, decant, Scenario::Idle { nodes: 1, pods_each }, |stage, _| {
            Contender::NodeDrain.time(stage).map(drop)
        })
    });
    report("110 and 1,100 pods on a node", few?, many?);

    lab.api.create(
        &objects::object("decant.dev/v1", "DrainPolicy", "", "one").with(json!({"spec": {"maxUnavailable": 1}})),
    )?;
    let [few, many] = [100, 1000].map(|nodes| {
        cpu_for(&lab, decant, Scenario::Idle { nodes, pods_each: 0 }, |stage, controller| {
            drain_all(&lab, &stage.timed)?;
            await_gauge(controller, "decant_drains{phase=\"Queued\"}", nodes - 1)?;
            wait_for_quiet(&lab)?;
            let has_reported = |drain: &Value| !drain.reason("Drained").is_empty();
            wait::until("the statuses", || Ok(lab.api.list(DRAINS)?.iter().all(has_reported).then_some(())))
        })
    });
    report("100 and 1,000 queued drains", few?, many?);
    Ok(())
}

/// Returns the median CPU time, in seconds, that a newly started controller spends on `work`.
fn cpu_for(
    lab: &Lab,
    decant: &Path,
    scenario: Scenario,
    work: impl Fn(&Stage, &Controller) -> Result<()>,
) -> Result<f64> {
    let run = |_| {
        let (stage, controller) = (Stage::set(lab, scenario)?, lab.run_controller(decant, &[])?);
        wait_for_quiet(lab)?;
        let before = cpu_seconds(controller.id())?;
        work(&stage, &controller)?;
        wait_for_quiet(lab)?;
        let seconds = cpu_seconds(controller.id())? - before;
        stage.clear()?;
        controller.stop().map(|()| seconds)
    };
    (0..RUNS).map(run).collect::<Result<_>>().map(median)
}

fn report(what: &str, few: f64, many: f64) {
    println!("cpu: {what} take {:.0} and {:.0} ms: {:.1} times", few * 1000., many * 1000., many / few);
}
