//! Annotations, labels, taints, finalizers and Leases. Where there is a list, the first spelling is decant's own.

/// The API group of decant's kinds.
pub const GROUP: &str = "decant.dev";
/// The namespace of the controller and its Leases, unless `--namespace` says otherwise.
pub const DEFAULT_NAMESPACE: &str = "decant-system";
/// The Lease of the replica that acts.
pub const LEADER_LEASE: &str = "decant-leader";
/// The Lease that names the one control-plane node being held.
pub const CONTROL_PLANE_LEASE: &str = "decant-control-plane";

/// Finalizer of a NodeDrain.
pub const DRAIN_FINALIZER: &str = "decant.dev/drain";
/// Finalizer of a Machine.
pub const MACHINE_FINALIZER: &str = "decant.dev/machine";

/// Finalizer of a NodeRollout.
pub const ROLLOUT_FINALIZER: &str = "decant.dev/rollout";

/// The namespace of rollouts' Jobs, unless `--job-namespace` says otherwise.
pub const DEFAULT_JOB_NAMESPACE: &str = "decant-jobs";
/// NodeRollout annotation: the nodes to try again, separated by commas. decant removes it.
pub const RETRY: &str = "decant.dev/retry";
/// NodeRollout annotation: the nodes to pass over, separated by commas. decant removes it.
pub const SKIP: &str = "decant.dev/skip";
/// NodeRollout annotation: a digest of the command that does the work, then a space, then the revision that it is for.
pub const COMMAND: &str = "decant.dev/command";
/// NodeRollout annotation that a running `decant rollout start` renews: the time, then a space, then its revision.
pub const WORKER_HEARTBEAT: &str = "decant.dev/worker-heartbeat";
/// Label of an active Node and of a step's Job and pod, and annotation of a NodeDrain: the rollout's name.
pub const ROLLOUT: &str = "decant.dev/rollout";
/// Label of a step's Job and pod: `prepare`, `trial`, `work` or `verify`.
pub const STEP: &str = "decant.dev/step";
/// Node annotation prefix, before a rollout's name: the revision at which the node was done or skipped, as JSON.
pub const ROLLOUT_RESULT: &str = "rollout.decant.dev/";
/// Node annotation: what a rollout added to keep other controllers away from the node, as `ROLLOUT/MARK,MARK`.
pub const ROLLOUT_ADDED: &str = "decant.dev/rollout-added";
/// Node label by which the Node Health Check operator leaves a node alone.
pub const EXCLUDE_FROM_REMEDIATION: &str = "remediation.medik8s.io/exclude-from-remediation";
/// Node annotation: the rollout whose work someone is to do. Removing it says that the work is done.
pub const WORK: &str = "decant.dev/work";
/// Node annotation: why that work failed.
pub const WORK_FAILED: &str = "decant.dev/work-failed";
/// Node and Job annotation: the work has been started, and must not be started again.
pub const WORK_STARTED: &str = "decant.dev/work-started";
/// Job annotation: decant has suspended the work again, because its container could not start for this reason.
pub const WORK_RETRACTED: &str = "decant.dev/work-retracted";
/// Node annotation: the rollout and the attempt for which work was asked for, as `NAME/NUMBER`.
pub const WORK_ATTEMPT: &str = "decant.dev/work-attempt";

/// Machine annotation prefixes: hold the deletion before the drain.
pub const PRE_DRAIN_HOOK: &[&str] = &["pre-drain.hook.decant.dev/", "pre-drain.delete.hook.machine.cluster.x-k8s.io/"];
/// Machine annotation: the hook that `decant adopt --protect` adds, for a person to remove.
pub const CONFIRM_HOOK: &str = "pre-drain.hook.decant.dev/confirm";
/// Machine annotation prefixes: hold the deletion before the host is ended.
pub const PRE_TERMINATE_HOOK: &[&str] =
    &["pre-terminate.hook.decant.dev/", "pre-terminate.delete.hook.machine.cluster.x-k8s.io/"];
