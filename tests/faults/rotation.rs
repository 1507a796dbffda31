//! What a controller has to outlast without a restart or a loss: new certificate authorities, and its own end.

use decant_lab::{Options, https::Server, tls::Tls};

use crate::support::*;

#[test]
fn new_authorities_are_taken_up_commands_find_the_namespace_and_no_event_is_lost_at_the_end() {
    let s = Scene::without_install_on(Options { bare: true, ..Options::default() });
    let install = "kubectl create namespace elsewhere && decant manifests --namespace elsewhere | kubectl apply -f -";
    Ran::from(s.shell(install).output().unwrap()).ok();
    s.lab.await_crds().unwrap();
    let (earlier, current) = (Tls::new().unwrap(), Tls::new().unwrap());
    let quiet = json!({"status": "success", "data": {"resultType": "vector", "result": []}});
    let prometheus = Server::start(&current, move |_| Some(quiet.clone())).unwrap();
    let ca_file = s.lab.sandbox.write("prometheus.crt", &earlier.authority).unwrap();
    let proxy = s.lab.proxy_as(&s.lab.account_token("elsewhere", "decant").unwrap()).unwrap();
    let mut run = s.lab.command(DECANT.as_ref(), &s.lab.kubeconfig_for(&proxy.url, "").unwrap());
    run.args(["run", "--listen=127.0.0.1:0", "--namespace=elsewhere", "--prometheus-url", &prometheus.url]);
    let controller = s.lab.sandbox.spawn("decant", run.arg("--prometheus-ca-file").arg(ca_file)).unwrap();

    let policy = s.policy(json!({"gates": [{"name": "quiet", "prometheus": {"query": "up"}}]}));
    s.gate(&policy, "Closed", "invalid peer certificate");
    s.lab.sandbox.write("prometheus.crt", &current.authority).unwrap();
    s.gate(&policy, "Open", "");

    // The first event hangs, and the others queue up behind it.
    proxy.set_rule(|call| if call.uri.contains("/events") { Fault::Stall } else { Fault::None });
    let node = s.node("a");
    let drained = s.decant(&["drain", node.name()]);
    assert_eq!((drained.code, &*drained.stderr), (Some(0), ""));
    s.decant(&["release", node.name()]).ok();
    proxy.heal();
    controller.signal(Signal::TERM);
    assert!(controller.wait().unwrap().success());
    assert!(["Cordon", "Uncordon"].iter().all(|reason| s.events(&node, reason).len() == 1), "{}", controller.log());
}
