//! The library's public items as they were released. That this compiles is most of the test.

use std::collections::BTreeMap;

use decant::api::*;
use serde_json::Value;

/// Each variant exists, and is written as it is named.
macro_rules! variants {
    ($($type:ident by $write:expr => [$($variant:ident)*])*) => { $($(assert_eq!($write($type::$variant), stringify!($variant));)*)* };
}

macro_rules! fields {
    ($($type:ident { $($field:ident: $of:ty),* })*) => { $($(let _: fn(&$type) -> &$of = |it| &it.$field;)*)* };
}

fn shown(value: impl ToString) -> String {
    value.to_string()
}

fn stored(value: impl serde::Serialize) -> Value {
    serde_json::json!(value)
}

#[test]
fn names_keep_their_values() {
    assert_eq!(names::GROUP, "decant.dev");
    assert_eq!(names::DEFAULT_NAMESPACE, "decant-system");
    assert_eq!(names::LEADER_LEASE, "decant-leader");
    assert_eq!(names::CONTROL_PLANE_LEASE, "decant-control-plane");
    assert_eq!(names::DRAIN_FINALIZER, "decant.dev/drain");
    assert_eq!(names::MACHINE_FINALIZER, "decant.dev/machine");
    assert_eq!(names::ROLLOUT_FINALIZER, "decant.dev/rollout");
    assert_eq!(names::DEFAULT_JOB_NAMESPACE, "decant-jobs");
    assert_eq!(names::RETRY, "decant.dev/retry");
    assert_eq!(names::SKIP, "decant.dev/skip");
    assert_eq!(names::ROLLOUT, "decant.dev/rollout");
    assert_eq!(names::STEP, "decant.dev/step");
    assert_eq!(names::ROLLOUT_RESULT, "rollout.decant.dev/");
    assert_eq!(names::WORK, "decant.dev/work");
    assert_eq!(names::WORK_FAILED, "decant.dev/work-failed");
    assert_eq!(names::WORK_STARTED, "decant.dev/work-started");
    assert_eq!(names::WORK_ATTEMPT, "decant.dev/work-attempt");
    assert!(
        names::PRE_DRAIN_HOOK
            .starts_with(&["pre-drain.hook.decant.dev/", "pre-drain.delete.hook.machine.cluster.x-k8s.io/"])
    );
    assert_eq!(names::CONFIRM_HOOK, "pre-drain.hook.decant.dev/confirm");
    assert!(
        names::PRE_TERMINATE_HOOK
            .starts_with(&["pre-terminate.hook.decant.dev/", "pre-terminate.delete.hook.machine.cluster.x-k8s.io/"])
    );
    assert!(names::EXCLUDE_DRAINING.starts_with(&[
        "decant.dev/exclude-node-draining",
        "machine.openshift.io/exclude-node-draining",
        "machine.cluster.x-k8s.io/exclude-node-draining",
    ]));
    assert!(names::EXCLUDE_VOLUME_WAIT.starts_with(&[
        "decant.dev/exclude-wait-for-node-volume-detach",
        "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"
    ]));
    assert_eq!(names::EXCLUDE_INFRASTRUCTURE_WAIT, "decant.dev/exclude-wait-for-infrastructure");
    assert!(names::PAUSED.starts_with(&["decant.dev/paused", "cluster.x-k8s.io/paused"]));
    assert_eq!(names::KEEP_NODE, "decant.dev/keep-node");
    assert_eq!(names::UNDO, "decant.dev/undo");
    assert_eq!(names::USER, "decant.dev/user");
    assert_eq!(names::ALLOW_DATA_LOSS, "decant.dev/allow-data-loss");
    assert_eq!(names::STATUS_REFUSED, "decant.dev/status-refused");
    assert_eq!(names::REQUESTER, "decant.dev/requester");
    assert_eq!(names::REQUEST_ID, "decant.dev/request-id");
    assert_eq!(names::MACHINE, "decant.dev/machine");
    assert_eq!(names::ASKED, "decant.dev/asked");
    assert_eq!(names::PREVENT_SCALE_DOWN, "decant.dev/prevent-scale-down");
    assert_eq!(names::KEEP_CORDON, "decant.dev/keep-cordon");
    assert_eq!(names::SERVE, "decant.dev/serve");
    assert_eq!(names::DEFAULT_SHARD, "true");
    assert_eq!(names::NO_SHARD, "false");
    assert_eq!(names::CLUSTER_API_HOOK, "pre-drain.delete.hook.machine.cluster.x-k8s.io/decant");
    assert_eq!(names::OPENSHIFT_HOOK, "decant");
    assert_eq!(names::HOOK_HELP, "decant.dev/hook-help");
    assert_eq!(names::SHARD, "decant.dev/shard");
    assert_eq!(names::FORGOTTEN, "decant.dev/forgotten");
    assert_eq!(names::DRAIN_SINCE, "decant.dev/drain-since");
    assert_eq!(names::DRAIN_IS_QUEUED, "queued");
    assert_eq!(names::DRAIN_STATUS, "decant.dev/drain-status");
    assert_eq!(names::DRAIN_RESULT, "decant.dev/drain-result");
    assert_eq!(names::EXCLUDED_BY_DECANT, "decant");
    assert_eq!(names::DRAINED_CONDITION, "decant.dev/Drained");
    assert_eq!(names::FOR_MACHINE, "decant.dev/for-machine");
    assert_eq!(names::MANAGEMENT_CLUSTER, "decant.dev/management-cluster");
    assert_eq!(names::DELETE_FOR_MOVE, "clusterctl.cluster.x-k8s.io/delete-for-move");
    assert_eq!(names::KUBEADM_CLEANUP_HOOK, "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup");
    assert_eq!(names::CONTROLLER_BINDING, "decant-controller");
    assert_eq!(names::HELD_SINCE, "decant.dev/held-since");
    assert_eq!(names::ADDED, "decant.dev/added");
    assert_eq!(names::RECORDONED_AT, "decant.dev/recordoned-at");
    assert_eq!(names::DELAY_SINCE, "decant.dev/delay-since");
    assert_eq!(names::ALLOW_LAST_CONTROL_PLANE, "decant.dev/allow-last-control-plane");
    assert!(names::FOREIGN_MACHINE.starts_with(&["cluster.x-k8s.io/machine", "machine.openshift.io/machine"]));
    assert_eq!(names::SCALE_DOWN_DISABLED, "cluster-autoscaler.kubernetes.io/scale-down-disabled");
    assert_eq!(names::OPENSHIFT_DESIRED, "machineconfiguration.openshift.io/desiredDrain");
    assert_eq!(names::OPENSHIFT_APPLIED, "machineconfiguration.openshift.io/lastAppliedDrain");
    assert_eq!(names::DECKHOUSE_DRAINING, "update.node.deckhouse.io/draining");
    assert_eq!(names::DECKHOUSE_DRAINED, "update.node.deckhouse.io/drained");
    assert_eq!(names::DECKHOUSE_GROUP, "node.deckhouse.io/group");
    assert_eq!(names::UNSCHEDULABLE_TAINT, "node.kubernetes.io/unschedulable");
    assert_eq!(names::CORDON_TAINT, "decant.dev/cordoned");
    assert_eq!(names::QUEUED_TAINT, "decant.dev/queued");
    assert_eq!(names::OUT_OF_SERVICE_TAINT, "node.kubernetes.io/out-of-service");
    assert_eq!(names::EXCLUDE_FROM_LOAD_BALANCERS, "node.kubernetes.io/exclude-from-external-load-balancers");
    assert!(
        names::CONTROL_PLANE.starts_with(&["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"])
    );
    assert!(names::POD_DRAIN.starts_with(&["decant.dev/drain", "cluster.x-k8s.io/drain"]));
    assert_eq!(names::OWN_POD, ("app.kubernetes.io/name", "decant"));
    assert_eq!(names::MIRROR_POD, "kubernetes.io/config.mirror");
    assert_eq!(names::SURGED, "decant.dev/surged");
    assert_eq!(names::SAFE_TO_EVICT, "cluster-autoscaler.kubernetes.io/safe-to-evict");
    assert_eq!(names::DO_NOT_DISRUPT, "karpenter.sh/do-not-disrupt");
    assert_eq!(names::POD_TEMPLATE_HASH, "pod-template-hash");
    assert_eq!(names::SURGE_ROLE, "decant-surge");
    assert_eq!(names::AGGREGATE_TO_INFRASTRUCTURE, "decant.dev/aggregate-to-infrastructure");
    assert_eq!(names::AGGREGATE_TO_GATES, "decant.dev/aggregate-to-gates");
}

