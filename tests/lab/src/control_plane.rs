//! Starts and stops the lab's control plane, and provides the credentials and commands to reach it as different users.

use std::{
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    Task,
    api::Api,
    audit,
    binaries::Package,
    etcd::{Backup, Etcd},
    kubelet,
    objects::Object,
    process::{Process, Sandbox, Signal},
    tls::Tls,
    wait,
};

const CONTROLLERS: &str =
    "deployment,replicaset,statefulset,daemonset,job,disruption,garbagecollector,namespace,clusterrole-aggregation";
/// The lab's users, who are all members of `system:masters`. The audit log records the requests of `operator` and
/// `peer`, but not the requests of `admin`.
const USERS: [&str; 3] = ["admin", "operator", "peer"];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Options {
    /// Applies decant's CRDs and RBAC before kube-controller-manager starts, so that the garbage collector knows
    /// decant's kinds from the start.
    pub install: bool,
    /// Leaves out the simulated kubelets, and gives pods ServiceAccount credentials, so that a real kubelet can run the
    /// pods.
    pub real_kubelet: bool,
    /// Leaves out kube-controller-manager and kube-scheduler, for tests in which they would only use up CPU.
    pub bare: bool,
    /// Admits a pod of the priority class `system-cluster-critical` only in a namespace where a ResourceQuota covers
    /// that class, as GKE does.
    pub limit_critical_pods: bool,
    /// The address on which the API server listens instead of loopback. Use this only inside a network namespace that
    /// has no route out.
    pub address: Option<&'static str>,
    /// Gives each program of the control plane one core. A lab then uses less CPU, which matters when many labs share
    /// a machine.
    pub one_core: bool,
    /// These flags are appended to kube-apiserver's command line.
    pub api_server_flags: &'static [&'static str],
}

pub struct Lab {
    /// This client authenticates as the user `admin`.
    pub api: Api,
    pub kubeconfig: PathBuf,
    pub server: String,
    /// The folder that contains the Kubernetes programs.
    pub bin: PathBuf,
    pub sandbox: Arc<Sandbox>,
    pub(crate) tls: Tls,
    secret: String,
    kubelets: Option<Task>,
    api_server: Mutex<(Command, Option<Process>)>,
    /// The name, the command and the running process of kube-controller-manager and of kube-scheduler, in that order.
    controllers: Mutex<Vec<(&'static str, Command, Option<Process>)>>,
    pub(crate) etcd: Etcd,
}

/// Returns a free TCP port on loopback. The port is outside the range that the kernel assigns to outgoing connections,
/// so no such connection takes the port before its server starts.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(15_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap_or(0)
}

/// A copy of etcd's data, taken from the first lab of this process just after decant was installed, and the folder that
/// holds the copy. Later labs start from it, which takes a third less CPU than bootstrapping and installing again.
static INSTALLED: OnceLock<(Arc<Sandbox>, Backup)> = OnceLock::new();

fn go(bin: &Path, program: &str, flags: &[String], options: Options) -> Command {
    let mut command = Command::new(bin.join(program));
    // Memory is less scarce than CPU in a test run, so Go is told to collect garbage less often, except in a lab that
    // is large enough to reach the memory limit. The environment is cleared so that the user's proxy and `ETCD_*`
    // settings do not reach these programs.
    command.args(flags).env_clear().env("GOGC", "300").env("GOMEMLIMIT", "6GiB");
    command.envs(options.one_core.then_some(("GOMAXPROCS", "1")));
    command
}

macro_rules! flags {
    ($($flag:literal),* $(,)?) => { [$(format!($flag)),*] };
}

