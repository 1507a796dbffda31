//! The names of every annotation, label, taint, finalizer and Lease that decant reads or writes.
//!
//! Where a constant lists several spellings that decant accepts and one of them is decant's own, that spelling comes
//! first. The comments use three terms:
//!
//! A *requester* is the part of decant that creates a NodeDrain and later deletes it, such as the Machine controller or
//! `decant drain`. An *external Machine* is a Machine of Cluster API or OpenShift, which decant drains from a pre-drain
//! hook. A *shard* is the name that `--shard` gives an install of decant, so that several installs can divide the
//! external Machines among themselves.

/// The API group of decant's kinds.
pub const GROUP: &str = "decant.dev";
/// The namespace of the controller and its Leases, unless `--namespace` says otherwise.
pub const DEFAULT_NAMESPACE: &str = "decant-system";
/// The Lease that the controller's replicas use for leader election.
pub const LEADER_LEASE: &str = "decant-leader";
/// The Lease that names the one control-plane node that decant has taken out of service.
pub const CONTROL_PLANE_LEASE: &str = "decant-control-plane";

/// The Lease on which the leader notes which notifications it has sent. Nothing holds this Lease.
pub const NOTIFICATIONS_LEASE: &str = "decant-notifications";
/// Annotation of that Lease: as JSON, what has been sent.
pub const NOTIFIED: &str = "decant.dev/notified";

/// Finalizer of a NodeDrain.
pub const DRAIN_FINALIZER: &str = "decant.dev/drain";
/// Finalizer of a Machine.
pub const MACHINE_FINALIZER: &str = "decant.dev/machine";

/// Finalizer of a NodeRollout.
pub const ROLLOUT_FINALIZER: &str = "decant.dev/rollout";

/// The namespace of rollouts' Jobs, unless `--job-namespace` says otherwise.
pub const DEFAULT_JOB_NAMESPACE: &str = "decant-jobs";
/// NodeRollout annotation: the nodes to try again, separated by commas. decant removes the annotation.
pub const RETRY: &str = "decant.dev/retry";
/// NodeRollout annotation: the nodes to skip, separated by commas. decant removes the annotation.
pub const SKIP: &str = "decant.dev/skip";
/// NodeRollout annotation: a digest of the command that does the work, then a space, then the revision that the command
/// is for.
pub const COMMAND: &str = "decant.dev/command";
/// NodeRollout annotation that a running `decant rollout start` renews to show that it is alive: the time, then a
/// space, then the revision that it works on.
pub const WORKER_HEARTBEAT: &str = "decant.dev/worker-heartbeat";
/// The name of a rollout. It is a label on the Nodes that the rollout is working on and on the Job and pod of each
/// step, and an annotation on the rollout's NodeDrains.
pub const ROLLOUT: &str = "decant.dev/rollout";
/// Label of a step's Job and pod: `prepare`, `trial`, `work` or `verify`.
pub const STEP: &str = "decant.dev/step";
/// Node annotation prefix, which a rollout's name follows. The value is JSON, and records the revision at which the
/// node was done or skipped.
pub const ROLLOUT_RESULT: &str = "rollout.decant.dev/";
/// Node annotation: which labels and annotations a rollout added to keep other controllers, such as autoscalers, away
/// from the node. The form is `ROLLOUT/NAME,NAME`.
pub const ROLLOUT_ADDED: &str = "decant.dev/rollout-added";
/// Node label that tells the Node Health Check operator to leave the node alone.
pub const EXCLUDE_FROM_REMEDIATION: &str = "remediation.medik8s.io/exclude-from-remediation";
/// Node annotation: the name of a rollout that asks a person or another program to do its work on the node. Removing
/// the annotation reports that the work is done.
pub const WORK: &str = "decant.dev/work";
/// Node annotation: why the work that [`WORK`] asked for failed.
pub const WORK_FAILED: &str = "decant.dev/work-failed";
/// Node and Job annotation: the work has been started, and must not be started again.
pub const WORK_STARTED: &str = "decant.dev/work-started";
/// Job or pod annotation: decant has suspended the work's Job again, or ended its pod, because the container could not
/// start. The value is the reason.
pub const WORK_RETRACTED: &str = "decant.dev/work-retracted";
/// Node annotation: the rollout and the number of its attempt that asked for the work, as `NAME/NUMBER`.
pub const WORK_ATTEMPT: &str = "decant.dev/work-attempt";