#[test]
fn enums_keep_their_variants() {
    variants! {
        ConditionType by shown => [Cordoned Drained DrainInProgress NodeLinked Drainable VolumesDetached Terminable
            Preserved Valid MaintenancePlanned MaintenanceInProgress Complete Halted]
        ConditionStatus by stored => [True False Unknown]
        Day by stored => [Mon Tue Wed Thu Fri Sat Sun]
        RuleAction by stored => [Evict Skip WaitCompleted Surge Stagger]
        GateState by stored => [Open Closed Unknown]
        MachinePhase by stored => [Pending Running Failed Deleting]
        DeletionStage by stored => [FindingNode PreDrainHooks Draining DetachingVolumes PreTerminateHooks
            DeletingInfrastructure DeletingNode]
        DrainPhase by stored => [Queued Cordoned Draining Drained GaveUp]
        Suggestion by stored => [Surge ShorterGracePeriod Urgent]
        Reason by shown => [NodeNotFound Queued ControlPlaneBusy LastControlPlane CordonOnly DrainError Draining Blocked
            TimedOut GaveUp Drained Unreachable Forced NodeGone Cordoned Skipped HookPresent NoHooks Paused Linked
            NodeClaimed NodeAmbiguous Detached VolumesAttached WaitingForOutOfService LatePods CheckFailed
            InfrastructureForbidden InfrastructureError DeletingInfrastructure DeletingNode Preserved Expired
            TooManyPreserved ControlPlane Valid Invalid LocalVolumes Admitted NodeRollout Progressing Complete NoNodes
            JobsUnavailable Deleting CanaryFailed TooManyFailures NotHalted ClusterUnavailable InvalidKubeconfig
            InvalidRules NotRequested NoEngine HookRemoved]
        BlockerReason by stored => [BudgetExhausted BudgetUnsatisfiable PodUnhealthy MultipleBudgets
            ReplacementUnschedulable WebhookDenied Forbidden TerminationOverdue KeepsReturning WaitingForCompletion
            Surging Error AwaitingReplacement Terminating HeldBack Staggered]
        EventReason by shown => [Cordon Drain Uncordon DrainThresholdExceeded DrainFailed DrainSkipped DrainBlocked
            DrainProceeds DrainRequeued DrainSucceeded CordonKept NodeKept KeepNodeRefused InfrastructureNotFound
            Undecodable UnknownRequest UnknownAnnotation FailedToDrain StatusRefused MarkContested Urgent LocalVolumes
            NodeFailed RolloutHalted RolloutComplete ClusterUnavailable ForeignNode]
        PodOutcome by stored => [Evicted Surged Forced Other]
        RolloutPhase by stored => [Progressing Paused Halted Complete]
        RolloutStage by stored => [Preparing Draining Working Returning Verifying Soaking]
        LabelOperator by stored => [In NotIn Exists DoesNotExist]
        Target by stored => [Drained Cordoned]
        Purpose by stored => [Maintenance Removal]
        CordonKind by stored => [Unschedulable Taint]
        OnRelease by stored => [Uncordon KeepCordoned]
        OnTimeout by stored => [Wait DeletePods GiveUp]
        DefaultAction by stored => [Evict Surge Stagger]
        ControlPlaneOrder by stored => [Last First]
    }
    assert_eq!([stored(NodeCount::Nodes(2)), stored(NodeCount::Percent(10))], [stored(2), stored("10%")]);
}