impl Lab {
    pub fn start(options: Options) -> Result<Self> {
        let bin = Package::control_plane().find()?;
        // The start is tried twice, because another process may take a port after `free_port` has found it free.
        let seed = INSTALLED.get().map(|(_, backup)| backup).filter(|_| options.install);
        let mut lab = Self::start_api(&bin, options, seed).or_else(|_| Self::start_api(&bin, options, seed))?;
        if seed.is_some() {
            lab.await_crds()?;
        } else if options.install {
            lab.install()?;
            let folder = Sandbox::new()?;
            let backup = lab.etcd.back_up(folder.path("etcd"))?;
            INSTALLED.get_or_init(|| (folder, backup));
        }
        lab.start_the_other_components(options)?;
        Ok(lab)
    }

    /// Starts the simulated kubelets, kube-controller-manager and kube-scheduler, as far as `options` asks for them.
    pub(crate) fn start_the_other_components(&mut self, options: Options) -> Result<()> {
        let kubeconfig = self.kubeconfig.display();
        let common = flags![
            "--kubeconfig={kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000"
        ];
        let mut manager = go(&self.bin, "kube-controller-manager", &common, options);
        if options.real_kubelet {
            manager.arg(format!(
                "--controllers={CONTROLLERS},serviceaccount,root-ca-cert-publisher,nodelifecycle,endpointslice"
            ));
            manager.arg("--root-ca-file").arg(self.sandbox.path("ca.crt"));
        } else {
            let quotas = if options.limit_critical_pods { ",resourcequota" } else { "" };
            manager.arg(format!("--controllers={CONTROLLERS}{quotas}"));
            self.kubelets = Some(Task::spawn(kubelet::simulate(self.api.clone())));
        }
        if options.bare {
            return Ok(());
        }
        let scheduler = go(&self.bin, "kube-scheduler", &common, options);
        self.controllers
            .get_mut()
            .extend([("kube-controller-manager", manager, None), ("kube-scheduler", scheduler, None)]);
        self.restart_controllers()
    }

    /// Stops everything that [`Lab::start_the_other_components`] started, which leaves etcd and the API server.
    pub(crate) fn stop_the_other_components(&mut self) {
        self.kubelets = None;
        self.controllers.get_mut().clear();
    }

    /// Creates the PersistentVolume and the claim that [`crate::objects::volume`] returns, and sets the phase of both
    /// to `Bound`.
    pub fn create_volume(&self, [volume, claim]: &[Value; 2]) -> Result<()> {
        for object in [volume, claim] {
            self.api.create(object)?;
            self.api.patch(&format!("{}/status", object.path()), &json!({"status": {"phase": "Bound"}}))?;
        }
        Ok(())
    }

    /// Makes the pods on `node` look as if the scheduler had bound them, by clearing their `managedFields`. Otherwise
    /// decant treats a pod that was created with a `nodeName` as pinned to that node.
    pub fn mark_as_scheduled(&self, node: &str) -> Result<()> {
        self.mark_pods_as_scheduled(&self.api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}"))?)
    }

    /// Does for `pods` what [`Lab::mark_as_scheduled`] does for the pods of a node.
    pub fn mark_pods_as_scheduled(&self, pods: &[serde_json::Value]) -> Result<()> {
        self.api.call_all(pods.iter().map(|pod| ("PATCH", pod.path(), json!({"metadata": {"managedFields": [{}]}}))))
    }

    fn restart_controllers(&self) -> Result<()> {
        for (name, command, process) in &mut *self.controllers.lock() {
            *process = None;
            *process = Some(self.sandbox.spawn(name, command)?);
        }
        Ok(())
    }

