apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodedrains.decant.dev
spec:
  group: decant.dev
  names:
    categories:
    - decant
    kind: NodeDrain
    plural: nodedrains
    singular: nodedrain
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drained")].status
      name: Drained
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drained")].reason
      name: Reason
      type: string
    - jsonPath: .status.pods.remaining
      name: Remaining
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.reason
      name: For
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drained")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A NodeDrain keeps a node out of service while it exists. Deleting it cancels
          the drain or returns the node.
        properties:
          spec:
            description: The node to take out of service, and how to drain it.
            properties:
              cordon:
                default: Unschedulable
                description: |-
                  How new pods are kept off the node. Unschedulable sets the Node's spec.unschedulable. Taint adds the taint
                  decant.dev/cordoned:NoSchedule instead. Immutable.
                enum:
                - Unschedulable
                - Taint
                type: string
              deadline:
                description: |-
                  The time at which the host goes away, whatever decant does. The drain starts as an urgent drain does. decant
                  keeps a pod waiting only while the pod can still get its grace period, and cuts grace periods to end before
                  this time. PodDisruptionBudgets still apply, unless onTimeout is DeletePods.
                format: date-time
                nullable: true
                type: string
              defaultAction:
                default: Auto
                description: |-
                  How pods leave the node, unless a pod label or a rule says otherwise. Auto is no harder on a workload than the
                  workload's own rolling update. Evict evicts every pod at once, as far as PodDisruptionBudgets allow. Surge
                  starts the replacement of each pod of a Deployment before the pod is evicted. Stagger evicts the pods of a
                  workload that has no PodDisruptionBudget one at a time.
                enum:
                - Auto
                - Evict
                - Surge
                - Stagger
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
              nodeName:
                description: The name of the Node to take out of service. Immutable.
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              nodeUID:
                description: |-
                  The UID of the Node, to make sure that no other Node of the same name is drained. If no Node has this UID, the
                  drain ends with the reason NodeGone. Immutable.
                maxLength: 36
                nullable: true
                pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                type: string
              onRelease:
                default: Uncordon
                description: |-
                  What happens to the cordon when this NodeDrain is deleted. Uncordon removes the cordon that decant set.
                  KeepCordoned leaves the cordon for someone else to remove.
                enum:
                - Uncordon
                - KeepCordoned
                type: string
              onTimeout:
                default: Wait
                description: |-
                  What to do when the timeout passes. Wait keeps trying to evict. DeletePods deletes the remaining pods, which
                  bypasses their PodDisruptionBudgets. GiveUp stops evicting and leaves the node cordoned.
                enum:
                - Wait
                - DeletePods
                - GiveUp
                type: string
              purpose:
                default: Maintenance
                description: >-
                  Maintenance if the node will return to service, or Removal if it will not.
                  Immutable.
                enum:
                - Maintenance
                - Removal
                type: string
              reason:
                description: The reason for the drain, as free text for anyone who finds the node cordoned.
                maxLength: 1024
                nullable: true
                type: string
              rules:
                description: |-
                  Rules that say how the drain treats particular pods, as in a DrainPolicy's spec.rules. These rules take
                  precedence over those of any policy. They apply to the node for as long as this NodeDrain keeps it out of
                  service.
                items:
                  description: A rule that says how a drain treats the pods that match it.
                  properties:
                    action:
                      description: |-
                        What to do with the matching pods. Skip leaves them on the node. WaitCompleted waits for them to finish. Auto,
                        Evict, Surge and Stagger move them, as in a NodeDrain's spec.defaultAction.
                      enum:
                      - Auto
                      - Evict
                      - Skip
                      - WaitCompleted
                      - Surge
                      - Stagger
                      type: string
                    annotations:
                      additionalProperties:
                        type: string
                      description: Annotations that a pod must have, all with these values, to match the rule.
                      maxProperties: 32
                      type: object
                    namespaceSelector:
                      description: >-
                        Selects pods by the labels of their namespace. If absent, the rule matches pods
                        in every namespace.
                      nullable: true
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
                    order:
                      description: |-
                        When the matching pods leave the node, relative to other pods. Pods with a lower order leave first, and pods
                        with a higher order wait for them. The default is 0, or 1000 for system-critical pods.
                      format: int32
                      maximum: 1000000.0
                      minimum: -1000000.0
                      nullable: true
                      type: integer
                    ownerKinds:
                      description: |-
                        The rule matches only pods whose controller is of one of these kinds, such as Job or Deployment. If absent, it
                        matches pods with any controller or with none.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                    selector:
                      description: Selects pods by their labels. If absent, the rule matches pods with any labels.
                      nullable: true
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
                  required:
                  - action
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .order
                    message: has no meaning with Skip
                    rule: self.action != 'Skip' || !has(self.order)
                maxItems: 64
                type: array
              startAt:
                description: |-
                  The time before which the drain does not start. Until then, the drain counts against no limit, and the Node and
                  its pods show the booking. The field has no effect on a drain that has started.
                format: date-time
                nullable: true
                type: string
              target:
                default: Drained
                description: |-
                  The state to bring the node to. Drained cordons the node and evicts its pods. Cordoned cordons the node and
                  evicts nothing. The value can be changed in either direction.
                enum:
                - Drained
                - Cordoned
                type: string
              timeout:
                default: 1h
                description: |-
                  How long the evictions may take, counted from status.startedAt, before onTimeout applies. With the default
                  of an hour, DeletePods and GiveUp also wait for a later deadline.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('1ms') && duration(self) <= duration('87600h')
              urgent:
                description: |-
                  If true, the drain goes to the front of the queue, and ignores the windows, gates, requireFit and node limits of
                  DrainPolicies. It still respects a paused policy, the protection of local volumes, PodDisruptionBudgets, and the
                  rule that only one control-plane node is out of service at a time.
                type: boolean
            required:
            - nodeName
            type: object
            x-kubernetes-validations:
            - fieldPath: .nodeName
              message: is immutable
              rule: self.nodeName == oldSelf.nodeName
            - fieldPath: .nodeUID
              message: is immutable
              rule: "has(self.nodeUID) ? has(oldSelf.nodeUID) && self.nodeUID == oldSelf.nodeUID : !has(oldSelf.nodeUID)"
            - fieldPath: .purpose
              message: is immutable
              rule: self.purpose == oldSelf.purpose
            - fieldPath: .cordon
              message: is immutable
              rule: self.cordon == oldSelf.cordon
            - fieldPath: .onRelease
              message: "KeepCordoned needs cordon: Unschedulable"
              rule: "!(self.cordon == 'Taint' && self.onRelease == 'KeepCordoned')"
            - fieldPath: .startAt
              message: must be before the deadline
              rule: "!has(self.startAt) || !has(self.deadline) || self.startAt < self.deadline"
          status:
            description: The progress of the drain, and what it is waiting for.
            nullable: true
            properties:
              admittedAt:
                description: >-
                  When the drain was admitted, which means that it left the queue and was allowed
                  to cordon the node.
                format: date-time
                nullable: true
                type: string
              awaitedNode:
                description: |-
                  The other control-plane node that this drain is waiting for. It is set while the reason of the Drained condition
                  is ControlPlaneBusy.
                nullable: true
                type: string
              blockers:
                description: >-
                  The pods that are blocking the drain, at most 20. Pods that need a person to
                  act are listed first.
                items:
                  description: A pod that is blocking the drain, with the cause and the remedy.
                  properties:
                    message:
                      description: An explanation for people, which gives the cause and then the remedy.
                      type: string
                    needsAction:
                      description: True if the drain is unlikely to finish until a person acts.
                      type: boolean
                    pod:
                      description: The pod that is blocking the drain.
                      properties:
                        name:
                          description: The name of the pod.
                          type: string
                        namespace:
                          description: The namespace of the pod.
                          type: string
                        uid:
                          description: The UID of the pod.
                          type: string
                      required:
                      - name
                      - namespace
                      - uid
                      type: object
                    reason:
                      description: The reason why the pod is blocking the drain, as one word for programs.
                      enum:
                      - BudgetExhausted
                      - BudgetUnsatisfiable
                      - PodUnhealthy
                      - MultipleBudgets
                      - ReplacementUnschedulable
                      - WebhookDenied
                      - Forbidden
                      - TerminationOverdue
                      - KeepsReturning
                      - WaitingForCompletion
                      - Surging
                      - Error
                      - AwaitingReplacement
                      - Terminating
                      - HeldBack
                      - Staggered
                      type: string
                    remedies:
                      description: Commands that would unblock the pod, or would help to unblock it.
                      items:
                        description: A command that an operator can paste into a shell to unblock a pod.
                        properties:
                          command:
                            description: A kubectl command, quoted for a shell.
                            type: string
                          purpose:
                            description: >-
                              What the command does, as a phrase that completes a sentence beginning with
                              "To".
                            type: string
                          restore:
                            description: >-
                              If the command loosens PodDisruptionBudgets, the kubectl commands that restore
                              them afterwards.
                            items:
                              type: string
                            type: array
                        required:
                        - command
                        - purpose
                        type: object
                      type: array
                    since:
                      description: Since when the pod has been blocking the drain for this reason.
                      format: date-time
                      type: string
                    suggestion:
                      description: |-
                        A change to the NodeDrain that would help. Surge means setting spec.defaultAction to Surge. ShorterGracePeriod
                        means setting a lower spec.gracePeriodSeconds.
                      enum:
                      - Surge
                      - ShorterGracePeriod
                      - Urgent
                      - null
                      nullable: true
                      type: string
                  required:
                  - message
                  - needsAction
                  - pod
                  - reason
                  - since
                  type: object
                maxItems: 20
                type: array
              completedAt:
                description: When the drain finished.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: The conditions Cordoned and Drained. Once Drained is True, it stays True.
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
              forcedAt:
                description: >-
                  When decant began to delete pods after a timeout, or for the deadline. This
                  field is written before the first pod is deleted.
                format: date-time
                nullable: true
                type: string
              nodeUID:
                description: >-
                  The UID of the Node that this drain acts on. A later Node of the same name is
                  left alone.
                nullable: true
                type: string
              phase:
                description: A summary for display. Programs should read the conditions.
                enum:
                - Queued
                - Cordoned
                - Draining
                - Drained
                - GaveUp
                - null
                nullable: true
                type: string
              pods:
                description: The number of pods that have to leave the node, and how many of them remain.
                nullable: true
                properties:
                  remaining:
                    description: >-
                      The number of those pods that are still on the node, or whose replacements may
                      come back to it.
                    format: int32
                    type: integer
                  total:
                    description: The number of pods that have had to leave the node, including those that remain.
                    format: int32
                    type: integer
                required:
                - remaining
                - total
                type: object
              podsThatMayReturn:
                description: |-
                  Pods whose replacements could be placed on this node in spite of the cordon. A pod is listed until decant has
                  seen where its replacement went.
                items:
                  description: A reference to a pod.
                  properties:
                    name:
                      description: The name of the pod.
                      type: string
                    namespace:
                      description: The namespace of the pod.
                      type: string
                    uid:
                      description: The UID of the pod.
                      type: string
                  required:
                  - name
                  - namespace
                  - uid
                  type: object
                type: array
              recordedBlockers:
                description: |-
                  The pods that blocked the drain and no longer do. They are collected for the DrainRecord, and have the same
                  fields as the entries of its spec.blockers.
                items:
                  description: A period in which one pod blocked a drain.
                  properties:
                    message:
                      description: The last message that the NodeDrain's status.blockers showed for the pod.
                      type: string
                    pod:
                      description: The namespace and name of the pod.
                      type: string
                    reason:
                      description: The reason why the pod blocked the drain, as one word for programs.
                      enum:
                      - BudgetExhausted
                      - BudgetUnsatisfiable
                      - PodUnhealthy
                      - MultipleBudgets
                      - ReplacementUnschedulable
                      - WebhookDenied
                      - Forbidden
                      - TerminationOverdue
                      - KeepsReturning
                      - WaitingForCompletion
                      - Surging
                      - Error
                      - AwaitingReplacement
                      - Terminating
                      - HeldBack
                      - Staggered
                      type: string
                    since:
                      description: When the pod began to block the drain for this reason.
                      format: date-time
                      type: string
                    until:
                      description: When the pod stopped blocking the drain for this reason.
                      format: date-time
                      type: string
                  required:
                  - message
                  - pod
                  - reason
                  - since
                  - until
                  type: object
                type: array
              recordedOutages:
                description: |-
                  The workloads that the drain has left with no ready pod. They have the same fields as the entries of a
                  DrainRecord's spec.outages.
                items:
                  description: >-
                    A period in which a workload had no ready pod, because its last ready pod had
                    left the node.
                  properties:
                    since:
                      description: When the workload's last ready pod began to terminate.
                      format: date-time
                      type: string
                    unconfirmed:
                      description: >-
                        True if decant could not read the workload's pods, and so does not know whether
                        another pod was ready.
                      type: boolean
                    until:
                      description: >-
                        When the workload had a ready pod again, or no longer wanted any pod. Absent if
                        decant has not seen that happen.
                      format: date-time
                      nullable: true
                      type: string
                    workload:
                      description: The workload, as KIND NAMESPACE/NAME.
                      type: string
                  required:
                  - since
                  - workload
                  type: object
                type: array
              recordedPods:
                description: |-
                  The pods that have had to leave the node, at most 250. They are collected for the DrainRecord, and have the same
                  fields as the entries of its spec.pods.
                items:
                  description: A pod that had to leave the node.
                  properties:
                    outcome:
                      description: |-
                        How the pod left the node. Evicted is an ordinary eviction. Surged means that its replacement was started first.
                        Forced means that decant deleted the pod after the timeout. Other means that the pod finished, that someone else
                        removed it or exempted it from the drain, or that decant was killed before it had recorded the eviction.
                      enum:
                      - Evicted
                      - Surged
                      - Forced
                      - Other
                      - null
                      nullable: true
                      type: string
                    pod:
                      description: The namespace and name of the pod.
                      type: string
                    uid:
                      description: The UID of the pod.
                      type: string
                    workload:
                      description: >-
                        The workload that the pod belonged to, as KIND NAMESPACE/NAME. Absent if the
                        pod had no controller.
                      nullable: true
                      type: string
                  required:
                  - pod
                  - uid
                  type: object
                type: array
              startedAt:
                description: |-
                  When decant began to evict pods. This field is cleared while spec.target is Cordoned, so that time spent only
                  cordoned does not count towards the timeout.
                format: date-time
                nullable: true
                type: string
              suggestion:
                description: |-
                  A setting that would let this queued drain start. The only value used here is Urgent, which stands for
                  spec.urgent.
                enum:
                - Surge
                - ShorterGracePeriod
                - Urgent
                - null
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: NodeDrain
        type: object
    served: true
    storage: true
    subresources:
      status: {}