#[test]
fn structs_keep_their_fields() {
    fields! {
        Condition { type_: String, status: ConditionStatus, reason: String, message: String, last_transition_time: Time,
            observed_generation: Option<i64> }
        DrainPolicySpec { node_selector: Option<LabelSelector>, max_unavailable: Option<NodeCount>,
            min_available: Option<NodeCount>, topology_key: Option<String>, paused: bool, windows: Vec<Window>,
            gates: Vec<Gate>, require_fit: bool, eviction_delay: Option<Duration>, rules: Vec<PodRule> }
        Window { days: Vec<Day>, start: chrono::NaiveTime, duration: Duration, time_zone: String }
        PodRule { selector: Option<LabelSelector>, namespace_selector: Option<LabelSelector>,
            annotations: BTreeMap<String, String>, owner_kinds: Vec<String>, action: RuleAction, order: Option<i32> }
        DrainPolicyStatus { nodes: usize, unavailable: usize, queued: usize, domain: Option<String>,
            gates: Vec<GateStatus>, conditions: Conditions }
        DrainRecordSpec { node_name: String, node_uid: Option<Uid>, node_drain: String, requester: Option<String>,
            user: Option<String>, reason: Option<String>, purpose: Purpose, requested_at: Time,
            admitted_at: Option<Time>, started_at: Option<Time>, forced_at: Option<Time>, completed_at: Option<Time>,
            released_at: Option<Time>, result: String, message: String, pods: Vec<RecordedPod>,
            blockers: Vec<RecordedBlocker> }
        Gate { name: String, object: Option<ObjectGate>, prometheus: Option<PrometheusGate>, pods: Option<PodsGate> }
        ObjectGate { api_version: String, kind: String, namespace: Option<String>, name: Option<String>,
            selector: Option<LabelSelector>, expression: String }
        PrometheusGate { query: String }
        PodsGate { selector: LabelSelector }
        GateStatus { name: String, state: GateState, message: Option<String> }
        MachineSpec { node_name: Option<String>, provider_id: Option<String>, lifecycle_hooks: Option<LifecycleHooks>,
            drain: Option<DrainSettings>, volume_detach_timeout: Option<Duration>,
            infrastructure_ref: Option<InfrastructureRef>, failure_timeout: Option<Duration>,
            preserve_on_failure: Option<Duration> }
        LifecycleHooks { pre_drain: Vec<Hook>, pre_terminate: Vec<Hook> }
        Hook { name: String, owner: String }
        DrainSettings { timeout: Option<Duration>, on_timeout: Option<OnTimeout>, grace_period_seconds: Option<i32>,
            default_action: Option<DefaultAction>, urgent: bool }
        InfrastructureRef { api_group: String, kind: String, namespace: Option<String>, name: String }
        MachineStatus { phase: Option<MachinePhase>, node_ref: Option<NodeRef>, provider_id: Option<String>,
            deletion_stage: Option<DeletionStage>, reason: Option<String>, message: Option<String>,
            infrastructure_uid: Option<Uid>, at_deletion: Option<Box<AtDeletion>>, preserved_until: Option<Time>,
            conditions: Conditions }
        AtDeletion { annotations: BTreeMap<String, String>, lifecycle_hooks: Option<LifecycleHooks>,
            drain: Option<DrainSettings> }
        NodeRef { name: String, uid: Uid }
        NodeDrainSpec { node_name: String, node_uid: Option<Uid>, reason: Option<String>,
            grace_period_seconds: Option<i32>, target: Target, purpose: Purpose, cordon: CordonKind,
            on_release: OnRelease, timeout: Duration, on_timeout: OnTimeout, default_action: DefaultAction,
            urgent: bool, rules: Vec<PodRule> }
        NodeDrainStatus { phase: Option<DrainPhase>, node_uid: Option<Uid>, admitted_at: Option<Time>,
            started_at: Option<Time>, forced_at: Option<Time>, completed_at: Option<Time>, pods: Option<PodCounts>,
            blockers: Vec<Blocker>, pods_that_may_return: Vec<PodRef>, recorded_pods: Vec<RecordedPod>,
            recorded_blockers: Vec<RecordedBlocker>, suggestion: Option<Suggestion>, conditions: Conditions }
        PodCounts { total: i32, remaining: i32 }
        Blocker { pod: PodRef, reason: BlockerReason, needs_action: bool, since: Time, message: String,
            remedies: Vec<Remedy>, suggestion: Option<Suggestion> }
        Remedy { purpose: String, command: String }
        PodRef { namespace: String, name: String, uid: Uid }
        NodeRolloutSpec { node_selector: LabelSelector, revision: String, repeat: Option<Duration>,
            expect: Option<String>, prepare: Option<RolloutStep>, work: Option<RolloutStep>,
            verify: Option<RolloutStep>, reboot: bool, max_parallel: NodeCount, canaries: usize, soak: DurationOrZero,
            max_failures: usize, return_timeout: Duration, control_plane: ControlPlaneOrder, paused: bool,
            drain: DrainSettings }
        RecordedPod { pod: String, uid: Uid, outcome: Option<PodOutcome> }
        RecordedBlocker { pod: String, reason: BlockerReason, since: Time, until: Time, message: String }
        RolloutStatus { phase: Option<RolloutPhase>, nodes: RolloutCounts, active: Vec<RolloutNode>,
            failures: Vec<RolloutNode>, waiting: Vec<WaitingNode>, revisions: Vec<RolloutRevision>, attempts: u64,
            seconds_per_node: Option<i64>, progressed_at: Option<Time>, conditions: Conditions }
        RolloutCounts { total: usize, done: usize, skipped: usize, active: usize, failed: usize }
        RolloutNode { node: String, node_uid: Uid, stage: RolloutStage, since: Time, message: String, revision: String,
            attempt: u64, started_at: Time, canary: bool, worked_before: bool, retry: bool, boot_id: Option<String>,
            daemon_sets: String, job: Option<String>, ready_since: Option<Time>, released_at: Option<Time> }
        WaitingNode { node: String, message: String }
        RolloutRevision { name: String, since: Time, procedure: Procedure }
        Procedure { expect: Option<String>, prepare: Option<RolloutStep>, work: Option<RolloutStep>,
            verify: Option<RolloutStep>, reboot: bool }
        RolloutStep { image: String, command: Vec<String>, env: Vec<Value>, env_from: Vec<Value>,
            image_pull_secrets: Vec<Value>, resources: Option<Value>, service_account_name: Option<String>, host: bool,
            timeout: Duration }
        LabelSelector { match_labels: BTreeMap<String, String>, match_expressions: Vec<LabelRequirement> }
        LabelRequirement { key: String, operator: LabelOperator, values: Vec<String> }
        DrainPolicy { spec: DrainPolicySpec, status: Option<DrainPolicyStatus> }
        DrainRecord { spec: DrainRecordSpec }
        Machine { spec: MachineSpec, status: Option<MachineStatus> }
        NodeDrain { spec: NodeDrainSpec, status: Option<NodeDrainStatus> }
        NodeRollout { spec: NodeRolloutSpec, status: Option<RolloutStatus> }
    }
    // This field is held to its name only, since its type is to change.
    let _: fn(&DrainPolicySpec) -> Value = |it| stored(it.protect_local_volumes);
}