    fn start_api(bin: &Path, options: Options, seed: Option<&Backup>) -> Result<Self> {
        let address = options.address.unwrap_or("127.0.0.1");
        let (sandbox, tls) = (Sandbox::new()?, Tls::for_address(address)?);
        let (etcd_url, peer_url) =
            (format!("http://127.0.0.1:{}", free_port()), format!("http://127.0.0.1:{}", free_port()));
        let (port, secret) = (free_port(), format!("{:032x}", fastrand::u128(..)));
        let folder = sandbox.path("").display().to_string();
        sandbox.write("ca.crt", &tls.authority)?;
        sandbox.write("tls.crt", tls.certificate.pem())?;
        sandbox.write("tls.key", tls.key.serialize_pem())?;
        sandbox.write("tls.pub", tls.key.public_key_pem())?;
        sandbox.write("admission.json", admission(options).to_string())?;
        sandbox.write("audit.json", audit::policy().to_string())?;
        sandbox.write(
            "tokens.csv",
            USERS.map(|user| format!("{user}-{secret},{user},{user},system:masters\n")).concat(),
        )?;

        let etcd = flags![
            "--data-dir={folder}etcd",
            "--listen-client-urls={etcd_url}",
            "--advertise-client-urls={etcd_url}",
            "--listen-peer-urls={peer_url}",
            "--initial-advertise-peer-urls={peer_url}",
            "--initial-cluster=default={peer_url}",
            "--heartbeat-interval=100",
            "--election-timeout=500",
        ];
        seed.map(|seed| seed.copy_to(&sandbox.path("etcd"))).transpose()?;
        let etcd = Etcd::start(&sandbox, go(bin, "etcd", &etcd, options), etcd_url.clone(), sandbox.path("etcd"))?;
        if seed.is_some() {
            // The UID of `kube-system` tells one cluster from another. `default` is created after it, and the API server
            // counts as started once `default` exists.
            etcd.delete_namespaces(&["kube-system", "default"])?;
        }
        let disabled =
            if options.real_kubelet { "TaintNodesByCondition" } else { "ServiceAccount,TaintNodesByCondition" };
        let api_server = flags![
            "--etcd-servers={etcd_url}",
            "--secure-port={port}",
            "--bind-address={address}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.77.0.0/16",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--token-auth-file={folder}tokens.csv",
            "--tls-cert-file={folder}tls.crt",
            "--tls-private-key-file={folder}tls.key",
            "--service-account-issuer=decant-lab",
            "--service-account-key-file={folder}tls.pub",
            "--service-account-signing-key-file={folder}tls.key",
            "--disable-admission-plugins={disabled}",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--admission-control-config-file={folder}admission.json",
            "--audit-policy-file={folder}audit.json",
            "--audit-log-path={folder}audit.log",
            "--audit-log-maxsize=100000",
        ];
        let mut api_server = go(bin, "kube-apiserver", &api_server, options);
        api_server.args(options.api_server_flags);
        let server = format!("https://{address}:{port}");
        let kubeconfig = write_kubeconfig(&sandbox, &tls, &server, &format!("admin-{secret}"))?;
        let lab = Self {
            api: Api::new(&kubeconfig)?,
            api_server: Mutex::new((api_server, None)),
            controllers: Mutex::default(),
            etcd,
            kubelets: None,
            bin: bin.to_owned(),
            kubeconfig,
            server,
            sandbox,
            tls,
            secret,
        };
        lab.start_api_server()?;
        Ok(lab)
    }

    /// Stops the API server. kube-controller-manager and kube-scheduler are stopped too, because their caches may be
    /// wrong by the time that the API server is back.
    pub fn stop_api_server(&self) {
        self.controllers.lock().iter_mut().for_each(|(.., process)| *process = None);
        self.api_server.lock().1 = None;
    }

    /// Returns the CPU time, in seconds, that the API server and etcd have used together.
    pub fn server_cpu_seconds(&self) -> Result<f64> {
        let api_server = self.api_server.lock().1.as_ref().map(Process::id);
        api_server.into_iter().chain(self.etcd.process_id()).map(crate::usage::cpu_seconds).sum()
    }

    pub fn start_api_server(&self) -> Result<()> {
        let (command, slot) = &mut *self.api_server.lock();
        let process = slot.insert(self.sandbox.spawn("kube-apiserver", command)?);
        wait::until("the API server", || {
            if let Some(log) = self.etcd.log_if_ended().or_else(|| process.exit_status().map(|_| process.log())) {
                bail!("a part of the control plane has ended:\n{log}");
            }
            Ok((self.api.is_ready() && self.api.get("/api/v1/namespaces/default").is_ok_and(|found| found.is_some()))
                .then_some(()))
        })?;
        // kube-controller-manager and kube-scheduler are restarted too. If they were left running, their watches would
        // back off for a minute or more, and meanwhile no pod would be scheduled or counted in a status.
        self.restart_controllers()
    }

