//! The library's public items as they were released. That this compiles is most of the test.

use decant::api::*;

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

fn stored(value: impl serde::Serialize) -> serde_json::Value {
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
    assert!(names::PAUSED.starts_with(&["decant.dev/paused", "cluster.x-k8s.io/paused"]));
    assert_eq!(names::KEEP_NODE, "decant.dev/keep-node");
    assert_eq!(names::REQUESTER, "decant.dev/requester");
    assert_eq!(names::REQUEST_ID, "decant.dev/request-id");
    assert_eq!(names::MACHINE, "decant.dev/machine");
    assert_eq!(names::ASKED, "decant.dev/asked");
    assert_eq!(names::PREVENT_SCALE_DOWN, "decant.dev/prevent-scale-down");
    assert_eq!(names::KEEP_CORDON, "decant.dev/keep-cordon");
    assert_eq!(names::HELD_SINCE, "decant.dev/held-since");
    assert_eq!(names::ADDED, "decant.dev/added");
    assert_eq!(names::RECORDONED_AT, "decant.dev/recordoned-at");
    assert_eq!(names::ALLOW_LAST_CONTROL_PLANE, "decant.dev/allow-last-control-plane");
    assert!(names::FOREIGN_MACHINE.starts_with(&["cluster.x-k8s.io/machine", "machine.openshift.io/machine"]));
    assert_eq!(names::SCALE_DOWN_DISABLED, "cluster-autoscaler.kubernetes.io/scale-down-disabled");
    assert_eq!(names::OPENSHIFT_DESIRED, "machineconfiguration.openshift.io/desiredDrain");
    assert_eq!(names::OPENSHIFT_APPLIED, "machineconfiguration.openshift.io/lastAppliedDrain");
    assert_eq!(names::DECKHOUSE_DRAINING, "update.node.deckhouse.io/draining");
    assert_eq!(names::DECKHOUSE_DRAINED, "update.node.deckhouse.io/drained");
    assert_eq!(names::DECKHOUSE_GROUP, "node.deckhouse.io/group");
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
    assert_eq!(names::POD_TEMPLATE_HASH, "pod-template-hash");
    assert_eq!(names::AGGREGATE_TO_INFRASTRUCTURE, "decant.dev/aggregate-to-infrastructure");
}

#[test]
fn enums_keep_their_variants() {
    variants! {
        ConditionType by shown => [Cordoned Drained DrainInProgress NodeLinked Drainable VolumesDetached Terminable
            Preserved Valid]
        ConditionStatus by stored => [True False Unknown]
        Day by stored => [Mon Tue Wed Thu Fri Sat Sun]
        RuleAction by stored => [Evict Skip WaitCompleted Surge]
        MachinePhase by stored => [Pending Running Failed Deleting]
        DeletionStage by stored => [FindingNode PreDrainHooks Draining DetachingVolumes PreTerminateHooks
            DeletingInfrastructure DeletingNode]
        DrainPhase by stored => [Queued Cordoned Draining Drained GaveUp]
        Reason by shown => [NodeNotFound Queued ControlPlaneBusy LastControlPlane CordonOnly DrainError Draining
            Blocked TimedOut GaveUp Drained Unreachable Forced NodeGone Cordoned Skipped HookPresent NoHooks Paused
            Linked NodeClaimed NodeAmbiguous Detached VolumesAttached WaitingForOutOfService LatePods CheckFailed
            InfrastructureForbidden InfrastructureError DeletingInfrastructure DeletingNode Preserved Expired
            TooManyPreserved ControlPlane Valid Invalid]
        BlockerReason by stored => [BudgetExhausted BudgetUnsatisfiable PodUnhealthy MultipleBudgets
            ReplacementUnschedulable WebhookDenied Forbidden TerminationOverdue KeepsReturning WaitingForCompletion
            Surging Error]
        EventReason by shown => [Cordon Drain Uncordon DrainThresholdExceeded DrainFailed DrainSkipped DrainBlocked
            DrainProceeds DrainRequeued DrainSucceeded CordonKept NodeKept KeepNodeRefused InfrastructureNotFound
            Undecodable UnknownRequest UnknownAnnotation FailedToDrain]
        LabelOperator by stored => [In NotIn Exists DoesNotExist]
        Target by stored => [Drained Cordoned]
        Purpose by stored => [Maintenance Removal]
        CordonKind by stored => [Unschedulable Taint]
        OnRelease by stored => [Uncordon KeepCordoned]
        OnTimeout by stored => [Wait DeletePods GiveUp]
        DefaultAction by stored => [Evict Surge]
    }
    assert_eq!([stored(NodeCount::Nodes(2)), stored(NodeCount::Percent(10))], [stored(2), stored("10%")]);
}

