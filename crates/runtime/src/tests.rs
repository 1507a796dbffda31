//! Tests of stores, watches and leader election against a real API server, which the test harness (the lab) starts.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use decant_core::{Cached, Custom, Error, EventOf, Finalized, Identity, Metadata, Query};
use decant_lab::{
    Lab, Options,
    api::block_on,
    objects::{self, Object},
    proxy::{Fault, Proxy},
    wait,
};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::{CustomResource, CustomResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    client::Client,
    events::Recorder,
    leader::{election::Election, lease::Lease},
    store::{
        Store,
        watch::{SharedWatches, Watch},
    },
};
use crate::telemetry::metrics::Registry;

/// A control plane with decant's CRDs, and with no scheduler and no controllers but the simulated kubelets.
fn start_lab() -> Lab {
    Lab::start(Options { install: true, bare: true, ..Options::default() }).unwrap()
}

/// An administrator's client of `lab`, through `server`.
fn client_of(lab: &Lab, server: &str, registry: &Registry, name: Option<&str>) -> Client {
    let kubeconfig = lab.kubeconfig_for(server, &lab.user_token("operator")).unwrap();
    crate::connect(Some(&kubeconfig), None, registry, name).unwrap()
}

static LAB: LazyLock<Lab> = LazyLock::new(start_lab);

/// A namespace of the shared lab, and a client whose requests can be made to fail.
struct Setup {
    namespace: &'static str,
    proxy: Proxy,
    client: Client,
}

impl Setup {
    fn new(namespace: &'static str) -> Self {
        LAB.api.create(&objects::namespace(namespace)).unwrap();

        let proxy = LAB.proxy_as(&LAB.user_token("operator")).unwrap();
        let client = block_on(async { client_of(&LAB, &proxy.url, &Registry::default(), None) });
        Self { namespace, proxy, client }
    }

    fn leases(&self) -> Query {
        Lease::query().within(self.namespace)
    }

    fn create(&self, name: &str) -> Value {
        LAB.api.create(&objects::object("coordination.k8s.io/v1", "Lease", self.namespace, name)).unwrap()
    }

    fn election(&self, seconds: u64) -> Election {
        Election::new(&self.client, self.namespace, "leader", Duration::from_secs(seconds))
    }
}

#[track_caller]
fn until(what: &str, holds: impl Fn() -> bool) {
    wait::until(what, || Ok(holds().then_some(()))).unwrap();
}

fn names_in(store: &Store<Lease>) -> Vec<String> {
    store.all_if_loaded().unwrap_or_default().iter().map(|lease| lease.meta.name.clone()).collect()
}

fn held_by(holder: &str) -> Value {
    json!({"spec": {"holderIdentity": holder}})
}

#[test]
fn a_store_shows_its_own_writes_without_a_watch() {
    let setup = Setup::new("own-writes");
    let store = Store::<Lease>::new(&setup.client, setup.leases());
    block_on(store.create("a", &json!({"metadata": {"name": "a"}}))).unwrap();
    let first = store.get("a").unwrap();
    block_on(store.patch(&first, held_by("one"))).unwrap();
    assert_eq!(store.get("a").unwrap().holder(), Some("one"));
    block_on(store.delete(&first)).unwrap();
    assert!(store.get("a").is_none());
}

#[test]
fn a_write_on_an_outdated_read_fails_and_leaves_the_store_up_to_date() {
    let setup = Setup::new("outdated-writes");
    let (store, created) = (Store::<Lease>::new(&setup.client, setup.leases()), setup.create("a"));
    let read = block_on(store.relist()).unwrap().remove(0);
    LAB.api.patch(&created.path(), &held_by("another")).unwrap();
    assert!(block_on(store.patch(&read, held_by("one"))).unwrap_err().is_conflict());
    assert_eq!(store.get("a").unwrap().holder(), Some("another"));

    setup.proxy.set_rule(|call| if call.is_write() { Fault::LoseReply } else { Fault::None });
    assert!(block_on(store.patch(&store.get("a").unwrap(), held_by("one"))).is_err());
    assert_eq!(store.get("a").unwrap().holder(), Some("one"));

    setup.proxy.heal();
    LAB.api.delete(&created.path()).unwrap();
    let later = setup.create("a");
    assert!(block_on(store.delete(&read)).unwrap_err().is_conflict());
    assert_eq!(store.get("a").unwrap().meta.uid.as_str(), later.uid());
}