/// Machine annotations: remove the node without draining it.
pub const EXCLUDE_DRAINING: &[&str] = &[
    "decant.dev/exclude-node-draining",
    "machine.openshift.io/exclude-node-draining",
    "machine.cluster.x-k8s.io/exclude-node-draining",
];
/// Machine annotations: do not wait for volumes.
pub const EXCLUDE_VOLUME_WAIT: &[&str] =
    &["decant.dev/exclude-wait-for-node-volume-detach", "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"];
/// Machine annotation: past the point of no return, go on though the infrastructure object is not known to be gone.
pub const EXCLUDE_INFRASTRUCTURE_WAIT: &str = "decant.dev/exclude-wait-for-infrastructure";
/// Machine annotations: hold the Machine where it is.
pub const PAUSED: &[&str] = &["decant.dev/paused", "cluster.x-k8s.io/paused"];
/// Machine annotation: let the Machine go and return its Node to service.
pub const KEEP_NODE: &str = "decant.dev/keep-node";

/// Annotation of the Machine in which `decant undo` keeps a copy of another while that does not exist: the copy, as JSON.
pub const UNDO: &str = "decant.dev/undo";
/// Machine annotation: its `spec.drain` from before the flags of `decant remove` changed that, as JSON, for an undo.
pub const DRAIN_BEFORE_REMOVAL: &str = "decant.dev/drain-before-removal";
/// NodeDrain, NodeRollout and Machine annotation: who asked for the drain, the rollout or the removal, by their own word.
pub const USER: &str = "decant.dev/user";

/// Node, Machine and NodeDrain annotation: remove the node although that destroys its local volumes.
pub const ALLOW_DATA_LOSS: &str = "decant.dev/allow-data-loss";

/// NodeDrain and Machine annotation: why the API server refuses its status, which is therefore out of date.
pub const STATUS_REFUSED: &str = "decant.dev/status-refused";

/// NodeDrain label: the kind of requester that made it.
pub const REQUESTER: &str = "decant.dev/requester";
/// NodeDrain label: which request of that requester it serves.
pub const REQUEST_ID: &str = "decant.dev/request-id";
/// NodeDrain annotation: the name of the Machine that made it, which may be too long for a label.
pub const MACHINE: &str = "decant.dev/machine";
/// NodeDrain annotation: a digest of the annotation value that asked for it.
pub const ASKED: &str = "decant.dev/asked";
/// NodeDrain annotation: keep the cluster autoscaler from removing the node.
pub const PREVENT_SCALE_DOWN: &str = "decant.dev/prevent-scale-down";
/// NodeDrain annotation: the node was taken out of service by an earlier NodeDrain, so this one needs no turn of its own.
pub const CONTINUES_HOLD: &str = "decant.dev/continues-hold";
/// NodeDrain annotation: Stagger and Surge wait for as long as a replacement is not ready. The value is the requester's
/// record of the workloads that have to recover.
pub const AWAIT_RECOVERY: &str = "decant.dev/await-recovery";
/// NodeDrain annotation: on release, leave the cordon of either kind in place.
pub const KEEP_CORDON: &str = "decant.dev/keep-cordon";

