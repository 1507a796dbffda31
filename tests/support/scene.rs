//! Defines [`Scene`], which gives a scenario its own part of a lab, together with helpers that control decant, change
//! objects and wait for results.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use decant_lab::{Options, controller::Controller, history::History, loan::Loan, wait};
use parking_lot::Mutex;

use super::*;

pub const DECANT: &str = env!("CARGO_BIN_EXE_decant");

/// One scenario's part of a lab. A scene has a namespace that is named after its `id`. The names of its Nodes begin
/// with the `id`, and their label `scene` is set to the `id`, so that many scenarios can share a lab.
pub struct Scene {
    pub id: String,
    pub history: Arc<History>,
    controller: Mutex<Option<Arc<Controller>>>,
    /// This field comes last, so that the controller has ended by the time that the lab is lent to another scenario.
    pub lab: Arc<Loan>,
}

/// How many scenes use one shared lab before the next is taken. A scene leaves its objects behind, and every later
/// list and reconcile has to go through them, which soon costs more than taking another lab.
const SCENES_PER_LAB: usize = 20;

impl Scene {
    /// Creates a scene on a lab and a controller that it shares with other scenarios. The lab is given back once it has
    /// had its share of scenes and the last of them has ended.
    pub fn shared() -> Self {
        static WAITING: Mutex<Vec<Scene>> = Mutex::new(Vec::new());
        let mut waiting = WAITING.lock();
        waiting.pop().unwrap_or_else(|| {
            let first = Self::without_controller();
            first.allow_surge();
            first.allow_steps();
            first.start_controller(&["--annotation-protocols=openshift,deckhouse"]);
            waiting.extend((1..SCENES_PER_LAB).map(|_| first.another()));
            first
        })
    }

    /// Creates another scene on this scene's lab, with the same controller.
    pub fn another(&self) -> Self {
        Self::on(self.lab.clone(), self.history.clone(), self.controller.lock().clone())
    }

    /// Creates a scene with its own lab and controller, for a scenario that affects the whole cluster.
    pub fn own() -> Self {
        let scene = Self::without_controller();
        scene.start_controller(&[]);
        scene
    }

    pub fn without_controller() -> Self {
        let lab = Loan::take(Options { install: true, ..Options::default() }).unwrap();
        let history = History::record(&lab.api, &[NODES, PODS, DRAINS, MACHINES, LEASES]).unwrap();
        Self::on(lab.into(), history.into(), None)
    }

    pub fn without_install() -> Self {
        Self::without_install_on(Options::default())
    }

    pub fn without_install_on(options: Options) -> Self {
        let lab = Loan::take(options).unwrap();
        let history = History::record(&lab.api, &[NODES, PODS]).unwrap();
        Self::on(lab.into(), history.into(), None)
    }

    fn on(lab: Arc<Loan>, history: Arc<History>, controller: Option<Arc<Controller>>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(100);
        let id = format!("scene{}", NEXT.fetch_add(1, Ordering::Relaxed));
        lab.api.create(&objects::namespace(&id)).unwrap();
        Self { id, history, controller: Mutex::new(controller), lab }
    }

    pub fn allow_surge(&self) {
        self.lab.kubectl(&["apply", "-k", "config/surge/"]).unwrap();
    }

    pub fn allow_steps(&self) {
        self.lab.kubectl(&["apply", "-k", "config/rollouts/"]).unwrap();
    }