#[test]
fn a_watch_that_fails_says_so_and_then_catches_up_on_what_it_missed() {
    let setup = Setup::new("failing-watch");
    let early = setup.create("early");
    setup.proxy.set_rule(|call| if call.is_watch() { Fault::Status(500) } else { Fault::None });
    let watch = block_on(async { Watch::<Lease>::start(&setup.client, setup.leases(), || {}) });
    until("the failure to show", || watch.is_loaded() && watch.check_current().is_err());

    setup.proxy.set_rule(|_| Fault::Refuse);
    LAB.api.delete(&early.path()).unwrap();
    setup.create("missed");
    setup.proxy.heal();
    until("the store to be current", || watch.check_current().is_ok());
    assert_eq!(names_in(&watch), ["missed"]);
}

#[test]
fn those_who_want_one_query_share_a_watch_and_are_each_called() {
    let setup = Setup::new("shared-watch");
    let [lists, first_calls, second_calls] = [(); 3].map(|()| Arc::new(AtomicUsize::new(0)));
    let counted = lists.clone();
    setup.proxy.set_rule(move |call| {
        counted.fetch_add(call.uri.contains("resourceVersionMatch").into(), Ordering::SeqCst);
        Fault::None
    });
    let shared = SharedWatches::<Lease>::new(&setup.client);
    let join = |calls: &Arc<AtomicUsize>| {
        let calls = calls.clone();
        block_on(async { shared.join(&setup.leases(), move || _ = calls.fetch_add(1, Ordering::SeqCst)) })
    };
    let (first, second) = (join(&first_calls), join(&second_calls));
    until("the list", || first.is_loaded());
    setup.create("a");
    until("both to be called", || first_calls.load(Ordering::SeqCst) > 0 && names_in(&second) == ["a"]);
    drop(first);
    let before = second_calls.load(Ordering::SeqCst);
    setup.create("b");
    until("the other to be called", || names_in(&second) == ["a", "b"] && second_calls.load(Ordering::SeqCst) > before);
    assert_eq!(lists.load(Ordering::SeqCst), 1);
}

#[test]
fn watches_beyond_a_connections_streams_hold_up_no_request_and_none_is_lost_when_the_server_closes_connections() {
    let api_server_flags = &["--http2-max-streams-per-connection=7", "--goaway-chance=0.02"];
    let lab = Lab::start(Options { bare: true, api_server_flags, ..Options::default() }).unwrap();
    let client = block_on(async { client_of(&lab, &lab.server, &Registry::default(), None) });
    let leases = || Lease::query().within("default");
    let watch = |n| block_on(async { Watch::<Lease>::start(&client, leases().named(&format!("l{n}")), || {}) });
    let watches: Vec<_> = (0..50).map(watch).collect();
    until("the lists", || watches.iter().all(|watch| watch.is_loaded()));
    assert!(client.connections.are_pinged(), "it does not speak HTTP/2");

    // A write that was sent twice would be a conflict.
    let store = Store::<Lease>::new(&client, leases());
    let create = async |n| store.create(&format!("l{n}"), &json!({"metadata": {"name": format!("l{n}")}})).await;
    block_on(futures::stream::iter(0..600).map(create).buffer_unordered(20).try_collect::<()>()).unwrap();
    until("each watch to show its own", || watches.iter().all(|watch| names_in(watch).len() == 1));
}