#[test]
fn functions_keep_their_signatures() {
    let _: fn() -> std::process::ExitCode = decant::main;
    let _: fn(&Condition) -> (bool, Option<Reason>) = |it| (it.is_true(), it.known_reason());
    let _: fn(&Conditions, ConditionType) -> Option<&Condition> = Conditions::get;
    let _: fn(&Conditions, ConditionType) -> (bool, Option<Reason>) = |it, of| (it.is_true(of), it.reason(of));
    let _: fn(&NodeDrain) -> Option<&Condition> = NodeDrain::drained;
    let _: fn(&NodeDrain) -> Option<&Uid> = NodeDrain::node_uid;
    let _: fn(RolloutCounts) -> usize = RolloutCounts::pending;
    let _: fn(&RolloutNode) -> bool = RolloutNode::has_been_worked_on;
    let _: fn(&NodeRolloutSpec) -> Procedure = Procedure::of;
    let _: fn(&Procedure) -> bool = Procedure::has_steps;
    let _: fn(&str, DrainPolicySpec) -> DrainPolicy = DrainPolicy::new;
    let _: fn(&str, DrainRecordSpec) -> DrainRecord = DrainRecord::new;
    let _: fn(&str, MachineSpec) -> Machine = Machine::new;
    let _: fn(&str, NodeRolloutSpec) -> NodeRollout = NodeRollout::new;
    let _: fn(Time) -> chrono::DateTime<chrono::Utc> = |it| it;
    assert_eq!(DurationOrZero("90s".parse::<Duration>().ok()).delta().num_seconds(), 90);
    let duration: Result<Duration, ParseDurationError> = "90s".parse();
    assert_eq!(duration.map(|it| (it.std().as_secs(), it.delta().num_seconds())).unwrap(), (90, 90));
    assert!(Conditions(Vec::new()).is_empty() && !NodeDrain::new("a", NodeDrainSpec::new("n")).is_finished());
    assert_eq!((NodeCount::Percent(10).of(11), Uid::from("a").as_str()), (2, "a"));
    assert!(crds().len() >= 5);
}
