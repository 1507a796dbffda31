use std::{
    path::Path,
    process::Command,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use decant_lab::{
    Lab, Options, audit,
    controller::Controller,
    history::{Change, History, World},
    wait,
};
use parking_lot::Mutex;

use super::*;

pub const DECANT: &str = env!("CARGO_BIN_EXE_decant");

/// One scenario's corner of a lab: a namespace, and Nodes whose names and label begin with its id.
pub struct Scene {
    pub id: String,
    pub lab: Arc<Lab>,
    pub history: Arc<History>,
    controller: Mutex<Option<Arc<Controller>>>,
}

static SHARED: LazyLock<Scene> = LazyLock::new(|| {
    let scene = Scene::without_controller();
    scene.allow_surge();
    scene.allow_steps();
    scene.start_controller(&["--annotation-protocols=openshift,deckhouse"]);
    scene
});

impl Scene {
    /// On the lab and controller that most scenarios share.
    pub fn shared() -> Self {
        Self::on(SHARED.lab.clone(), SHARED.history.clone(), Some(SHARED.controller()))
    }

    /// On a lab of its own, for what touches the whole cluster.
    pub fn own() -> Self {
        let scene = Self::without_controller();
        scene.start_controller(&[]);
        scene
    }

    pub fn without_controller() -> Self {
        let lab = Self::start_lab(Options { install: true, ..Options::default() });
        let history = History::record(&lab.api, &[NODES, PODS, DRAINS, MACHINES, LEASES]).unwrap();
        Self::on(lab.into(), history.into(), None)
    }

    pub fn without_install() -> Self {
        Self::without_install_on(Options::default())
    }

    pub fn without_install_on(options: Options) -> Self {
        let lab = Self::start_lab(options);
        let history = History::record(&lab.api, &[NODES, PODS]).unwrap();
        Self::on(lab.into(), history.into(), None)
    }

    /// Starting takes a whole core, so labs take turns, and leave the rest to the scenarios under way.
    fn start_lab(options: Options) -> Lab {
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = STARTING.lock();
        Lab::start(options).unwrap()
    }

    fn on(lab: Arc<Lab>, history: Arc<History>, controller: Option<Arc<Controller>>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(100);
        let id = format!("scene{}", NEXT.fetch_add(1, Ordering::Relaxed));
        lab.api.create(&objects::namespace(&id)).unwrap();
        Self { id, lab, history, controller: Mutex::new(controller) }
    }

    pub fn allow_surge(&self) {
        self.lab.kubectl(&["apply", "-k", "config/surge/"]).unwrap();
    }

    pub fn allow_steps(&self) {
        self.lab.kubectl(&["apply", "-k", "config/rollouts/"]).unwrap();
    }

    /// Lets ConfigMaps stand for hosts.
    pub fn allow_infrastructure(&self) {
        let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch", "delete"]}]});
        let role = objects::object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &self.id);
        self.create(role.with(labelled("decant.dev/aggregate-to-infrastructure", "true")).with(rules));
    }

    pub fn controller(&self) -> Arc<Controller> {
        self.controller.lock().clone().expect("a controller runs")
    }

    /// A replica that reaches the lab through `server`. It need not become the leader.
    pub fn spawn_replica(&self, server: &str, flags: &[&str]) -> Arc<Controller> {
        let replica = Arc::new(self.lab.spawn_controller(Path::new(DECANT), server, flags).unwrap());
        *self.controller.lock() = Some(replica.clone());
        replica
    }

    pub fn start_controller(&self, flags: &[&str]) {
        self.spawn_replica(&self.lab.server, flags).await_log("watching").unwrap();
    }

    /// Kills it, and deletes its Lease so that the next need not wait for that to run out.
    pub fn kill_controller(&self) {
        self.controller().signal(Signal::KILL);
        self.controller().wait().unwrap();
        self.lab.api.delete(&format!("{LEASES}/decant-leader")).unwrap();
    }

    /// The binary, as the user `operator`.
    pub fn command(&self, args: &[&str]) -> Command {
        let kubeconfig = self.lab.kubeconfig_for(&self.lab.server, &self.lab.user_token("operator")).unwrap();
        let mut command = self.lab.command(Path::new(DECANT), &kubeconfig);
        command.args(args);
        command
    }

    /// The binary, as an account with just these rules, each a resource of any group and its verbs.
    pub fn command_with_rights(&self, rights: &[(&str, &str)], args: &[&str]) -> Command {
        let name = self.name(&format!("account{:08x}", fastrand::u32(..)));
        let rule = |(resource, verbs): &(&str, &str)| json!({"apiGroups": ["*"], "resources": resource.split(' ').collect::<Vec<_>>(), "verbs": verbs.split(' ').collect::<Vec<_>>()});
        let rbac = |kind| objects::object("rbac.authorization.k8s.io/v1", kind, "", &name);
        self.create(objects::object("v1", "ServiceAccount", &self.id, &name));
        self.create(rbac("ClusterRole").with(json!({"rules": rights.iter().map(rule).collect::<Vec<_>>()})));
        self.create(rbac("ClusterRoleBinding").with(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.id}],
        })));
        let user = format!("--as=system:serviceaccount:{}:{name}", self.id);
        let first = |words: &'_ str| words.split(' ').next().unwrap().to_owned();
        let question = ["auth", "can-i", &first(rights[0].1), &first(rights[0].0), &user];
        self.wait("the rights to apply", || self.lab.kubectl(&question).ok());
        let token = self.lab.account_token(&self.id, &name).unwrap();
        let mut command =
            self.lab.command(Path::new(DECANT), &self.lab.kubeconfig_for(&self.lab.server, &token).unwrap());
        command.args(args);
        command
    }

    pub fn decant(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// A shell script, run in the checkout with decant and kubectl on its path.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.lab.command(Path::new("/bin/sh"), &self.lab.kubeconfig);
        let own = Path::new(DECANT).parent().unwrap().display();
        let path = format!("{own}:{}:{}", self.lab.bin.display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).current_dir(decant_lab::repository()).args(["-c", script]);
        command
    }

    pub fn status(&self, node: &Value) -> String {
        self.decant(&["status", node.name()]).ok()
    }

    /// Runs the command that `output` offers for a purpose that begins with `purpose`, as if it were pasted.
    #[track_caller]
    pub fn paste(&self, output: &str, purpose: &str) {
        let offered =
            output.lines().find_map(|line| line.trim().strip_prefix(&format!("To {purpose}"))?.split_once(": "));
        let Some((_, command)) = offered else { panic!("no way to {purpose} in {output}") };
        Ran::from(self.shell(command).output().unwrap()).ok();
    }

    pub fn name(&self, short: &str) -> String {
        format!("{}-{short}", self.id)
    }

    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        self.lab.api.create(&object).unwrap()
    }

    pub fn node(&self, short: &str) -> Value {
        self.node_with(short, none())
    }

    pub fn node_with(&self, short: &str, fields: Value) -> Value {
        self.create(objects::node(&self.name(short)).with(labelled("scene", &*self.id)).with(fields))
    }

    /// Sets the `Ready` condition, and taints the Node as the node controller would.
    pub fn set_ready(&self, node: &Value, status: &str) {
        const TAINT: &str = "node.kubernetes.io/not-ready";
        assert!(["True", "False", "Unknown"].contains(&status), "{status}");
        self.edit(node, "", |node| {
            let mut taints: Vec<_> =
                node.each("/spec/taints").iter().filter(|taint| taint["key"] != TAINT).cloned().collect();
            taints.extend((status != "True").then(|| json!({"key": TAINT, "effect": "NoSchedule"})));
            spec(json!({"taints": taints}))
        });
        self.edit(node, "/status", |node| {
            let others =
                node.each("/status/conditions").iter().filter(|condition| condition["type"] != "Ready").cloned();
            json!({"status": {"conditions": others.chain([objects::ready(status)]).collect::<Vec<_>>()}})
        });
    }

    /// A running pod with no controller.
    pub fn pod(&self, name: &str, node: &Value, fields: Value) -> Value {
        let pod = self.create(objects::pod(&self.id, name, node.name()).with(fields));
        if pod["metadata"]["labels"][INERT].is_null() { self.until(&pod, |pod| pod.is("Ready")) } else { pod }
    }

    /// A pod that no scheduler will place.
    pub fn unbound_pod(&self, name: &str, fields: Value) -> Value {
        self.create(objects::pod(&self.id, name, "").with(spec(json!({"schedulerName": "nobody"}))).with(fields))
    }

    /// Binds it, as a scheduler that had not yet seen a cordon would.
    pub fn bind(&self, pod: &Value, node: &Value) {
        let binding =
            objects::object("v1", "Binding", &self.id, pod.name()).with(json!({"target": {"name": node.name()}}));
        self.lab.api.call("POST", &format!("{}/binding", pod.path()), &binding).unwrap();
    }

    /// A running pod, and the budget that will never let it go.
    pub fn guarded_pod(&self, name: &str, node: &Value) -> (Value, Value) {
        (self.pod(name, node, none()), self.budget(name, json!({"minAvailable": 1}), 1))
    }

    /// A workload on this scene's nodes, once `ready` of its pods are.
    pub fn workload(&self, kind: &str, name: &str, ready: usize, fields: Value) -> Value {
        let replicas = (kind != "DaemonSet").then_some(ready);
        let here = template(spec(json!({"nodeSelector": {"scene": self.id}})));
        let workload = self.create(objects::workload(kind, &self.id, name, replicas).with(here).with(fields));
        self.ready_pods(name, ready);
        workload
    }

    pub fn pods(&self, app: &str) -> Vec<Value> {
        self.lab.api.list(&format!("/api/v1/namespaces/{}/pods?labelSelector=app={app}", self.id)).unwrap()
    }

    /// Waits until `app` has just `count` pods, all ready.
    #[track_caller]
    pub fn ready_pods(&self, app: &str, count: usize) -> Vec<Value> {
        let are_ready =
            |pods: &Vec<Value>| pods.len() == count && pods.iter().all(|pod| pod.is("Ready") && !pod.is_deleting());
        self.wait(&format!("{count} ready pods of {app}"), || Some(self.pods(app)).filter(are_ready))
    }

    /// A Deployment whose pods, and their replacements, are never ready.
    pub fn crashing_deployment(&self, name: &str, replicas: usize) {
        let here = template(spec(json!({"nodeSelector": {"scene": self.id}})).with(annotated(CRASHES, "")));
        self.create(objects::workload("Deployment", &self.id, name, Some(replicas)).with(here));
        let running = || self.pods(name).iter().filter(|pod| pod["status"]["phase"] == "Running").count();
        self.wait("crashing pods", || (running() == replicas).then_some(()));
    }

    /// A budget over `app`, once it has counted `healthy` pods.
    pub fn budget(&self, app: &str, limit: Value, healthy: usize) -> Value {
        let budget = self.create(objects::budget(&self.id, app, limit));
        self.until(&budget, |budget| {
            budget["status"]["observedGeneration"] == 1 && budget["status"]["currentHealthy"] == healthy
        })
    }

    pub fn drain(&self, node: &Value, fields: Value) -> Value {
        static NEXT: AtomicU32 = AtomicU32::new(1000);
        let name = self.name(&format!("drain{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        self.create(objects::drain(&name, node.name()).with(spec(fields)))
    }

    /// A DrainPolicy over this scene's nodes, once the controller has judged it.
    pub fn policy(&self, fields: Value) -> Value {
        let selector = json!({"nodeSelector": {"matchLabels": {"scene": self.id}}});
        let policy = objects::object("decant.dev/v1", "DrainPolicy", "", &self.id).with(spec(selector.with(fields)));
        self.until(&self.create(policy), |policy| !policy.condition("Valid").is_null())
    }

    /// A NodeRollout over this scene's nodes, with the scene's name.
    pub fn rollout(&self, fields: Value) -> Value {
        self.create(objects::rollout(&self.id, json!({"scene": self.id}), fields))
    }

    /// Waits until `node` is in a rollout's `list` at this stage, with these words. Returns its entry.
    #[track_caller]
    pub fn listed(&self, rollout: &Value, list: &str, node: &Value, stage: &str, words: &str) -> Value {
        let is_it = |entry: &&Value| {
            entry["node"] == node.name() && entry["stage"] == stage && entry.text("/message").contains(words)
        };
        let find = |rollout: &Value| rollout.each(&format!("/status/{list}")).iter().find(is_it).cloned();
        find(&self.until(rollout, |rollout| find(rollout).is_some())).unwrap()
    }

    /// Waits until a rollout has this phase and no active node. Returns how many are done, skipped and failed.
    #[track_caller]
    pub fn settles(&self, rollout: &Value, phase: &str) -> [u64; 3] {
        let settled = self.until(rollout, |rollout| {
            let is_current = rollout.condition("Complete")["observedGeneration"] == rollout["metadata"]["generation"];
            is_current && rollout["status"]["phase"] == phase && rollout["status"]["nodes"]["active"] == 0
        });
        ["done", "skipped", "failed"].map(|count| settled["status"]["nodes"][count].as_u64().unwrap())
    }

    /// The nodes on which a rollout's step has run, in order.
    pub fn ran(&self, rollout: &Value, step: &str) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let is_its = |pod: &Value| {
            let labels = &pod["metadata"]["labels"];
            labels["decant.dev/rollout"] == rollout.name() && labels["decant.dev/step"] == step
        };
        let changes = self.history.changes().unwrap().into_iter().map(|change| change.object);
        let pods = changes.filter(|pod| is_its(pod) && seen.insert(pod.uid().to_owned()));
        pods.map(|pod| pod.text("/spec/containers/0/env/0/value").replace(&self.name(""), "")).collect()
    }

    /// Waits until the policy's first gate has this state, and a message with these words.
    #[track_caller]
    pub fn gate(&self, policy: &Value, state: &str, words: &str) {
        self.until(policy, |policy| {
            policy.text("/status/gates/0/state") == state && policy.text("/status/gates/0/message").contains(words)
        });
    }

    /// Waits until a NodeDrain or a Machine is queued with these words.
    #[track_caller]
    pub fn queued(&self, object: &Value, words: &str) -> Value {
        self.until(object, |object| object.reason("Drained") == "Queued" && object.message("Drained").contains(words))
    }

    /// A bound PersistentVolume that only `node` can reach.
    pub fn local_volume(&self, claim: &str, node: &Value) -> Value {
        let volume = objects::volume(&self.id, claim, ("kubernetes.io/hostname", node.name()));
        self.lab.create_volume(&volume).unwrap();
        volume[0].clone()
    }

    /// A Machine, once it is linked to `node`.
    pub fn machine(&self, node: &Value, fields: Value) -> Value {
        self.until(&self.create(objects::machine(node.name()).with(fields)), |machine| machine.is("NodeLinked"))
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

    /// Waits until `node` has exactly one NodeDrain.
    pub fn drain_of(&self, node: &Value) -> Value {
        self.wait("one NodeDrain", || <[Value; 1]>::try_from(self.drains_of(node)).ok().map(|[drain]| drain))
    }

    /// The object as it is now, if the one with this UID still exists.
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

    /// A patch that is worked out from the object, and tried again if that changes meanwhile.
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

    /// Deletes it, and waits until it is gone.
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

    /// Waits until `Drained` has this reason, and returns the object.
    #[track_caller]
    pub fn reports(&self, object: &Value, reason: &str) -> Value {
        self.until(object, |object| object.reason("Drained") == reason)
    }

    /// Waits for a blocker with this reason, and returns it.
    #[track_caller]
    pub fn blocker(&self, drain: &Value, reason: &str) -> Value {
        let find =
            |drain: &Value| drain.each("/status/blockers").iter().find(|blocker| blocker["reason"] == reason).cloned();
        find(&self.until(drain, |drain| find(drain).is_some())).unwrap()
    }

    /// Gives decant the chance to do what it should not. It serves a whole other drain meanwhile, and the first retry of
    /// an eviction that was refused just now comes due.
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

    /// Every version that the object has had, with etcd's revision.
    pub fn versions(&self, object: &Value) -> Vec<(u64, Arc<Value>)> {
        let changes = self.history.changes().unwrap().into_iter().filter(|change| change.object.uid() == object.uid());
        changes.map(|change| (change.revision, change.object)).collect()
    }

    /// The revision at which `holds` was first true of the object.
    #[track_caller]
    pub fn first(&self, object: &Value, holds: impl Fn(&Value) -> bool) -> u64 {
        self.versions(object).into_iter().find(|(_, version)| holds(version)).expect("it held at some time").0
    }

    /// The revision at which the object went.
    #[track_caller]
    pub fn went(&self, object: &Value) -> u64 {
        self.gone(object);
        self.versions(object).last().unwrap().0
    }

    /// The object as it last was.
    pub fn last(&self, object: &Value) -> Arc<Value> {
        self.gone(object);
        self.versions(object).pop().unwrap().1
    }

    /// The highest that `count` has been at any moment.
    pub fn most(&self, count: impl Fn(&World) -> usize) -> usize {
        let mut most = 0;
        let note = |_: &Change, world: &World| {
            most = most.max(count(world));
            Ok(())
        };
        self.history.replay(note).unwrap();
        most
    }

    pub fn fewest_ready(&self, app: &str, since: u64) -> usize {
        self.history.fewest_ready(&self.id, app, since).unwrap()
    }

    /// decant's requests that concern this scene.
    pub fn requests(&self) -> Vec<Request> {
        self.lab.audit_mentioning(audit::DECANT, &self.id).unwrap()
    }

    /// Waits for at least `count` evictions of `pod`, and returns all of them.
    #[track_caller]
    pub fn evictions(&self, pod: &Value, count: usize) -> Vec<Request> {
        let of_pod = |request: &Request| request.is_eviction() && request.name == pod.name();
        self.wait("evictions", || {
            Some(self.requests().into_iter().filter(of_pod).collect::<Vec<_>>()).filter(|all| all.len() >= count)
        })
    }

    pub fn events(&self, object: &Value, reason: &str) -> Vec<Value> {
        let selector = format!("involvedObject.uid={},reason={reason}", object.uid());
        self.lab.api.list(&format!("/api/v1/namespaces/default/events?fieldSelector={selector}")).unwrap()
    }

    /// Waits for an event with this reason and these words.
    #[track_caller]
    pub fn event(&self, object: &Value, reason: &str, words: &str) -> Value {
        self.wait(&format!("an event {reason}"), || {
            self.events(object, reason).into_iter().find(|event| event.text("/message").contains(words))
        })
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