/// Machine annotation prefixes: a hook that blocks the deletion before the drain.
pub const PRE_DRAIN_HOOK: &[&str] = &["pre-drain.hook.decant.dev/", "pre-drain.delete.hook.machine.cluster.x-k8s.io/"];
/// Machine annotation: the hook that `decant adopt --protect` adds, for a person to remove.
pub const CONFIRM_HOOK: &str = "pre-drain.hook.decant.dev/confirm";
/// Machine annotation prefixes: a hook that blocks the deletion before the infrastructure is deleted.
pub const PRE_TERMINATE_HOOK: &[&str] =
    &["pre-terminate.hook.decant.dev/", "pre-terminate.delete.hook.machine.cluster.x-k8s.io/"];
/// Machine annotations: remove the node without draining it.
pub const EXCLUDE_DRAINING: &[&str] = &[
    "decant.dev/exclude-node-draining",
    "machine.openshift.io/exclude-node-draining",
    "machine.cluster.x-k8s.io/exclude-node-draining",
];
/// Machine annotations: do not wait for volumes to detach after the drain.
pub const EXCLUDE_VOLUME_WAIT: &[&str] =
    &["decant.dev/exclude-wait-for-node-volume-detach", "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"];
/// Machine annotation: once the deletion can no longer be undone, continue it even though the infrastructure object is
/// not known to be gone.
pub const EXCLUDE_INFRASTRUCTURE_WAIT: &str = "decant.dev/exclude-wait-for-infrastructure";
/// Machine annotations: pause the Machine, so that its deletion does not advance.
pub const PAUSED: &[&str] = &["decant.dev/paused", "cluster.x-k8s.io/paused"];
/// Machine annotation: delete only the Machine object, and return its Node to service.
pub const KEEP_NODE: &str = "decant.dev/keep-node";

/// Annotation of a temporary Machine that `decant undo` creates. The value is a JSON copy of the Machine being
/// restored, which keeps that Machine safe between its deletion and its re-creation.
pub const UNDO: &str = "decant.dev/undo";
/// Machine annotation: the value that `spec.drain` had before the flags of `decant remove` changed it, as JSON.
/// `decant undo` restores this value.
pub const DRAIN_BEFORE_REMOVAL: &str = "decant.dev/drain-before-removal";
/// NodeDrain, NodeRollout and Machine annotation: the user who asked for the drain, the rollout or the removal. The
/// user declares the value, and nothing verifies it.
pub const USER: &str = "decant.dev/user";

/// Node, Machine and NodeDrain annotation: remove the node although that destroys its local volumes.
pub const ALLOW_DATA_LOSS: &str = "decant.dev/allow-data-loss";

/// NodeDrain and Machine annotation: why the API server refuses writes of the object's status, which is therefore out
/// of date.
pub const STATUS_REFUSED: &str = "decant.dev/status-refused";

/// Node annotation: no RepairPolicy may repair the node.
pub const NO_REPAIR: &str = "decant.dev/no-repair";
/// Node annotation prefix, which a RepairPolicy's name follows. The value is JSON, and has the state of that policy's
/// repair of the node.
pub const REPAIR_RECORD: &str = "repair.decant.dev/";
/// Node annotation: a person's request to `retry` or `release` the node's repair. decant removes the annotation.
pub const REPAIR_REQUEST: &str = "decant.dev/repair-request";
/// The name of a RepairPolicy. It is a label on the NodeRollout of each step, and an annotation on the NodeDrain of each
/// repair.
pub const REPAIR_POLICY: &str = "decant.dev/repair-policy";
/// Node label: the name of the NodeRollout that runs a repair's step on the node. That rollout selects this label.
pub const REPAIR_STEP: &str = "decant.dev/repair-step";
/// Annotation of a step's NodeRollout: as JSON, the node's name and a copy of the state of its repair.
pub const REPAIR_STATE: &str = "decant.dev/repair-state";
/// Annotation of a step's NodeRollout: decant has paused the rollout because the step is no longer wanted.
pub const REPAIR_WITHDRAWN: &str = "decant.dev/repair-withdrawn";