    /// Sends `signal` to kube-controller-manager, in order to freeze or resume the process. While the process is
    /// frozen, no pod is replaced, and the pod counts in the statuses of workloads and PodDisruptionBudgets are not
    /// updated.
    pub fn signal_controller_manager(&self, signal: Signal) {
        if let Some((.., Some(manager))) = self.controllers.lock().first() {
            manager.signal(signal);
        }
    }

    pub fn install(&self) -> Result<()> {
        // Validation is skipped because it needs the OpenAPI documents, which take a second to fetch. The tests of the
        // install validate these files.
        self.kubectl(&["apply", "--validate=false", "--openapi-patch=false", "-f", "crds/", "-f", "config/rbac/"])?;
        self.await_crds()
    }

    pub fn await_crds(&self) -> Result<()> {
        for crd in self.api.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")? {
            let text = |pointer| crd.pointer(pointer).and_then(|text| text.as_str()).unwrap_or_default();
            let path = format!(
                "/apis/{}/{}/{}",
                text("/spec/group"),
                text("/spec/versions/0/name"),
                text("/spec/names/plural")
            );
            wait::until(&path, || Ok(self.api.list(&path).ok()))?;
        }
        Ok(())
    }

    /// Returns a command that runs `program` from the root of the checkout. The environment is cleared, so that none of
    /// the user's own Kubernetes settings apply.
    pub fn command(&self, program: &Path, kubeconfig: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(crate::repository())
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.sandbox.path(""));
        command
    }

    pub fn kubectl_command(&self) -> Command {
        self.command(&self.bin.join("kubectl"), &self.kubeconfig)
    }

    /// Runs kubectl as `admin`, and returns its standard output. If kubectl fails, the error contains its standard
    /// error.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        let output = self.kubectl_command().args(args).output()?;
        ensure!(output.status.success(), "kubectl {}: {}", args.join(" "), String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Returns the bearer token of `user`, which must be `admin`, `operator` or `peer`.
    pub fn user_token(&self, user: &str) -> String {
        format!("{user}-{}", self.secret)
    }

    pub fn account_token(&self, namespace: &str, account: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let answer = self.api.call("POST", &path, &json!({"spec": {"expirationSeconds": 86_400}}))?;
        Ok(answer["status"]["token"].as_str().context("no token")?.to_owned())
    }

    /// Writes a kubeconfig for `server`, and returns the file's path. `server` is the URL of the lab's API server, or
    /// of a proxy in front of the API server.
    pub fn kubeconfig_for(&self, server: &str, token: &str) -> Result<PathBuf> {
        write_kubeconfig(&self.sandbox, &self.tls, server, token)
    }
}

fn admission(options: Options) -> serde_json::Value {
    const VERSION: &str = "apiserver.config.k8s.io/v1";
    let critical = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]});
    let limited =
        Vec::from_iter(options.limit_critical_pods.then(|| json!({"resource": "pods", "matchScopes": [critical]})));
    let quotas = json!({"apiVersion": VERSION, "kind": "ResourceQuotaConfiguration", "limitedResources": limited});
    json!({"apiVersion": VERSION, "kind": "AdmissionConfiguration", "plugins": [{"name": "ResourceQuota", "configuration": quotas}]})
}

fn write_kubeconfig(sandbox: &Sandbox, tls: &Tls, server: &str, token: &str) -> Result<PathBuf> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority-data": tls.authority_base64()}}],
        "users": [{"name": "lab", "user": {"token": token}}],
    });
    sandbox.write(&format!("kubeconfig-{:08x}", fastrand::u32(..)), kubeconfig.to_string())
}