#[test]
fn structs_keep_their_fields_and_functions() {
    fields! {
        Condition { type_: String, status: ConditionStatus, reason: String, message: String, last_transition_time:
            Time, observed_generation: Option<i64> }
        DrainPolicySpec { node_selector: Option<LabelSelector>, max_unavailable: Option<NodeCount>, min_available:
            Option<NodeCount>, topology_key: Option<String>, paused: bool, windows: Vec<Window>, eviction_delay:
            Option<Duration>, rules: Vec<PodRule> }
        Window { days: Vec<Day>, start: chrono::NaiveTime, duration: Duration, time_zone: String }
        PodRule { selector: Option<LabelSelector>, namespace_selector: Option<LabelSelector>, action: RuleAction,
            order: Option<i32> }
        DrainPolicyStatus { nodes: usize, unavailable: usize, queued: usize, conditions: Conditions }
        MachineSpec { node_name: Option<String>, provider_id: Option<String>, lifecycle_hooks: Option<LifecycleHooks>,
            drain: Option<DrainSettings>, volume_detach_timeout: Option<Duration>, infrastructure_ref:
            Option<InfrastructureRef>, failure_timeout: Option<Duration>, preserve_on_failure: Option<Duration> }
        LifecycleHooks { pre_drain: Vec<Hook>, pre_terminate: Vec<Hook> }
        Hook { name: String, owner: String }
        DrainSettings { timeout: Option<Duration>, on_timeout: Option<OnTimeout>, grace_period_seconds: Option<i32>,
            default_action: Option<DefaultAction> }
        InfrastructureRef { api_group: String, kind: String, namespace: Option<String>, name: String }
        MachineStatus { phase: Option<MachinePhase>, node_ref: Option<NodeRef>, provider_id: Option<String>,
            deletion_stage: Option<DeletionStage>, infrastructure_uid: Option<Uid>, preserved_until: Option<Time>,
            conditions: Conditions }
        NodeRef { name: String, uid: Uid }
        NodeDrainSpec { node_name: String, node_uid: Option<Uid>, reason: Option<String>, grace_period_seconds:
            Option<i32>, target: Target, purpose: Purpose, cordon: CordonKind, on_release: OnRelease, timeout:
            Duration, on_timeout: OnTimeout, default_action: DefaultAction }
        NodeDrainStatus { phase: Option<DrainPhase>, node_uid: Option<Uid>, admitted_at: Option<Time>, started_at:
            Option<Time>, forced_at: Option<Time>, completed_at: Option<Time>, pods: Option<PodCounts>, blockers:
            Vec<Blocker>, conditions: Conditions }
        PodCounts { total: i32, remaining: i32 }
        Blocker { pod: PodRef, reason: BlockerReason, needs_action: bool, since: Time, message: String }
        PodRef { namespace: String, name: String, uid: Uid }
        LabelSelector { match_labels: std::collections::BTreeMap<String, String>, match_expressions:
            Vec<LabelRequirement> }
        LabelRequirement { key: String, operator: LabelOperator, values: Vec<String> }
        DrainPolicy { spec: DrainPolicySpec, status: Option<DrainPolicyStatus> }
        Machine { spec: MachineSpec, status: Option<MachineStatus> }
        NodeDrain { spec: NodeDrainSpec, status: Option<NodeDrainStatus> }
    }
    let _: fn() -> std::process::ExitCode = decant::main;
    let _: fn(&Condition) -> (bool, Option<Reason>) = |it| (it.is_true(), it.known_reason());
    let _: fn(&Conditions, ConditionType) -> Option<&Condition> = Conditions::get;
    let _: fn(&Conditions, ConditionType) -> (bool, Option<Reason>) = |it, of| (it.is_true(of), it.reason(of));
    let _: fn(&NodeDrain) -> Option<&Condition> = NodeDrain::drained;
    let _: fn(&NodeDrain) -> Option<&Uid> = NodeDrain::node_uid;
    let duration: Result<Duration, ParseDurationError> = "90s".parse();
    assert_eq!(duration.map(|it| (it.std().as_secs(), it.delta().num_seconds())).unwrap(), (90, 90));
    assert!(Conditions(Vec::new()).is_empty() && !NodeDrain::new("a", NodeDrainSpec::new("n")).is_finished());
    assert_eq!((NodeCount::Percent(10).of(11), Uid::from("a").as_str()), (2, "a"));
    assert!(crds().len() >= 3);
}