/// NodeDrain label: the kind of requester that created the NodeDrain.
pub const REQUESTER: &str = "decant.dev/requester";
/// NodeDrain label: identifies the request that the NodeDrain serves, among all requests of its requester.
pub const REQUEST_ID: &str = "decant.dev/request-id";
/// NodeDrain annotation: the name of the Machine that the NodeDrain was created for. The name may be too long for a
/// label.
pub const MACHINE: &str = "decant.dev/machine";
/// NodeDrain annotation: the revision of the rollout that the NodeDrain was created for.
pub const REVISION: &str = "decant.dev/revision";
/// NodeDrain annotation: as JSON, what its requester has concluded about the node so far, for the DrainRecord.
pub const CONCLUSIONS: &str = "decant.dev/conclusions";
/// NodeDrain annotation: a digest of the value of the Node annotation that asked for the drain.
pub const ASKED: &str = "decant.dev/asked";
/// NodeDrain annotation: keep the cluster autoscaler from removing the node.
pub const PREVENT_SCALE_DOWN: &str = "decant.dev/prevent-scale-down";
/// NodeDrain annotation: an earlier NodeDrain already took the node out of service, so this NodeDrain does not have to
/// queue again.
pub const CONTINUES_HOLD: &str = "decant.dev/continues-hold";
/// NodeDrain annotation: the actions Stagger and Surge wait for as long as a replacement pod is not ready. The value is
/// the requester's record of the workloads that have to recover.
pub const AWAIT_RECOVERY: &str = "decant.dev/await-recovery";
/// NodeDrain annotation: when the NodeDrain is deleted, leave the cordon in place, whether it is `spec.unschedulable`
/// or decant's taint.
pub const KEEP_CORDON: &str = "decant.dev/keep-cordon";

/// Label of an external Machine, its Cluster or its namespace: the shard that drains the Machine.
pub const SERVE: &str = "decant.dev/serve";
/// The value of [`SERVE`] that selects an install with no `--shard`.
pub const DEFAULT_SHARD: &str = "true";
/// The value of [`SERVE`] that selects no install.
pub const NO_SHARD: &str = "false";
/// Annotation of Cluster API's Machine: decant's pre-drain hook.
pub const CLUSTER_API_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/decant";
/// The name and the owner of decant's pre-drain hook on OpenShift's Machine.
pub const OPENSHIFT_HOOK: &str = "decant";
/// Annotation of OpenShift's Machine: tells an operator how to remove decant's hook.
pub const HOOK_HELP: &str = "decant.dev/hook-help";
/// Annotation of an external Machine: the shard that added decant's hook. It is absent for the default shard.
pub const SHARD: &str = "decant.dev/shard";
/// Annotation of an external Machine: `decant forget --all` has removed decant's hook, and the controller must not add
/// the hook again.
pub const FORGOTTEN: &str = "decant.dev/forgotten";
/// Annotation of an external Machine: the time from which its drain timeout is counted, or [`DRAIN_IS_QUEUED`].
pub const DRAIN_SINCE: &str = "decant.dev/drain-since";
/// The value of [`DRAIN_SINCE`] while the drain is queued.
pub const DRAIN_IS_QUEUED: &str = "queued";
/// Annotation of OpenShift's Machine: the state of the drain as `REASON: MESSAGE`. decant writes this in place of a
/// condition.
pub const DRAIN_STATUS: &str = "decant.dev/drain-status";
/// Annotation of an external Machine: the reason with which decant removed its hook during the Machine's deletion.
pub const DRAIN_RESULT: &str = "decant.dev/drain-result";
/// The value that decant gives the exclude-node-draining annotation of an external Machine, which stops the Machine's
/// own controller from draining the node again.
pub const EXCLUDED_BY_DECANT: &str = "decant";
/// The type of decant's condition on Cluster API's Machine.
pub const DRAINED_CONDITION: &str = "decant.dev/Drained";
/// NodeDrain annotation: the external Machine that the drain is for, as `NAMESPACE/NAME`.
pub const FOR_MACHINE: &str = "decant.dev/for-machine";
/// NodeDrain annotation: the cluster that has the Machine in [`FOR_MACHINE`], identified by the UID of its namespace
/// `kube-system`.
pub const MANAGEMENT_CLUSTER: &str = "decant.dev/management-cluster";
/// Annotation that `clusterctl move` puts on the original objects before it deletes them.
pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
/// Annotation of Cluster API's Machine: the hook that a KubeadmControlPlane removes once the etcd member has gone.
pub const KUBEADM_CLEANUP_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
/// The ClusterRoleBinding of the controller. Its presence shows that decant is installed in a cluster.
pub const CONTROLLER_BINDING: &str = "decant-controller";