#[test]
fn a_server_without_http2_is_reached_all_the_same() {
    let server = LAB.serve_https(|_| Some(json!({"metadata": {"name": "plain"}}))).unwrap();
    let client = block_on(async { client_of(&LAB, &server.url, &Registry::default(), None) });
    let lease = block_on(client.get::<Lease>(&Lease::query().within("default"), "plain")).unwrap();
    assert!(lease.is_some_and(|lease| lease.meta.name == "plain") && !client.connections.are_pinged());
}

#[test]
fn a_watch_on_a_shared_connection_that_goes_silent_catches_up_over_a_new_one() {
    let (setup, proxy) = (Setup::new("silent-http2"), LAB.http2_proxy().unwrap());
    let client = block_on(async { client_of(&LAB, &proxy.url, &Registry::default(), None) });
    let watch =
        block_on(async { Watch::<Metadata>::start(&client, Query::of::<Namespace>().named(setup.namespace), || {}) });
    let label = |value: &'static str| {
        LAB.api
            .patch(&objects::namespace(setup.namespace).path(), &json!({"metadata": {"labels": {"seen": value}}}))
            .unwrap();
        until(value, || watch.get(setup.namespace).is_some_and(|own| own.meta.labels.get("seen") == Some(value)));
    };
    label("listed");
    label("watched");
    proxy.silence_open_connections();
    label("after-the-silence");
}

#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "example.test", version = "v1", kind = "Widget", namespaced, status = "WidgetSpec")]
struct WidgetSpec {
    /// The schema lets any number in, so that one can be stored which cannot be read.
    #[schemars(with = "i64")]
    size: u8,
}

impl Cached for Widget {
    const SETS_ASIDE_UNDECODABLE: bool = true;

    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

impl Custom for Widget {}

impl Finalized for Widget {
    const FINALIZER: &str = "example.test/widget";
}

#[test]
fn a_custom_kind_may_be_installed_late_and_have_namespaces() {
    let (one, _two) = (Setup::new("widgets-one"), Setup::new("widgets-two"));
    let required = Store::<Widget>::new(&one.client, Query::of::<Widget>());
    assert!(block_on(required.relist()).unwrap_err().is_unknown_kind());
    let store = Store::<Widget>::new(&one.client, Query::of::<Widget>()).optional();
    assert!(block_on(store.relist()).unwrap().is_empty() && store.is_absent());

    LAB.api.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &json!(Widget::crd())).unwrap();
    for (namespace, name, size) in [("widgets-one", "w", 1), ("widgets-two", "w", 2), ("widgets-two", "huge", 999)] {
        let widget =
            objects::object("example.test/v1", "Widget", namespace, name).with(json!({"spec": {"size": size}}));
        wait::until("the kind to be served", || Ok(LAB.api.create(&widget).ok())).unwrap();
    }
    let found = store.follow_during(store.until(|| store.all().len() == 2 && !store.undecodable().is_empty()));
    block_on(async { tokio::time::timeout(wait::PATIENCE, found).await }).unwrap();
    assert_eq!(store.undecodable()[0].namespace, "widgets-two");

    let second = || store.get_in("widgets-two", "w");
    block_on(store.add_finalizer(&second().unwrap())).unwrap();
    let written = block_on(store.set_status(&second().unwrap(), &WidgetSpec { size: 7 })).unwrap().unwrap();
    assert_eq!(
        (written.status.as_ref().unwrap().size, written.object_ref().to_string().as_str()),
        (7, "widgets-two/w")
    );
    let events = Recorder::new(&one.client);
    events.on(&*written, &EventOf::normal("Grown", "it grew"));
    block_on(events.flush(&one.client));
    assert_eq!(LAB.api.list("/api/v1/namespaces/widgets-two/events").unwrap()[0]["involvedObject"]["name"], "w");
    block_on(store.delete(&written)).unwrap();
    block_on(store.remove_finalizer(&second().unwrap())).unwrap();
    assert!(second().is_none() && store.get_in("widgets-one", "w").is_some_and(|other| !other.has_finalizer()));