/// Label of another system's Machine, its Cluster or its namespace: the shard that drains it.
pub const SERVE: &str = "decant.dev/serve";
/// The value of that label for an install with no `--shard`.
pub const DEFAULT_SHARD: &str = "true";
/// The value of that label that no shard serves.
pub const NO_SHARD: &str = "false";
/// Annotation of Cluster API's Machine: decant's pre-drain hook.
pub const CLUSTER_API_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/decant";
/// The name and the owner of decant's pre-drain hook on OpenShift's Machine.
pub const OPENSHIFT_HOOK: &str = "decant";
/// Annotation of OpenShift's Machine: how to remove that hook.
pub const HOOK_HELP: &str = "decant.dev/hook-help";
/// Annotation of another system's Machine: the shard whose hook it has, unless that is the default one.
pub const SHARD: &str = "decant.dev/shard";
/// Annotation of another system's Machine: `decant forget --all` has taken its hook off, and it is not to be put back.
pub const FORGOTTEN: &str = "decant.dev/forgotten";
/// Annotation of another system's Machine: since when its drain timeout runs, or [`DRAIN_IS_QUEUED`].
pub const DRAIN_SINCE: &str = "decant.dev/drain-since";
/// That annotation's value while the drain waits for its turn.
pub const DRAIN_IS_QUEUED: &str = "queued";
/// Annotation of OpenShift's Machine, in place of a condition: `REASON: MESSAGE`.
pub const DRAIN_STATUS: &str = "decant.dev/drain-status";
/// Annotation of another system's Machine: the reason with which decant's hook came off during its deletion.
pub const DRAIN_RESULT: &str = "decant.dev/drain-result";
/// The value that decant gives another system's exclude-node-draining annotation.
pub const EXCLUDED_BY_DECANT: &str = "decant";
/// The type of decant's condition on Cluster API's Machine.
pub const DRAINED_CONDITION: &str = "decant.dev/Drained";
/// NodeDrain annotation: the other system's Machine that it is for, as `NAMESPACE/NAME`.
pub const FOR_MACHINE: &str = "decant.dev/for-machine";
/// NodeDrain annotation: the cluster that has that Machine, by the UID of its namespace `kube-system`.
pub const MANAGEMENT_CLUSTER: &str = "decant.dev/management-cluster";
/// Annotation that `clusterctl move` gives the originals before it deletes them.
pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
/// Annotation of Cluster API's Machine: the hook that a KubeadmControlPlane removes once the etcd member has gone.
pub const KUBEADM_CLEANUP_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
/// The ClusterRoleBinding of the controller, by which an install is known.
pub const CONTROLLER_BINDING: &str = "decant-controller";