    /// Allows decant to read and delete ConfigMaps, so that a ConfigMap can stand in for a Machine's infrastructure
    /// object.
    pub fn allow_infrastructure(&self) {
        let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch", "delete"]}]});
        let role = objects::object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &self.id);
        self.create(role.with(labelled("decant.dev/aggregate-to-infrastructure", "true")).with(rules));
    }

    pub fn controller(&self) -> Arc<Controller> {
        self.controller.lock().clone().expect("a controller runs")
    }

    /// Starts a replica that connects to `server`, and makes the replica this scene's controller. This function does
    /// not wait for the replica to become the leader, which may never happen.
    pub fn spawn_replica(&self, server: &str, flags: &[&str]) -> Arc<Controller> {
        let replica = Arc::new(self.lab.spawn_controller(Path::new(DECANT), server, flags).unwrap());
        *self.controller.lock() = Some(replica.clone());
        replica
    }

    pub fn start_controller(&self, flags: &[&str]) {
        self.spawn_replica(&self.lab.server, flags).await_log("watching").unwrap();
    }

    /// Kills the controller, and deletes its leader Lease so that the next replica does not have to wait for the Lease
    /// to expire.
    pub fn kill_controller(&self) {
        self.controller().signal(Signal::KILL);
        self.controller().wait().unwrap();
        self.lab.api.delete(&format!("{LEASES}/decant-leader")).unwrap();
    }

    pub fn name(&self, short: &str) -> String {
        format!("{}-{short}", self.id)
    }

    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        self.lab.api.create(&object).unwrap()
    }

    /// Waits until the DrainPolicy's first gate has `state`, and a message that contains `words`.
    #[track_caller]
    pub fn gate(&self, policy: &Value, state: &str, words: &str) {
        self.until(policy, |policy| {
            policy.text("/status/gates/0/state") == state && policy.text("/status/gates/0/message").contains(words)
        });
    }

    /// Waits until the `Drained` condition of a NodeDrain or a Machine has the reason `Queued`, and a message that
    /// contains `words`. Returns the object.
    #[track_caller]
    pub fn queued(&self, object: &Value, words: &str) -> Value {
        self.until(object, |object| object.reason("Drained") == "Queued" && object.message("Drained").contains(words))
    }

    pub fn drains_of(&self, node: &Value) -> Vec<Value> {
        self.lab
            .api
            .list(DRAINS)
            .unwrap()
            .into_iter()
            .filter(|drain| drain["spec"]["nodeName"] == node.name())
            .collect()
    }

    /// Waits until `node` has exactly one NodeDrain, and returns the NodeDrain.
    pub fn drain_of(&self, node: &Value) -> Value {
        self.wait("one NodeDrain", || <[Value; 1]>::try_from(self.drains_of(node)).ok().map(|[drain]| drain))
    }

    /// Returns the current version of `object`, or `None` if the object is gone or has been replaced by an object with
    /// another UID.
    pub fn find(&self, object: &Value) -> Option<Value> {
        self.lab.api.get(&object.path()).unwrap().filter(|found| found.uid() == object.uid())
    }

    #[track_caller]
    pub fn now(&self, object: &Value) -> Value {
        let Some(found) = self.find(object) else { panic!("{} is gone", object.path()) };
        found
    }

    pub fn is_untouched(&self, object: &Value) -> bool {
        self.find(object).is_some_and(|found| !found.is_deleting())
    }

    #[track_caller]
    pub fn patch(&self, object: &Value, patch: Value) -> Value {
        self.lab.api.patch(&object.path(), &patch).unwrap()
    }

    pub fn patch_status(&self, object: &Value, status: Value) {
        self.lab.api.patch(&format!("{}/status", object.path()), &json!({"status": status})).unwrap();
    }

    /// Applies the patch that `patch` computes from the current version of `object`. If the object changes in the
    /// meantime, the patch is computed and sent again.
    pub fn edit(&self, object: &Value, subresource: &str, patch: impl Fn(&Value) -> Value) {
        self.wait("a patch without a conflict", || {
            let current = self.now(object);
            let patch =
                patch(&current).with(json!({"metadata": {"resourceVersion": current["metadata"]["resourceVersion"]}}));
            match self.lab.api.patch(&format!("{}{subresource}", object.path()), &patch) {
                Err(error) if decant_lab::api::status_code(&error) == Some(409) => None,
                other => Some(other.unwrap()),
            }
        });
    }

    #[track_caller]
    pub fn delete(&self, object: &Value) {
        self.lab.api.delete(&object.path()).unwrap();
    }

    /// Deletes `object`, and waits until the object is gone.
    #[track_caller]
    pub fn remove(&self, object: &Value) {
        self.delete(object);
        self.gone(object);
    }

    #[track_caller]
    #[expect(clippy::unused_self, reason = "it reads like the other waits")]
    pub fn wait<T>(&self, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
        wait::until(what, || Ok(check())).unwrap()
    }

    #[track_caller]
    pub fn until(&self, object: &Value, holds: impl Fn(&Value) -> bool) -> Value {
        let found = wait::until("", || Ok(self.find(object).filter(&holds)));
        let Ok(found) = found else { panic!("timed out; {} is {:#}", object.path(), without_noise(self.find(object))) };
        found
    }

    #[track_caller]
    pub fn gone(&self, object: &Value) {
        let gone = wait::until("", || Ok(self.find(object).is_none().then_some(())));
        assert!(gone.is_ok(), "timed out; {} is still {:#}", object.path(), without_noise(self.find(object)));
    }

    /// Waits until the object's `Drained` condition has `reason`, and returns the object.
    #[track_caller]
    pub fn reports(&self, object: &Value, reason: &str) -> Value {
        self.until(object, |object| object.reason("Drained") == reason)
    }

    /// Waits until the NodeDrain's `status.blockers` has an entry with `reason`, and returns the entry.
    #[track_caller]
    pub fn blocker(&self, drain: &Value, reason: &str) -> Value {
        let find =
            |drain: &Value| drain.each("/status/blockers").iter().find(|blocker| blocker["reason"] == reason).cloned();
        find(&self.until(drain, |drain| find(drain).is_some())).unwrap()
    }

    /// Gives decant enough time to do something that it should not do, so that a scenario can then assert that nothing
    /// happened. The wait lasts until the first retry of an eviction that was refused just now is due, and then until
    /// decant has completed the whole drain of an unrelated node.
    pub fn give_it_time(&self) {
        const FIRST_RETRY: Duration = Duration::from_secs(5);
        std::thread::sleep(FIRST_RETRY);
        let node = self.create(objects::node(&format!("bystander-{:08x}", fastrand::u32(..))).with(spec(json!({
            "taints": [{"key": "bystander", "effect": "NoSchedule"}],
        }))));
        let drain = self.create(objects::drain(node.name(), node.name()));
        self.reports(&drain, "Drained");
        self.delete(&node);
        self.remove(&drain);
    }
}

fn without_noise(object: Option<Value>) -> Value {
    object.map_or(Value::Null, |object| object.with(json!({"metadata": {"managedFields": null}})))
}

impl Drop for Scene {
    fn drop(&mut self) {
        if let Some(controller) = self.controller.get_mut().as_ref().filter(|_| std::thread::panicking()) {
            let log = controller.log();
            let lines: Vec<_> = log
                .lines()
                .filter(|line| line.contains(&self.id) || !line.contains("scene"))
                .filter(|line| !line.contains("bystander"))
                .collect();
            eprintln!("decant's log:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