/// Node annotation: when decant took the node out of service.
pub const HELD_SINCE: &str = "decant.dev/held-since";
/// Node annotation: lists the cordon, taints, labels, annotations and conditions that decant added to the Node. decant
/// later removes only what is listed.
pub const ADDED: &str = "decant.dev/added";
/// Node annotation: when decant last found that the cordon had been removed from a node that is out of service, and
/// cordoned the node again.
pub const RECORDONED_AT: &str = "decant.dev/recordoned-at";
/// Node annotation: when an `evictionDelay` began, if that was later than [`HELD_SINCE`].
pub const DELAY_SINCE: &str = "decant.dev/delay-since";
/// Node annotation: the last control-plane node may be removed.
pub const ALLOW_LAST_CONTROL_PLANE: &str = "decant.dev/allow-last-control-plane";
/// Node annotations in which Cluster API and OpenShift name the Machine that owns the Node.
pub const FOREIGN_MACHINE: &[&str] = &["cluster.x-k8s.io/machine", "machine.openshift.io/machine"];
/// Node annotation that stops the cluster autoscaler from removing the node.
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// Node annotation by which OpenShift's machine config daemon asks for a drain or an uncordon.
pub const OPENSHIFT_DESIRED: &str = "machineconfiguration.openshift.io/desiredDrain";
/// Node annotation by which decant reports that it has carried out [`OPENSHIFT_DESIRED`].
pub const OPENSHIFT_APPLIED: &str = "machineconfiguration.openshift.io/lastAppliedDrain";
/// Node annotation by which Deckhouse asks for a drain.
pub const DECKHOUSE_DRAINING: &str = "update.node.deckhouse.io/draining";
/// Node annotation by which decant reports that it has carried out [`DECKHOUSE_DRAINING`].
pub const DECKHOUSE_DRAINED: &str = "update.node.deckhouse.io/drained";
/// Node label of a Deckhouse node group. decant ignores [`DECKHOUSE_DRAINING`] on a Node without this label.
pub const DECKHOUSE_GROUP: &str = "node.deckhouse.io/group";
/// Node taint that Kubernetes adds for `spec.unschedulable`.
pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Node taints by which the cluster autoscaler and Karpenter say that they are removing the node.
pub const AUTOSCALER_REMOVAL_TAINTS: &[&str] = &["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
/// Node taint that decant adds for a NodeDrain with `cordon: Taint`.
pub const CORDON_TAINT: &str = "decant.dev/cordoned";
/// Node taint that decant adds while the node's drain is queued.
pub const QUEUED_TAINT: &str = "decant.dev/queued";
/// Node taint by which an admin says that the host is powered off.
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// Node label that takes the node out of external load balancers.
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Node labels that identify a control-plane node. RKE uses the last spelling.
pub const CONTROL_PLANE: &[&str] = &[
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/controlplane",
];
/// Node label that names the node's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// Node label of a member of etcd. On RKE, RKE2 and k3s it may be the only role that the node has.
pub const ETCD: &str = "node-role.kubernetes.io/etcd";

/// Pod labels that say how a drain treats the pod: `skip`, `wait-completed`, `auto`, `evict`, `surge` or `stagger`.
pub const POD_DRAIN: &[&str] = &["decant.dev/drain", "cluster.x-k8s.io/drain"];
/// Label, as key and value, that turns assist off for a pod, for the pods of a namespace, or for one Eviction. Assist
/// is the webhook that delays other tools' evictions to keep applications up.
pub const NO_ASSIST: (&str, &str) = ("decant.dev/assist", "false");
/// Pod annotation: the longest time for which assist refuses the pod's eviction.
pub const ASSIST_MAX_DELAY: &str = "decant.dev/assist-max-delay";
/// The name of assist's ValidatingWebhookConfiguration, and of the Secret that has its certificate.
pub const ASSIST_WEBHOOK: &str = "decant-assist";
/// Annotation of that ValidatingWebhookConfiguration: why evictions are not being assisted.
pub const ASSIST_PROBLEM: &str = "decant.dev/problem";
/// Pod label, as key and value, by which decant knows its own pods in its namespace.
pub const OWN_POD: (&str, &str) = ("app.kubernetes.io/name", "decant");
/// Pod annotation of a static pod's mirror.
pub const MIRROR_POD: &str = "kubernetes.io/config.mirror";
/// Pod annotation: the label and the owner that the action Surge removed from the pod. Surge takes a pod out of its
/// ReplicaSet, so that a replacement starts before the pod is evicted.
pub const SURGED: &str = "decant.dev/surged";
/// Pod annotation: with the value `false`, the cluster autoscaler does not evict the pod.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Pod and Node annotation that stops Karpenter from disrupting the pod or the node.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// Pod label that ties the pod to one ReplicaSet of a Deployment.
pub const POD_TEMPLATE_HASH: &str = "pod-template-hash";

/// The name of the ClusterRole with the permissions that Surge needs, and of the ClusterRoleBinding that grants them to
/// decant.
pub const SURGE_ROLE: &str = "decant-surge";
/// The ClusterRoleBinding that is installed with assist.
pub const ASSIST_BINDING: &str = "decant-assist";
/// The ClusterRoleBinding that is installed with the permissions to run the steps of rollouts and repairs.
pub const STEPS_BINDING: &str = "decant-repair-steps";
/// ClusterRole label that aggregates the role into decant's permissions, for the kinds that a Machine's
/// `infrastructureRef` may name.
pub const AGGREGATE_TO_INFRASTRUCTURE: &str = "decant.dev/aggregate-to-infrastructure";

/// ClusterRole label that aggregates the role into decant's permissions, for the kinds that a DrainPolicy's gates may
/// read.
pub const AGGREGATE_TO_GATES: &str = "decant.dev/aggregate-to-gates";

/// The value that `decant undo` gives the Machine annotation `decant.dev/paused`, so that its own pause can be told
/// apart from a user's.
pub const PAUSED_BY_UNDO: &str = "decant undo";
/// Annotation of Cluster API's Machine: no MachineHealthCheck remediates the Machine while it has this.
pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
/// The value that decant gives [`SKIP_REMEDIATION`] during a rollout. decant removes the annotation only if it has this
/// value.
pub const SKIPPED_BY_DECANT: &str = "decant";

/// Returns the name of the hook that `annotation` declares, or `None` if it has none of the `prefixes`. As in Cluster
/// API, a prefix without `/NAME` is a hook too, and its name is then the whole annotation.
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

/// Whether a Machine annotation is in decant's domain but is not one that decant reads, which suggests a typo.
pub fn is_misspelt_on_machines(annotation: &str) -> bool {
    !is_read_on_machines(annotation) && annotation.split('/').next().is_some_and(|domain| domain.ends_with(GROUP))
}

/// Whether decant reads this Node annotation. All other Node annotations are dropped from memory.
pub fn is_read_on_nodes(annotation: &str) -> bool {
    annotation.starts_with("decant.dev/")
        || annotation.starts_with(ROLLOUT_RESULT)
        || annotation.starts_with(REPAIR_RECORD)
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