/// Node annotation: since when decant has held the node.
pub const HELD_SINCE: &str = "decant.dev/held-since";
/// Node annotation: what decant added to the node, and so will take off.
pub const ADDED: &str = "decant.dev/added";
/// Node annotation: when decant last found the held node open to new pods, and cordoned it again.
pub const RECORDONED_AT: &str = "decant.dev/recordoned-at";
/// Node annotation: when an `evictionDelay` began, if that was later than the hold.
pub const DELAY_SINCE: &str = "decant.dev/delay-since";
/// Node annotation: the last control-plane node may be removed.
pub const ALLOW_LAST_CONTROL_PLANE: &str = "decant.dev/allow-last-control-plane";
/// Node annotations by which Cluster API and OpenShift name the Machine of theirs that owns it.
pub const FOREIGN_MACHINE: &[&str] = &["cluster.x-k8s.io/machine", "machine.openshift.io/machine"];
/// Node annotation that the cluster autoscaler obeys.
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// Node annotation: OpenShift's request.
pub const OPENSHIFT_DESIRED: &str = "machineconfiguration.openshift.io/desiredDrain";
/// Node annotation: the answer to OpenShift's request.
pub const OPENSHIFT_APPLIED: &str = "machineconfiguration.openshift.io/lastAppliedDrain";
/// Node annotation: Deckhouse's request.
pub const DECKHOUSE_DRAINING: &str = "update.node.deckhouse.io/draining";
/// Node annotation: the answer to Deckhouse's request.
pub const DECKHOUSE_DRAINED: &str = "update.node.deckhouse.io/drained";
/// Node label without which Deckhouse's request does not count.
pub const DECKHOUSE_GROUP: &str = "node.deckhouse.io/group";
/// Node taint that Kubernetes adds for `spec.unschedulable`.
pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Node taints by which the cluster autoscaler and Karpenter say that they are removing the node.
pub const AUTOSCALER_REMOVAL_TAINTS: &[&str] = &["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
/// Node taint of `cordon: Taint`.
pub const CORDON_TAINT: &str = "decant.dev/cordoned";
/// Node taint of a node that waits for its turn.
pub const QUEUED_TAINT: &str = "decant.dev/queued";
/// Node taint by which an admin says that the host is powered off.
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// Node label that takes it out of load balancers.
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Node labels of the control plane. The last is RKE's.
pub const CONTROL_PLANE: &[&str] = &[
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/controlplane",
];
/// Node label of a member of etcd. On RKE, RKE2 and k3s it may be the only role that the node has.
pub const ETCD: &str = "node-role.kubernetes.io/etcd";

/// Pod labels: `skip`, `wait-completed`, `surge` or `stagger`.
pub const POD_DRAIN: &[&str] = &["decant.dev/drain", "cluster.x-k8s.io/drain"];
/// Pod label, as key and value, by which decant knows its own pods in its namespace.
pub const OWN_POD: (&str, &str) = ("app.kubernetes.io/name", "decant");
/// Pod annotation of a static pod's mirror.
pub const MIRROR_POD: &str = "kubernetes.io/config.mirror";
/// Pod annotation: the label and owner that Surge took from it.
pub const SURGED: &str = "decant.dev/surged";
/// Pod annotation: with the value `false`, the cluster autoscaler does not evict it.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Pod and Node annotation: Karpenter leaves it alone.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// Pod label that ties it to one ReplicaSet of a Deployment.
pub const POD_TEMPLATE_HASH: &str = "pod-template-hash";

/// The ClusterRole that has the rights of Surge, and the ClusterRoleBinding that gives them to decant.
pub const SURGE_ROLE: &str = "decant-surge";
/// ClusterRole label that adds its rules to decant's, for the kinds that an `infrastructureRef` may name.
pub const AGGREGATE_TO_INFRASTRUCTURE: &str = "decant.dev/aggregate-to-infrastructure";

/// ClusterRole label that adds its rules to decant's, for the kinds that a gate may read.
pub const AGGREGATE_TO_GATES: &str = "decant.dev/aggregate-to-gates";

/// The value that `decant undo` gives the Machine annotation `decant.dev/paused`, which tells its pause from a user's.
pub const PAUSED_BY_UNDO: &str = "decant undo";
/// Annotation of Cluster API's Machine: no MachineHealthCheck remediates the Machine while it has this.
pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
/// The value that decant gives [`SKIP_REMEDIATION`] during a rollout. decant removes the annotation only if it has this value.
pub const SKIPPED_BY_DECANT: &str = "decant";

/// The name of the hook that `annotation` is, if it has one of these prefixes. As in Cluster API, it needs no `/NAME`.
pub fn hook_name<'a>(annotation: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    let rest = prefixes.iter().find_map(|prefix| annotation.strip_prefix(prefix.trim_end_matches('/')))?;
    Some(rest.strip_prefix('/').unwrap_or(annotation))
}

/// Whether this Machine annotation means something to decant.
pub fn is_read_on_machines(annotation: &str) -> bool {
    let own =
        [KEEP_NODE, STATUS_REFUSED, EXCLUDE_INFRASTRUCTURE_WAIT, ALLOW_DATA_LOSS, USER, UNDO, DRAIN_BEFORE_REMOVAL];
    [EXCLUDE_DRAINING, EXCLUDE_VOLUME_WAIT, PAUSED, &own].concat().contains(&annotation)
        || hook_name(annotation, &[PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK].concat()).is_some()
}

/// Whether a Machine annotation looks meant for decant, and yet is none that it reads.
pub fn is_misspelt_on_machines(annotation: &str) -> bool {
    !is_read_on_machines(annotation) && annotation.split('/').next().is_some_and(|domain| domain.ends_with(GROUP))
}

/// Whether decant reads this Node annotation. The others are not kept in memory.
pub fn is_read_on_nodes(annotation: &str) -> bool {
    annotation.starts_with("decant.dev/")
        || annotation.starts_with(ROLLOUT_RESULT)
        || [
            SCALE_DOWN_DISABLED,
            DO_NOT_DISRUPT,
            OPENSHIFT_DESIRED,
            OPENSHIFT_APPLIED,
            DECKHOUSE_DRAINING,
            DECKHOUSE_DRAINED,
        ]
        .contains(&annotation)
        || FOREIGN_MACHINE.contains(&annotation)
}
