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
          A NodeRollout drains each of some nodes, works on it, proves that it is back,
          and returns it to service.
        properties:
          spec:
            description: Which nodes to work on, how, and at what pace.
            properties:
              canaries:
                default: 1
                description: >-
                  How many nodes go one at a time before any others. If one of them fails, the
                  rollout halts.
                format: uint
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              controlPlane:
                default: Last
                description: Whether control-plane nodes go Last, or First as for an upgrade of Kubernetes.
                enum:
                - Last
                - First
                type: string
              drain:
                default:
                  defaultAction: Stagger
                description: >-
                  Settings passed on to each NodeDrain. Here defaultAction is Stagger unless it
                  is set.
                properties:
                  defaultAction:
                    description: |-
                      Evict (a Machine's default); Surge to start the replacement of a Deployment's pod first; or Stagger to move the pods of a
                      workload with no budget one at a time.
                    enum:
                    - Evict
                    - Surge
                    - Stagger
                    - null
                    nullable: true
                    type: string
                  gracePeriodSeconds:
                    description: The seconds that each pod gets to stop. By default, each pod's own grace period.
                    format: int32
                    maximum: 315360000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  onTimeout:
                    description: >-
                      Wait (the default) keeps trying. DeletePods bypasses disruption budgets. GiveUp
                      stops and holds the Machine.
                    enum:
                    - Wait
                    - DeletePods
                    - GiveUp
                    - null
                    nullable: true
                    type: string
                  reason:
                    description: Why, as free text for whoever finds the node cordoned.
                    maxLength: 1024
                    nullable: true
                    type: string
                  timeout:
                    description: How long evicting may take before onTimeout applies. By default, 1h.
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
                      Go first, and past windows, gates, requireFit and limits. Never past a hook, paused, protectLocalVolumes, a
                      disruption budget or the control-plane lock.
                    type: boolean
                type: object
              expect:
                description: >-
                  CEL over `node`. A node that satisfies it before its turn is skipped, and no
                  other is returned until it does.
                minLength: 1
                nullable: true
                type: string
              maxFailures:
                default: 0
                description: More failed nodes than this halt the rollout.
                format: uint
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              maxParallel:
                default: 1
                description: "How many nodes may be active at once: a number, or a percentage that is rounded up. It is never over 100 nodes."
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a number of nodes such as 2, or a percentage from 0% to 100%
                  rule: "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')"
              nodeSelector:
                description: The nodes. {} is every node.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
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
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for In and NotIn.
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
                    description: Labels that must all be there, with these values.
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
                description: >-
                  While true, nothing new starts. Nodes whose work has begun finish, and the
                  others are released.
                type: boolean
              prepare:
                description: >-
                  Runs before the cordon. Exit code 100 means that there is nothing to do, and
                  the node is skipped. It has the fields of work.
                nullable: true
                properties:
                  command:
                    description: Its command, which no shell reads. By default, the image's.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                  env:
                    description: >-
                      As a container's. DECANT_NODE, DECANT_ROLLOUT and DECANT_REVISION are set as
                      well.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  envFrom:
                    description: As a container's. Secrets and ConfigMaps are those of the Jobs' namespace.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  host:
                    default: false
                    description: "Run on the node: privileged, in its PID and network namespaces, with / at /host. Otherwise, unprivileged on another."
                    type: boolean
                  image:
                    description: The container's image.
                    maxLength: 1024
                    minLength: 1
                    pattern: ^\S+$
                    type: string
                  imagePullSecrets:
                    description: As a pod's.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  priorityClassName:
                    description: |-
                      The pod's PriorityClass. On a full node, the kubelet makes room only for system-node-critical and
                      system-cluster-critical, by evicting other pods without asking their PodDisruptionBudgets.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: As a container's.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    description: A ServiceAccount of the Jobs' namespace. Without one, the pod gets no token.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  timeout:
                    default: 30m
                    description: How long it may take.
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
                  True if the work is done only when the Node has a new boot ID, and false if it needs no reboot. A rollout must have
                  this or expect.
                type: boolean
              repeat:
                description: A node that was done or skipped longer ago than this is due again.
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
                description: >-
                  How long a node may take to be back after its work, and a workload to recover
                  from the node's drain.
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
                  A node is done once for each revision. A change clears a halt, and failed nodes get the new revision first.
                  Once a node has had a revision, its steps, expect and reboot cannot change.
                maxLength: 63
                minLength: 1
                type: string
              soak:
                default: 0s
                description: A released node keeps its place for this long, and must stay Ready.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 0s to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('0s') && duration(self) <= duration('87600h')
              verify:
                description: Runs once the node is back, before its release. It has the fields of work.
                nullable: true
                properties:
                  command:
                    description: Its command, which no shell reads. By default, the image's.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                  env:
                    description: >-
                      As a container's. DECANT_NODE, DECANT_ROLLOUT and DECANT_REVISION are set as
                      well.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  envFrom:
                    description: As a container's. Secrets and ConfigMaps are those of the Jobs' namespace.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  host:
                    default: false
                    description: "Run on the node: privileged, in its PID and network namespaces, with / at /host. Otherwise, unprivileged on another."
                    type: boolean
                  image:
                    description: The container's image.
                    maxLength: 1024
                    minLength: 1
                    pattern: ^\S+$
                    type: string
                  imagePullSecrets:
                    description: As a pod's.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  priorityClassName:
                    description: |-
                      The pod's PriorityClass. On a full node, the kubelet makes room only for system-node-critical and
                      system-cluster-critical, by evicting other pods without asking their PodDisruptionBudgets.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: As a container's.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    description: A ServiceAccount of the Jobs' namespace. Without one, the pod gets no token.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  timeout:
                    default: 30m
                    description: How long it may take.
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
                description: >-
                  Runs once the node is drained. If absent, the Node is annotated decant.dev/work
                  for someone else to do it.
                nullable: true
                properties:
                  command:
                    description: Its command, which no shell reads. By default, the image's.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                  env:
                    description: >-
                      As a container's. DECANT_NODE, DECANT_ROLLOUT and DECANT_REVISION are set as
                      well.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  envFrom:
                    description: As a container's. Secrets and ConfigMaps are those of the Jobs' namespace.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  host:
                    default: false
                    description: "Run on the node: privileged, in its PID and network namespaces, with / at /host. Otherwise, unprivileged on another."
                    type: boolean
                  image:
                    description: The container's image.
                    maxLength: 1024
                    minLength: 1
                    pattern: ^\S+$
                    type: string
                  imagePullSecrets:
                    description: As a pod's.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  priorityClassName:
                    description: |-
                      The pod's PriorityClass. On a full node, the kubelet makes room only for system-node-critical and
                      system-cluster-critical, by evicting other pods without asking their PodDisruptionBudgets.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: As a container's.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    description: A ServiceAccount of the Jobs' namespace. Without one, the pod gets no token.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  timeout:
                    default: 30m
                    description: How long it may take.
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
          status:
            description: >-
              How far a rollout has come. It is also decant's record of each node that is
              under way.
            nullable: true
            properties:
              active:
                description: The nodes that are under way.
                items:
                  description: One attempt on one node.
                  properties:
                    attempt:
                      description: The attempt's number in the rollout.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    backSince:
                      description: Since when it has been Ready again without any pod of one of those DaemonSets.
                      format: date-time
                      nullable: true
                      type: string
                    bootID:
                      description: Its work is done only when the Node has another boot ID than this.
                      nullable: true
                      type: string
                    canary:
                      description: Its failure halts the rollout, whatever maxFailures says.
                      type: boolean
                    daemonSets:
                      description: Digests of the DaemonSets that had a ready pod on it before its work.
                      type: string
                    deselected:
                      description: >-
                        It failed after its work had taken away the labels that selected it. A retry
                        works on it all the same.
                      type: boolean
                    earlierReadiness:
                      description: >-
                        Digests of when those DaemonSets' pods had become ready. A pod that still says
                        so after a reboot is not believed.
                      type: string
                    guardedBootID:
                      description: The only boot of the host in which the pod of its work can start.
                      nullable: true
                      type: string
                    job:
                      description: The Job that does its work, or that failed.
                      nullable: true
                      type: string
                    message:
                      description: What it waits for; or the cause of its failure, then the remedy.
                      type: string
                    node:
                      description: The Node's name.
                      type: string
                    nodeUID:
                      description: Its UID, which changes if the host is re-imaged.
                      type: string
                    outsideWork:
                      description: "How far its work is, if someone other than a Job does that: Asked, TakenUp or Reported."
                      enum:
                      - Asked
                      - TakenUp
                      - Reported
                      - null
                      nullable: true
                      type: string
                    prepared:
                      description: Its prepare step has succeeded.
                      type: boolean
                    queuedSeconds:
                      description: How long its drain waited for its turn.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    readySince:
                      description: When its Ready condition last changed before its release.
                      format: date-time
                      nullable: true
                      type: string
                    releasedAt:
                      description: When its release had finished, and its soak began.
                      format: date-time
                      nullable: true
                      type: string
                    removing:
                      description: >-
                        Its Node was being removed when decant last saw it, so it will not register
                        again.
                      type: boolean
                    reruns:
                      description: >-
                        How often its present step has been given a new Job, because the kubelet
                        rejected or lost the pod of the last.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    retry:
                      description: It has failed, and is to be tried again when its turn comes.
                      type: boolean
                    revision:
                      description: The revision that it gets.
                      type: string
                    since:
                      description: When that stage began, or when it failed.
                      format: date-time
                      type: string
                    stage:
                      description: The stage that it is in, or failed in.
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
                      description: >-
                        An earlier attempt began its work, so the node stays cordoned until it is
                        proven to be back.
                      type: boolean
                    workloadNotRecovered:
                      description: >-
                        It failed because one of those workloads did not recover. That halts the
                        rollout, whatever maxFailures says.
                      type: boolean
                    workloads:
                      description: >-
                        Up to 25 of the workloads that were healthy before its turn, and have yet to
                        recover.
                      items:
                        description: A workload as it was before a node's turn, when all its pods were ready.
                        properties:
                          kind:
                            description: Its kind, such as Deployment.
                            type: string
                          name:
                            description: Its name.
                            type: string
                          namespace:
                            description: Its namespace.
                            type: string
                          ready:
                            description: How many ready pods it had.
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
                description: How many times a node has been started.
                format: uint64
                minimum: 0.0
                type: integer
              conditions:
                description: Valid, Complete and Halted.
                items:
                  description: A standard Kubernetes condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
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
                description: >-
                  The nodes that have failed, with the fields of active. Together they are at
                  most 100.
                items:
                  description: One attempt on one node.
                  properties:
                    attempt:
                      description: The attempt's number in the rollout.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    backSince:
                      description: Since when it has been Ready again without any pod of one of those DaemonSets.
                      format: date-time
                      nullable: true
                      type: string
                    bootID:
                      description: Its work is done only when the Node has another boot ID than this.
                      nullable: true
                      type: string
                    canary:
                      description: Its failure halts the rollout, whatever maxFailures says.
                      type: boolean
                    daemonSets:
                      description: Digests of the DaemonSets that had a ready pod on it before its work.
                      type: string
                    deselected:
                      description: >-
                        It failed after its work had taken away the labels that selected it. A retry
                        works on it all the same.
                      type: boolean
                    earlierReadiness:
                      description: >-
                        Digests of when those DaemonSets' pods had become ready. A pod that still says
                        so after a reboot is not believed.
                      type: string
                    guardedBootID:
                      description: The only boot of the host in which the pod of its work can start.
                      nullable: true
                      type: string
                    job:
                      description: The Job that does its work, or that failed.
                      nullable: true
                      type: string
                    message:
                      description: What it waits for; or the cause of its failure, then the remedy.
                      type: string
                    node:
                      description: The Node's name.
                      type: string
                    nodeUID:
                      description: Its UID, which changes if the host is re-imaged.
                      type: string
                    outsideWork:
                      description: "How far its work is, if someone other than a Job does that: Asked, TakenUp or Reported."
                      enum:
                      - Asked
                      - TakenUp
                      - Reported
                      - null
                      nullable: true
                      type: string
                    prepared:
                      description: Its prepare step has succeeded.
                      type: boolean
                    queuedSeconds:
                      description: How long its drain waited for its turn.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    readySince:
                      description: When its Ready condition last changed before its release.
                      format: date-time
                      nullable: true
                      type: string
                    releasedAt:
                      description: When its release had finished, and its soak began.
                      format: date-time
                      nullable: true
                      type: string
                    removing:
                      description: >-
                        Its Node was being removed when decant last saw it, so it will not register
                        again.
                      type: boolean
                    reruns:
                      description: >-
                        How often its present step has been given a new Job, because the kubelet
                        rejected or lost the pod of the last.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    retry:
                      description: It has failed, and is to be tried again when its turn comes.
                      type: boolean
                    revision:
                      description: The revision that it gets.
                      type: string
                    since:
                      description: When that stage began, or when it failed.
                      format: date-time
                      type: string
                    stage:
                      description: The stage that it is in, or failed in.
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
                      description: >-
                        An earlier attempt began its work, so the node stays cordoned until it is
                        proven to be back.
                      type: boolean
                    workloadNotRecovered:
                      description: >-
                        It failed because one of those workloads did not recover. That halts the
                        rollout, whatever maxFailures says.
                      type: boolean
                    workloads:
                      description: >-
                        Up to 25 of the workloads that were healthy before its turn, and have yet to
                        recover.
                      items:
                        description: A workload as it was before a node's turn, when all its pods were ready.
                        properties:
                          kind:
                            description: Its kind, such as Deployment.
                            type: string
                          name:
                            description: Its name.
                            type: string
                          namespace:
                            description: Its namespace.
                            type: string
                          ready:
                            description: How many ready pods it had.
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
                description: >-
                  Up to 100 of the nodes that the rollout has let go of without proof, for as
                  long as they stay cordoned.
                items:
                  type: string
                type: array
              movedWorkloads:
                description: >-
                  Up to 25 of the latest workloads whose pods it has moved. They must stay
                  healthy for as long as it runs.
                items:
                  description: A workload as it was before a node's turn, when all its pods were ready.
                  properties:
                    kind:
                      description: Its kind, such as Deployment.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                    ready:
                      description: How many ready pods it had.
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
                description: How many nodes stand where.
                properties:
                  active:
                    description: Under way.
                    format: uint
                    minimum: 0.0
                    type: integer
                  done:
                    description: Worked on, and back in service.
                    format: uint
                    minimum: 0.0
                    type: integer
                  failed:
                    description: Failed, and not yet retried or skipped.
                    format: uint
                    minimum: 0.0
                    type: integer
                  skipped:
                    description: Passed over.
                    format: uint
                    minimum: 0.0
                    type: integer
                  total:
                    description: All of its nodes.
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
                description: When a node last changed its stage, or the rollout its phase.
                format: date-time
                nullable: true
                type: string
              revisions:
                description: The current revision, and any earlier one that an active node has yet to finish.
                items:
                  description: A revision, as decant last saw it.
                  properties:
                    name:
                      description: Its value of spec.revision.
                      type: string
                    procedure:
                      description: Its expect, prepare, work, verify and reboot.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    since:
                      description: When it began.
                      format: date-time
                      type: string
                  required:
                  - name
                  - procedure
                  - since
                  type: object
                type: array
              secondsLeft:
                description: >-
                  About how long the rollout still needed at progressedAt. It is absent while the
                  rollout is stopped or blocked.
                format: int64
                nullable: true
                type: integer
              secondsPerNode:
                description: >-
                  About how long a node takes, going by the latest ones. The time that their
                  drains were queued does not count.
                format: int64
                nullable: true
                type: integer
              unready:
                description: >-
                  Up to 20 of the finished nodes that are not Ready. Nothing new starts
                  meanwhile, and one that stays so has failed.
                items:
                  description: A finished node that is not Ready.
                  properties:
                    attempt:
                      description: The number of the attempt that finished it.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    canary:
                      description: Whether it was one of the canaries.
                      type: boolean
                    node:
                      description: The Node's name.
                      type: string
                    nodeUID:
                      description: The Node's UID.
                      type: string
                    since:
                      description: When decant first saw that it was not Ready.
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
                description: Up to 10 of the nodes that are due and cannot start.
                items:
                  description: A node that is due and cannot start.
                  properties:
                    message:
                      description: Why.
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
