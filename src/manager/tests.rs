//! Tests that one process can serve two clusters independently. Two [`Controller`]s run on one thread, each against its
//! own test control plane, and an outage of one cluster must not delay the other.

use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use decant_api::names;
use decant_lab::{
    Lab,
    objects::{self, Object},
    proxy::Fault,
    wait,
};
use decant_rules::history::HistoryLimits;
use decant_runtime::telemetry::metrics::Registry;
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::*;
use crate::controllers::requesters::RequesterSettings;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Asks for the drain of a new node that has one pod.
fn ask(lab: &Lab, node: &str) -> Value {
    lab.api.create(&objects::node(node)).unwrap();
    lab.api.create(&objects::pod("default", node, node)).unwrap();
    lab.api.create(&objects::drain(node, node)).unwrap()
}

#[track_caller]
fn until(what: &str, holds: impl Fn() -> bool) {
    wait::until(what, || Ok(holds().then_some(()))).unwrap();
}

fn is_drained(lab: &Lab, drain: &Value) -> bool {
    lab.api.get(&drain.path()).unwrap().unwrap().is("Drained")
}

#[test]
fn an_outage_of_one_cluster_does_not_delay_another() {
    let log = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(|| LogWriter);
    tracing_subscriber::registry().with(Targets::new().with_target("decant", tracing::Level::INFO)).with(log).init();
    let (east, west, registry) = (start_lab(), start_lab(), Registry::default());
    let proxy = east.proxy_as(&east.user_token("operator")).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let controllers = [(&east, &proxy.url, "east"), (&west, &west.server, "west")].map(|(lab, server, name)| {
        let client = runtime.block_on(async { client_of(lab, server, &registry, Some(name)) });
        // No Lease runs out during the test, so each stays the leader of its cluster.
        Controller::new(
            client,
            names::DEFAULT_NAMESPACE,
            EngineSettings { lease_duration: Duration::from_hours(1), history: HistoryLimits::default(), notify: None },
            Some(RequesterSettings::default()),
        )
    });
    let [east_ready, west_ready] = controllers.each_ref().map(|controller| controller.ready.clone());
    let (stop, stopped) = tokio::sync::watch::channel(());
    let process = std::thread::spawn(move || {
        let stop = async || _ = stopped.clone().changed().await;
        runtime.block_on(join_all(controllers.iter().map(|controller| controller.run(|| {}, stop()))))
    });
    until("both to be ready", || east_ready.is_ready() && west_ready.is_ready());

    // East's evictions hang, and then all of its writes do. There are more of each than a drain controller has in
    // flight at once.
    let [evictions, writes] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let hang = |part: &'static str, count: &Arc<AtomicUsize>, nodes: std::ops::Range<usize>, least| {
        let counted = count.clone();
        proxy.set_rule(move |call| {
            let hangs = call.is_write() && call.uri.contains(part);
            counted.fetch_add(hangs.into(), Ordering::SeqCst);
            if hangs { Fault::Stall } else { Fault::None }
        });
        let drains: Vec<_> = nodes.map(|n| ask(&east, &format!("east-{n}"))).collect();
        until("requests to hang", || count.load(Ordering::SeqCst) >= least);
        drains
    };
    let stuck = [hang("/eviction", &evictions, 0..25, 25), hang("", &writes, 25..45, 16)].concat();
    let first = ask(&west, "west-0");
    until("west's drain", || is_drained(&west, &first));
    let metrics = registry.render();
    assert!(!metrics.contains("no_answer"), "west waited for east's requests to time out: {metrics}");

    // Then east does not answer at all.
    proxy.set_rule(|_| Fault::Stall);
    proxy.stall_watches("");
    until("east to be unready", || !east_ready.is_ready());
    let second = ask(&west, "west-1");
    until("west's second drain", || is_drained(&west, &second));
    assert!(west_ready.is_ready() && !stuck.iter().any(|drain| is_drained(&east, drain)));

    proxy.heal();
    until("east's drains", || stuck.iter().all(|drain| is_drained(&east, drain)));
    let counted = |series: &str| registry.render().lines().any(|line| line == series);
    until("each cluster's own counts", || {
        counted(r#"decant_drains{cluster="east",phase="Drained"} 45"#)
            && counted(r#"decant_drains{cluster="west",phase="Drained"} 2"#)
    });
    drop(stop);
    assert!(process.join().unwrap().iter().all(Result::is_ok));

    let log = String::from_utf8(LOG.lock().clone()).unwrap();
    for cluster in ["east", "west"] {
        let lines: Vec<_> = log.lines().filter(|line| line.contains(&format!("{cluster}-"))).collect();
        assert!(lines.iter().any(|line| line.contains(": eviction ")), "{log}");
        assert!(lines.iter().all(|line| line.contains(&format!("cluster{{cluster=\"{cluster}\"}}"))), "{lines:#?}");
    }
}

/// A control plane with decant's CRDs, and with no scheduler and no controllers but the simulated kubelets.
fn start_lab() -> Lab {
    Lab::start(decant_lab::Options { install: true, bare: true, ..decant_lab::Options::default() }).unwrap()
}

/// An administrator's client of `lab`, through `server`.
fn client_of(lab: &Lab, server: &str, registry: &Registry, name: Option<&str>) -> decant_runtime::Client {
    let kubeconfig = lab.kubeconfig_for(server, &lab.user_token("operator")).unwrap();
    decant_runtime::connect(Some(&kubeconfig), None, registry, name).unwrap()
}
