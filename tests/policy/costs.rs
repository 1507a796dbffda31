//! What decant spends stays within bounds, whatever it is given.

use std::path::Path;

use decant_lab::{
    Options,
    costs::{self, CheckKind},
    usage,
};

use crate::support::{fleet::*, *};

fn bare_scene() -> Scene {
    Scene::without_install_on(Options { install: true, bare: true, ..Options::default() })
}

#[test]
fn gates_take_a_bounded_amount_of_memory_however_many_they_are_and_however_much_they_select() {
    let (s, decant) = (bare_scene(), Path::new(DECANT));
    costs::add_ballast(&s.lab, 0..10).unwrap();
    for reads_the_node in [false, true] {
        let cost = costs::gates(&s.lab, decant, 16, reads_the_node).unwrap();
        assert_eq!(cost.gate["state"], if reads_the_node { "Closed" } else { "Open" });
        assert!(cost.peak_mib - cost.idle_mib < 100., "16 copies of 10 MB: {} MiB", cost.peak_mib);
    }
    costs::add_ballast(&s.lab, 10..70).unwrap();
    let cost = costs::gates(&s.lab, decant, 1, false).unwrap();
    assert_contains(cost.gate.text("/message"), "over 64 MiB");
    assert!(
        cost.peak_mib - cost.idle_mib < 110. && cost.later_lists == 0,
        "{} MiB, {}",
        cost.peak_mib,
        cost.later_lists
    );
}

#[test]
fn neither_a_queue_nor_an_undo_goes_through_the_fleet_once_for_each_node() {
    let (s, decant) = (bare_scene(), Path::new(DECANT));
    for kind in [CheckKind::OneObject, CheckKind::Fit] {
        let cost = costs::queued_drains(&s.lab, decant, kind, 150, &["--log-level=debug"]).unwrap();
        // Admission pauses for a millisecond for each drain, so a slower machine only raises this limit.
        let most = 2 * cost.lasted.as_millis() + 10 * 150;
        assert!((150..most).contains(&cost.examined.into()), "{kind:?}: {} in {:?}", cost.examined, cost.lasted);
    }
    let lists = costs::undo(&s.lab, decant, 30).unwrap();
    assert!(lists < 15, "{lists}");
}

#[test]
fn a_cluster_that_floods_decant_or_lists_without_end_has_that_error_alone() {
    let f = Fleet::of(Fleet::shared_management(), Scene::shared(), MachineApi::ClusterApi);
    let (m, proxy) = (&f.management, f.workload.lab.proxy_as(&f.workload.lab.user_token("peer")).unwrap());
    proxy.set_rule(|_| Fault::Flood(2048));
    f.set_kubeconfig(&admin_kubeconfig(&f.workload, &proxy.url));
    let (_, machine) = f.host("a", none());
    m.delete(&machine);
    f.reports(&machine, "ClusterUnavailable", "larger than the 16 MiB");

    // A list has a second page only if there are two NodeDrains.
    for short in ["b", "c"] {
        f.workload.drain(&f.workload.node(short), none());
    }
    proxy.set_rule(|call| if call.uri.contains("/nodedrains?") { Fault::DropContinue } else { Fault::None });
    let held = f.reports(&machine, "ClusterUnavailable", "the list of nodedrains does not end");
    assert!(held["metadata"]["annotations"]["decant.dev/drain-since"].is_string());

    m.patch(&machine, annotated("cluster.x-k8s.io/paused", ""));
    proxy.set_rule(|call| if call.is_watch() { Fault::Flood(2048) } else { Fault::None });
    let is_about_it =
        |line: &str| line.contains("cannot list or watch") && line.contains(&m.id) && line.contains("16 MiB");
    m.wait("a flooded watch", || m.controller().log().lines().any(is_about_it).then_some(()));
    assert!(usage::peak_mib(m.controller().id()).unwrap() < 512.);
    proxy.heal();
    m.patch(&machine, annotated("cluster.x-k8s.io/paused", Value::Null));
    assert_eq!(f.passed(&machine), "excluded");
}
