apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderollouts.decant.dev
spec:
  group: decant.dev
  names:
    categories:
    - decant
    kind: NodeRollout
    plural: noderollouts
    singular: noderollout
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.revision
      name: Revision
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.nodes.total
      name: Total
      type: integer
    - jsonPath: .status.nodes.done
      name: Done
      type: integer
    - jsonPath: .status.nodes.skipped
      name: Skipped
      type: integer
    - jsonPath: .status.nodes.active
      name: Active
      type: integer
    - jsonPath: .status.nodes.failed
      name: Failed
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Complete")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A NodeRollout patches, upgrades or reboots the selected nodes. For each node,
          decant drains the node, runs the work, checks that the node is back, and uncordons
          it.
        properties:
          spec:
            description: The nodes to work on, the work to do on each, and how fast to proceed.
            properties:
              canaries:
                default: 1
                description: |-
                  How many nodes are worked on one at a time, before any other node starts. If one of these first nodes fails, the
                  rollout halts.
                format: uint
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              controlPlane:
                default: Last
                description: >-
                  Whether control-plane nodes are worked on Last or First. An upgrade of
                  Kubernetes needs First.
                enum:
                - Last
                - First
                type: string
              drain:
                default: {}
                description: Settings for the NodeDrain that the rollout creates for each node.
                properties:
                  deadline:
                    description: |-
                      The time at which the host goes away, as in a NodeDrain's spec.deadline. Lifecycle hooks still block the drain.
                      Only a Machine may set this field.
                    format: date-time
                    nullable: true
                    type: string
                  defaultAction:
                    description: |-
                      How pods leave the node, as in a NodeDrain's spec.defaultAction. The default is Auto. If this field is removed
                      during a drain, that drain keeps its action.
                    enum:
                    - Auto
                    - Evict
                    - Surge
                    - Stagger
                    - null
                    nullable: true
                    type: string
                  gracePeriodSeconds:
                    description: >-
                      The seconds that each pod is given to terminate. By default, each pod gets its
                      own grace period.
                    format: int32
                    maximum: 315360000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  onTimeout:
                    description: |-
                      What to do when the timeout passes. Wait, the default, keeps trying to evict. DeletePods deletes the remaining
                      pods, which bypasses their PodDisruptionBudgets. GiveUp stops evicting, which leaves a Machine's deletion
                      blocked.
                    enum:
                    - Wait
                    - DeletePods
                    - GiveUp
                    - null
                    nullable: true
                    type: string
                  reason:
                    description: The reason for the drain, as free text for anyone who finds the node cordoned.
                    maxLength: 1024
                    nullable: true
                    type: string
                  timeout:
                    description: How long the evictions may take before onTimeout applies. The default is 1h.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                      rule: >-
                        self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                        duration('1ms') && duration(self) <= duration('87600h')
                  urgent:
                    description: |-
                      If true, the drain goes to the front of the queue, and ignores the windows, gates, requireFit and node limits of
                      DrainPolicies. It still respects lifecycle hooks, paused, protectLocalVolumes, PodDisruptionBudgets, and the
                      rule that only one control-plane node is out of service at a time.
                    type: boolean
                type: object
              expect:
                description: |-
                  A CEL expression over the variable node, which is true when the node is in the desired state. A node that
                  satisfies the expression before it is started is skipped. Any other node returns to service only once it
                  satisfies the expression.
                minLength: 1
                nullable: true
                type: string
              maxFailures:
                default: 0
                description: >-
                  The number of failed nodes to tolerate. The rollout halts when more nodes than
                  this have failed.
                format: uint
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              maxParallel:
                default: 1
                description: |-
                  How many nodes may be in progress at once: a number, or a percentage that is rounded up. No more than 100 nodes
                  are ever in progress.
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a number of nodes such as 2, or a percentage from 0% to 100%
                  rule: "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')"
              nodeSelector:
                description: Selects the nodes to work on. An empty selector, {}, selects every node.
                properties:
                  matchExpressions:
                    description: Requirements that an object's labels must all meet.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: |-
                            In and NotIn compare the label's value with values. Exists and DoesNotExist test only whether the label is
                            present.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: >-
                            The values to compare with. Required for In and NotIn, and not allowed for the
                            other operators.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that an object must have, all with these values.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: keys must be valid label keys
                      rule: >-
                        self.all(key,
                        key.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
              paused:
                default: false
                description: |-
                  While true, no further node starts. Nodes whose work has begun are finished, and the other nodes in progress are
                  returned to service.
                type: boolean
              prepare:
                description: |-
                  A step that runs before the node is cordoned. Exit code 100 means that there is nothing to do, and the node is
                  skipped. This step has the same fields as work.
                nullable: true
                properties:
                  command:
                    description: >-
                      The command to run, with its arguments. It is not run in a shell. By default,
                      the image's own command runs.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                  env:
                    description: |-
                      Environment variables, as in a container's env. decant also sets DECANT_NODE, DECANT_ROLLOUT and
                      DECANT_REVISION.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  envFrom:
                    description: |-
                      Sources of environment variables, as in a container's envFrom. The Secrets and ConfigMaps must be in the
                      namespace in which decant runs the Jobs.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  host:
                    default: false
                    description: |-
                      If true, the container runs on the node that is being worked on. It is privileged, shares the host's PID and
                      network namespaces, and has the host's root filesystem at /host. If false, the container runs unprivileged on
                      another node.
                    type: boolean
                  image:
                    description: The container's image.
                    maxLength: 1024
                    minLength: 1
                    pattern: ^\S+$
                    type: string
                  imagePullSecrets:
                    description: Secrets for pulling the image, as in a Pod's spec.imagePullSecrets.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  priorityClassName:
                    description: |-
                      The pod's PriorityClass. On a full node, the kubelet makes room for the pod only if this is system-node-critical
                      or system-cluster-critical. The kubelet then evicts other pods without regard to their PodDisruptionBudgets.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: Resource requests and limits, as in a container's resources.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    description: >-
                      The pod's ServiceAccount, in the namespace in which decant runs the Jobs. If
                      absent, the pod gets no token.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  timeout:
                    default: 30m
                    description: How long the step may take.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                      rule: >-
                        self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                        duration('1ms') && duration(self) <= duration('87600h')
                required:
                - image
                type: object
              reboot:
                description: |-
                  True if the work counts as done only when the Node reports a new boot ID. False if the work needs no reboot. A
                  rollout must set reboot, expect or both.
                type: boolean
              repeat:
                description: >-
                  Repeats the work at this interval. A node that was done or skipped longer ago
                  than this is worked on again.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('1ms') && duration(self) <= duration('87600h')
              returnTimeout:
                default: 30m
                description: |-
                  How long a node may take to come back after the work, and how long a workload may take to recover from the
                  node's drain.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('1ms') && duration(self) <= duration('87600h')
              revision:
                default: "1"
                description: |-
                  A name for this version of the work. Each node is worked on once for each revision. Changing the revision
                  resumes a halted rollout, and the failed nodes get the new revision first. Once any node has had a revision,
                  prepare, work, verify, expect and reboot cannot change without a new revision.
                maxLength: 63
                minLength: 1
                type: string
              soak:
                default: 0s
                description: |-
                  How long a node must stay Ready after it has returned to service. The node still counts towards maxParallel
                  during this time.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 0s to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('0s') && duration(self) <= duration('87600h')
              startAt:
                description: >-
                  The time before which no node starts. Until then, the Nodes that need the work
                  and their pods show the booking.
                format: date-time
                nullable: true
                type: string
              verify:
                description: |-
                  A step that runs once the node is back after the work, and before it is uncordoned. This step has the same
                  fields as work.
                nullable: true
                properties:
                  command:
                    description: >-
                      The command to run, with its arguments. It is not run in a shell. By default,
                      the image's own command runs.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                  env:
                    description: |-
                      Environment variables, as in a container's env. decant also sets DECANT_NODE, DECANT_ROLLOUT and
                      DECANT_REVISION.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  envFrom:
                    description: |-
                      Sources of environment variables, as in a container's envFrom. The Secrets and ConfigMaps must be in the
                      namespace in which decant runs the Jobs.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  host:
                    default: false
                    description: |-
                      If true, the container runs on the node that is being worked on. It is privileged, shares the host's PID and
                      network namespaces, and has the host's root filesystem at /host. If false, the container runs unprivileged on
                      another node.
                    type: boolean
                  image:
                    description: The container's image.
                    maxLength: 1024
                    minLength: 1
                    pattern: ^\S+$
                    type: string
                  imagePullSecrets:
                    description: Secrets for pulling the image, as in a Pod's spec.imagePullSecrets.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  priorityClassName:
                    description: |-
                      The pod's PriorityClass. On a full node, the kubelet makes room for the pod only if this is system-node-critical
                      or system-cluster-critical. The kubelet then evicts other pods without regard to their PodDisruptionBudgets.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: Resource requests and limits, as in a container's resources.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    description: >-
                      The pod's ServiceAccount, in the namespace in which decant runs the Jobs. If
                      absent, the pod gets no token.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  timeout:
                    default: 30m
                    description: How long the step may take.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                      rule: >-
                        self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                        duration('1ms') && duration(self) <= duration('87600h')
                required:
                - image
                type: object
              work:
                description: |-
                  The step that runs once the node is drained. If absent, decant sets the annotation decant.dev/work on the Node,
                  and waits for a person or another program to do the work.
                nullable: true
                properties:
                  command:
                    description: >-
                      The command to run, with its arguments. It is not run in a shell. By default,
                      the image's own command runs.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                  env:
                    description: |-
                      Environment variables, as in a container's env. decant also sets DECANT_NODE, DECANT_ROLLOUT and
                      DECANT_REVISION.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  envFrom:
                    description: |-
                      Sources of environment variables, as in a container's envFrom. The Secrets and ConfigMaps must be in the
                      namespace in which decant runs the Jobs.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  host:
                    default: false
                    description: |-
                      If true, the container runs on the node that is being worked on. It is privileged, shares the host's PID and
                      network namespaces, and has the host's root filesystem at /host. If false, the container runs unprivileged on
                      another node.
                    type: boolean
                  image:
                    description: The container's image.
                    maxLength: 1024
                    minLength: 1
                    pattern: ^\S+$
                    type: string
                  imagePullSecrets:
                    description: Secrets for pulling the image, as in a Pod's spec.imagePullSecrets.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  priorityClassName:
                    description: |-
                      The pod's PriorityClass. On a full node, the kubelet makes room for the pod only if this is system-node-critical
                      or system-cluster-critical. The kubelet then evicts other pods without regard to their PodDisruptionBudgets.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: Resource requests and limits, as in a container's resources.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    description: >-
                      The pod's ServiceAccount, in the namespace in which decant runs the Jobs. If
                      absent, the pod gets no token.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  timeout:
                    default: 30m
                    description: How long the step may take.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                      rule: >-
                        self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                        duration('1ms') && duration(self) <= duration('87600h')
                required:
                - image
                type: object
            required:
            - nodeSelector
            type: object
            x-kubernetes-validations:
            - fieldPath: .maxParallel
              message: must be at least 1; to stop a rollout, set paused
              rule: "type(self.maxParallel) == int ? self.maxParallel > 0 : self.maxParallel != '0%'"
            - message: "say how the work is proved: reboot: true, expect, or reboot: false for work that is over when it exits"
              rule: has(self.reboot) || has(self.expect)
            - fieldPath: .drain.deadline
              message: is the time at which one host goes away, so a rollout cannot have it
              rule: "!has(self.drain) || !has(self.drain.deadline)"
          status:
            description: >-
              The progress of the rollout. decant also relies on this status to resume each
              node after a restart.
            nullable: true
            properties:
              active:
                description: The nodes that are in progress.
                items:
                  description: One attempt of the rollout on one node.
                  properties:
                    attempt:
                      description: The number of this attempt, counted over the whole rollout.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    backSince:
                      description: >-
                        Since when the node has been Ready again while one of the DaemonSets in
                        daemonSets has no pod on it.
                      format: date-time
                      nullable: true
                      type: string
                    bootID:
                      description: >-
                        The Node's boot ID from before the work. The work counts as done only when the
                        Node reports a different boot ID.
                      nullable: true
                      type: string
                    canary:
                      description: >-
                        True if the node is one of the canaries. Its failure then halts the rollout,
                        regardless of maxFailures.
                      type: boolean
                    daemonSets:
                      description: Digests of the DaemonSets that had a ready pod on the node before the work.
                      type: string
                    deselected:
                      description: |-
                        True if the node failed after the work had removed the labels by which nodeSelector selected it. A retry still
                        works on the node.
                      type: boolean
                    earlierReadiness:
                      description: |-
                        Digests of the times at which the node's DaemonSet pods had become ready before the work. After a reboot, a pod
                        that still reports such a time has an outdated status and does not count as ready.
                      type: string
                    guardedBootID:
                      description: The ID of the only boot of the host in which the pod of the work step can start.
                      nullable: true
                      type: string
                    job:
                      description: The name of the Job that does the node's work, or of the Job that failed.
                      nullable: true
                      type: string
                    message:
                      description: >-
                        What the node is waiting for. For a failed node, the cause of the failure and
                        then the remedy.
                      type: string
                    node:
                      description: The Node's name.
                      type: string
                    nodeUID:
                      description: The Node's UID. The UID changes if the host is re-imaged.
                      type: string
                    outsideWork:
                      description: |-
                        The progress of work that a person or another program does instead of a Job. Asked means that decant has
                        requested the work, TakenUp that the work has been started, and Reported that its result has been reported.
                      enum:
                      - Asked
                      - TakenUp
                      - Reported
                      - null
                      nullable: true
                      type: string
                    prepared:
                      description: True if the prepare step has succeeded.
                      type: boolean
                    queuedSeconds:
                      description: The seconds for which the node's drain was queued before it could start.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    readySince:
                      description: >-
                        The lastTransitionTime of the Node's Ready condition before the node was
                        returned to service.
                      format: date-time
                      nullable: true
                      type: string
                    releasedAt:
                      description: When the node had been returned to service, and the soak time began.
                      format: date-time
                      nullable: true
                      type: string
                    removing:
                      description: >-
                        True if the Node was being removed when decant last saw it, so the Node will
                        not register again.
                      type: boolean
                    reruns:
                      description: |-
                        How many times decant has created a new Job for the current step, because the kubelet rejected or lost the pod
                        of the previous Job.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    retry:
                      description: True if the node has failed and is waiting to be tried again.
                      type: boolean
                    revision:
                      description: The revision that this attempt applies to the node.
                      type: string
                    since:
                      description: When the current stage began or, for a failed node, when the node failed.
                      format: date-time
                      type: string
                    stage:
                      description: The stage that the node is in, or the stage in which it failed.
                      enum:
                      - Preparing
                      - Draining
                      - Working
                      - Returning
                      - Verifying
                      - Soaking
                      type: string
                    startedAt:
                      description: When the attempt began.
                      format: date-time
                      type: string
                    workedBefore:
                      description: |-
                        True if an earlier attempt began the work on this node. The node then stays cordoned until it is proven to be
                        back.
                      type: boolean
                    workerEnded:
                      description: >-
                        True if the decant rollout start that had taken up the work ended without
                        reporting on it.
                      type: boolean
                    workloadNotRecovered:
                      description: |-
                        True if the node failed because one of the entries in workloads did not recover. Such a failure halts the
                        rollout, regardless of maxFailures.
                      type: boolean
                    workloads:
                      description: >-
                        Up to 25 of the workloads that were healthy before the node was drained and
                        have yet to recover.
                      items:
                        description: A workload as it was before a node was drained, when all of its pods were ready.
                        properties:
                          kind:
                            description: The kind of the workload, such as Deployment.
                            type: string
                          name:
                            description: The name of the workload.
                            type: string
                          namespace:
                            description: The namespace of the workload.
                            type: string
                          ready:
                            description: How many ready pods the workload had before the drain.
                            format: uint
                            minimum: 0.0
                            type: integer
                        required:
                        - kind
                        - name
                        - namespace
                        - ready
                        type: object
                      type: array
                  required:
                  - attempt
                  - message
                  - node
                  - nodeUID
                  - revision
                  - since
                  - stage
                  - startedAt
                  type: object
                type: array
              attempts:
                default: 0
                description: How many times the rollout has started on a node, including retries.
                format: uint64
                minimum: 0.0
                type: integer
              conditions:
                description: The conditions Valid, Complete and Halted.
                items:
                  description: A standard Kubernetes condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The reason for the status, explained for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The metadata.generation of the object that this condition was computed from.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The reason for the status, as one CamelCase word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: "The status of the condition: True, False or Unknown."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition.
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failures:
                description: |-
                  The nodes that have failed. The entries have the same fields as those of active. The two lists together have at
                  most 100 entries.
                items:
                  description: One attempt of the rollout on one node.
                  properties:
                    attempt:
                      description: The number of this attempt, counted over the whole rollout.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    backSince:
                      description: >-
                        Since when the node has been Ready again while one of the DaemonSets in
                        daemonSets has no pod on it.
                      format: date-time
                      nullable: true
                      type: string
                    bootID:
                      description: >-
                        The Node's boot ID from before the work. The work counts as done only when the
                        Node reports a different boot ID.
                      nullable: true
                      type: string
                    canary:
                      description: >-
                        True if the node is one of the canaries. Its failure then halts the rollout,
                        regardless of maxFailures.
                      type: boolean
                    daemonSets:
                      description: Digests of the DaemonSets that had a ready pod on the node before the work.
                      type: string
                    deselected:
                      description: |-
                        True if the node failed after the work had removed the labels by which nodeSelector selected it. A retry still
                        works on the node.
                      type: boolean
                    earlierReadiness:
                      description: |-
                        Digests of the times at which the node's DaemonSet pods had become ready before the work. After a reboot, a pod
                        that still reports such a time has an outdated status and does not count as ready.
                      type: string
                    guardedBootID:
                      description: The ID of the only boot of the host in which the pod of the work step can start.
                      nullable: true
                      type: string
                    job:
                      description: The name of the Job that does the node's work, or of the Job that failed.
                      nullable: true
                      type: string
                    message:
                      description: >-
                        What the node is waiting for. For a failed node, the cause of the failure and
                        then the remedy.
                      type: string
                    node:
                      description: The Node's name.
                      type: string
                    nodeUID:
                      description: The Node's UID. The UID changes if the host is re-imaged.
                      type: string
                    outsideWork:
                      description: |-
                        The progress of work that a person or another program does instead of a Job. Asked means that decant has
                        requested the work, TakenUp that the work has been started, and Reported that its result has been reported.
                      enum:
                      - Asked
                      - TakenUp
                      - Reported
                      - null
                      nullable: true
                      type: string
                    prepared:
                      description: True if the prepare step has succeeded.
                      type: boolean
                    queuedSeconds:
                      description: The seconds for which the node's drain was queued before it could start.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    readySince:
                      description: >-
                        The lastTransitionTime of the Node's Ready condition before the node was
                        returned to service.
                      format: date-time
                      nullable: true
                      type: string
                    releasedAt:
                      description: When the node had been returned to service, and the soak time began.
                      format: date-time
                      nullable: true
                      type: string
                    removing:
                      description: >-
                        True if the Node was being removed when decant last saw it, so the Node will
                        not register again.
                      type: boolean
                    reruns:
                      description: |-
                        How many times decant has created a new Job for the current step, because the kubelet rejected or lost the pod
                        of the previous Job.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    retry:
                      description: True if the node has failed and is waiting to be tried again.
                      type: boolean
                    revision:
                      description: The revision that this attempt applies to the node.
                      type: string
                    since:
                      description: When the current stage began or, for a failed node, when the node failed.
                      format: date-time
                      type: string
                    stage:
                      description: The stage that the node is in, or the stage in which it failed.
                      enum:
                      - Preparing
                      - Draining
                      - Working
                      - Returning
                      - Verifying
                      - Soaking
                      type: string
                    startedAt:
                      description: When the attempt began.
                      format: date-time
                      type: string
                    workedBefore:
                      description: |-
                        True if an earlier attempt began the work on this node. The node then stays cordoned until it is proven to be
                        back.
                      type: boolean
                    workerEnded:
                      description: >-
                        True if the decant rollout start that had taken up the work ended without
                        reporting on it.
                      type: boolean
                    workloadNotRecovered:
                      description: |-
                        True if the node failed because one of the entries in workloads did not recover. Such a failure halts the
                        rollout, regardless of maxFailures.
                      type: boolean
                    workloads:
                      description: >-
                        Up to 25 of the workloads that were healthy before the node was drained and
                        have yet to recover.
                      items:
                        description: A workload as it was before a node was drained, when all of its pods were ready.
                        properties:
                          kind:
                            description: The kind of the workload, such as Deployment.
                            type: string
                          name:
                            description: The name of the workload.
                            type: string
                          namespace:
                            description: The namespace of the workload.
                            type: string
                          ready:
                            description: How many ready pods the workload had before the drain.
                            format: uint
                            minimum: 0.0
                            type: integer
                        required:
                        - kind
                        - name
                        - namespace
                        - ready
                        type: object
                      type: array
                  required:
                  - attempt
                  - message
                  - node
                  - nodeUID
                  - revision
                  - since
                  - stage
                  - startedAt
                  type: object
                type: array
              keptCordons:
                description: |-
                  Up to 100 nodes that the rollout has left cordoned, because it stopped handling them after their work had begun
                  and without proof that they are healthy. A node is listed for as long as it stays cordoned.
                items:
                  type: string
                type: array
              movedWorkloads:
                description: |-
                  The workloads whose pods the rollout has most recently moved, at most 25. They must stay healthy for as long as
                  the rollout runs.
                items:
                  description: A workload as it was before a node was drained, when all of its pods were ready.
                  properties:
                    kind:
                      description: The kind of the workload, such as Deployment.
                      type: string
                    name:
                      description: The name of the workload.
                      type: string
                    namespace:
                      description: The namespace of the workload.
                      type: string
                    ready:
                      description: How many ready pods the workload had before the drain.
                      format: uint
                      minimum: 0.0
                      type: integer
                  required:
                  - kind
                  - name
                  - namespace
                  - ready
                  type: object
                type: array
              nodes:
                default:
                  active: 0
                  done: 0
                  failed: 0
                  skipped: 0
                  total: 0
                description: The number of nodes in each state.
                properties:
                  active:
                    description: The number of nodes that are in progress.
                    format: uint
                    minimum: 0.0
                    type: integer
                  done:
                    description: The number of nodes that have been worked on and are back in service.
                    format: uint
                    minimum: 0.0
                    type: integer
                  failed:
                    description: The number of nodes that have failed and have not yet been retried or skipped.
                    format: uint
                    minimum: 0.0
                    type: integer
                  skipped:
                    description: The number of nodes that were skipped.
                    format: uint
                    minimum: 0.0
                    type: integer
                  total:
                    description: The number of nodes in the rollout.
                    format: uint
                    minimum: 0.0
                    type: integer
                required:
                - active
                - done
                - failed
                - skipped
                - total
                type: object
              phase:
                description: A summary for display. Programs should read the conditions.
                enum:
                - Progressing
                - Paused
                - Halted
                - Complete
                - null
                nullable: true
                type: string
              progressedAt:
                description: When a node last changed its stage, or the rollout last changed its phase.
                format: date-time
                nullable: true
                type: string
              revisions:
                description: The current revision, and any earlier one that an active node has yet to finish.
                items:
                  description: A revision of the rollout, as decant last saw it in the spec.
                  properties:
                    name:
                      description: The value of spec.revision.
                      type: string
                    procedure:
                      description: >-
                        The values that expect, prepare, work, verify and reboot had in the spec for
                        this revision.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    since:
                      description: When the revision began.
                      format: date-time
                      type: string
                  required:
                  - name
                  - procedure
                  - since
                  type: object
                type: array
              secondsLeft:
                description: |-
                  An estimate of the seconds that the rollout still needed at the time progressedAt. Absent while the rollout is
                  stopped or blocked.
                format: int64
                nullable: true
                type: integer
              secondsPerNode:
                description: |-
                  An estimate of the seconds that one node takes, based on the most recent nodes. Time that their drains spent
                  queued is not counted.
                format: int64
                nullable: true
                type: integer
              unready:
                description: |-
                  Up to 20 of the finished nodes that are not Ready. No further node starts while any is listed, and a node that
                  stays not Ready counts as failed.
                items:
                  description: A finished node that is not Ready.
                  properties:
                    attempt:
                      description: The number of the attempt that finished the node.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    canary:
                      description: True if the node was one of the canaries.
                      type: boolean
                    node:
                      description: The Node's name.
                      type: string
                    nodeUID:
                      description: The Node's UID.
                      type: string
                    since:
                      description: When decant first saw that the node was not Ready.
                      format: date-time
                      type: string
                  required:
                  - attempt
                  - node
                  - nodeUID
                  - since
                  type: object
                type: array
              waiting:
                description: Up to 10 of the nodes that need the work but cannot start, each with the reason.
                items:
                  description: A node on which nothing can start for now.
                  properties:
                    message:
                      description: The reason why the node cannot start.
                      type: string
                    node:
                      description: The Node's name.
                      type: string
                  required:
                  - message
                  - node
                  type: object
                type: array
            type: object
        required:
        - spec
        title: NodeRollout
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