    // A 404 from something on the way does not make the objects vanish.
    one.proxy
        .set_rule(|call| if call.uri.starts_with("/apis/example.test") { Fault::Status(404) } else { Fault::None });
    assert!(block_on(store.relist()).is_err() && store.all().len() == 1);
}

/// Whether the election's leader check allows a write.
async fn can_write(setup: &Setup, election: &Election) -> bool {
    let store = Store::<Lease>::new(&setup.client.with_leader_check(election.leader_check().clone()), setup.leases());
    let name = format!("probe-{}", fastrand::u64(..));
    match store.create(&name, &json!({"metadata": {"name": name}})).await {
        Err(Error::NotLeader) => false,
        written => written.map(|()| true).unwrap(),
    }
}

#[test]
fn only_the_leader_writes_and_a_released_lease_is_taken_without_waiting_it_out() {
    let setup = Setup::new("handover");
    let (first, second) = (setup.election(3600), setup.election(3600));
    block_on(async {
        first.try_acquire().await.unwrap();
        second.try_acquire().await.unwrap();
        assert_eq!((can_write(&setup, &first).await, can_write(&setup, &second).await), (true, false));
        first.release().await.unwrap();
        tokio::time::timeout(wait::PATIENCE, second.acquire()).await.unwrap();
        assert_eq!((can_write(&setup, &first).await, can_write(&setup, &second).await), (false, true));
        second.leader_check().close_for_good();
        assert!(!can_write(&setup, &second).await);
    });
}

#[test]
fn a_leader_that_stops_renewing_cannot_write_by_the_time_that_another_leads() {
    let setup = Setup::new("expiry");
    let (first, second) = (setup.election(6), setup.election(3600));
    block_on(async {
        first.acquire().await;
        // The first is never polled again, as if it were frozen.
        second.try_acquire().await.unwrap();
        tokio::time::timeout(wait::PATIENCE, second.acquire()).await.unwrap();
        assert!(!can_write(&setup, &first).await);
    });
}

#[test]
fn a_leader_that_finds_another_in_its_lease_stops_and_does_not_take_it_back() {
    let setup = Setup::new("taken");
    let (election, path) = (setup.election(15), "/apis/coordination.k8s.io/v1/namespaces/taken/leases/leader");
    block_on(election.acquire());
    LAB.api.patch(path, &held_by("another")).unwrap();
    block_on(async { tokio::time::timeout(wait::PATIENCE, election.keep_renewing()).await }).unwrap();
    assert!(!block_on(can_write(&setup, &election)));
    assert_eq!(LAB.api.get(path).unwrap().unwrap()["spec"]["holderIdentity"], "another");
}

/// kube reads the file again after a minute, so this test spends that long waiting.
#[test]
fn a_new_authority_in_the_file_that_a_kubeconfig_names_is_taken_up() {
    use decant_lab::{https::Server, tls::Tls};
    let (folder, current) = (tempfile::tempdir().unwrap(), Tls::new().unwrap());
    let (ca_file, kubeconfig) = (folder.path().join("ca.crt"), folder.path().join("kubeconfig"));
    let server = Server::start(&current, |_| Some(serde_json::json!({}))).unwrap();
    let cluster =
        serde_json::json!({"name": "c", "cluster": {"server": server.url, "certificate-authority": "ca.crt"}});
    let context = serde_json::json!({"name": "c", "context": {"cluster": "c"}});
    let config = serde_json::json!({"clusters": [cluster], "contexts": [context], "current-context": "c"});
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    std::fs::write(&ca_file, Tls::new().unwrap().authority).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client =
        runtime.block_on(async { super::connect(Some(&kubeconfig), None, &Registry::default(), None) }).unwrap();
    let shakes_hands = || runtime.block_on(client.send(http::Request::get("/").body(Vec::new()).unwrap()));
    assert!(shakes_hands().unwrap_err().to_string().contains("certificate"));
    std::fs::write(&ca_file, &current.authority).unwrap();
    decant_lab::wait::until("the new authority", || Ok(shakes_hands().ok())).unwrap();
}
