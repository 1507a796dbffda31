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
            description: What to do with the node.
            properties:
              cordon:
                default: Unschedulable
                description: >-
                  Unschedulable sets the Node's spec.unschedulable. Taint adds
                  decant.dev/cordoned:NoSchedule instead. Immutable.
                enum:
                - Unschedulable
                - Taint
                type: string
              defaultAction:
                default: Evict
                description: |-
                  Evict; Surge to start the replacement of a Deployment's pod first; or Stagger to move the pods of a workload with
                  no budget one at a time. Pod labels and DrainPolicy rules override it.
                enum:
                - Evict
                - Surge
                - Stagger
                type: string
              gracePeriodSeconds:
                description: The seconds that each pod gets to stop. By default, each pod's own grace period.
                format: int32
                maximum: 315360000.0
                minimum: 1.0
                nullable: true
                type: integer
              nodeName:
                description: The Node to take out of service. Immutable.
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              nodeUID:
                description: The UID of that Node. If no Node has it, the drain ends as NodeGone. Immutable.
                maxLength: 36
                nullable: true
                pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                type: string
              onRelease:
                default: Uncordon
                description: >-
                  Uncordon lifts decant's cordon when this is deleted. KeepCordoned leaves it for
                  someone else to lift.
                enum:
                - Uncordon
                - KeepCordoned
                type: string
              onTimeout:
                default: Wait
                description: >-
                  Wait keeps trying. DeletePods deletes what is left, bypassing disruption
                  budgets. GiveUp stops evicting.
                enum:
                - Wait
                - DeletePods
                - GiveUp
                type: string
              purpose:
                default: Maintenance
                description: Maintenance, or Removal if the node will not come back. Immutable.
                enum:
                - Maintenance
                - Removal
                type: string
              reason:
                description: Why, as free text for whoever finds the node cordoned.
                maxLength: 1024
                nullable: true
                type: string
              rules:
                description: |-
                  What becomes of pods, as in a DrainPolicy. These come before any policy's rules, and apply to the node for as long as
                  this holds it.
                items:
                  description: What becomes of some pods.
                  properties:
                    action:
                      description: >-
                        Evict them, Skip them, WaitCompleted for them to finish, Surge them, or Stagger
                        them.
                      enum:
                      - Evict
                      - Skip
                      - WaitCompleted
                      - Surge
                      - Stagger
                      type: string
                    annotations:
                      additionalProperties:
                        type: string
                      description: Annotations that the pods must all have, with these values.
                      maxProperties: 32
                      type: object
                    namespaceSelector:
                      description: The pods' namespaces, by their labels. If absent, every namespace.
                      nullable: true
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
                    order:
                      description: >-
                        Their wave. Waves go in ascending order. By default 0, or 1000 for
                        system-critical pods.
                      format: int32
                      maximum: 1000000.0
                      minimum: -1000000.0
                      nullable: true
                      type: integer
                    ownerKinds:
                      description: >-
                        The kinds that the pods' controllers may be, such as Job or Deployment. If
                        absent, any or none.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                    selector:
                      description: The pods, by their labels. If absent, every pod.
                      nullable: true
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
                  required:
                  - action
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .order
                    message: has no meaning with Skip
                    rule: self.action != 'Skip' || !has(self.order)
                maxItems: 64
                type: array
              target:
                default: Drained
                description: >-
                  Drained evicts the pods. Cordoned holds the node and evicts nothing. May change
                  either way.
                enum:
                - Drained
                - Cordoned
                type: string
              timeout:
                default: 1h
                description: How long evicting may take, from status.startedAt, before onTimeout applies.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('1ms') && duration(self) <= duration('87600h')
              urgent:
                description: |-
                  Go first, and past windows, gates, requireFit and limits. Never past paused, local volumes, a disruption
                  budget or the control-plane lock.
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
          status:
            description: What decant has done, and what it waits for.
            nullable: true
            properties:
              admittedAt:
                description: When this drain's turn came.
                format: date-time
                nullable: true
                type: string
              awaitedNode:
                description: >-
                  The other control-plane node that the drain waits for, while its reason is
                  ControlPlaneBusy.
                nullable: true
                type: string
              blockers:
                description: "The pods in the way: those that need action first, at most 20."
                items:
                  description: A pod in the way.
                  properties:
                    message:
                      description: The cause, then the remedy.
                      type: string
                    needsAction:
                      description: True if the drain is unlikely to finish until a person acts.
                      type: boolean
                    pod:
                      description: Which pod.
                      properties:
                        name:
                          description: Its name.
                          type: string
                        namespace:
                          description: Its namespace.
                          type: string
                        uid:
                          description: Its UID.
                          type: string
                      required:
                      - name
                      - namespace
                      - uid
                      type: object
                    reason:
                      description: Why, as one word for programs.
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
                      description: Commands that would clear it, or help to.
                      items:
                        description: A command to paste.
                        properties:
                          command:
                            description: A kubectl command, quoted for a shell.
                            type: string
                          purpose:
                            description: What it does, as words that follow "To".
                            type: string
                          restore:
                            description: >-
                              If it loosens PodDisruptionBudgets, the kubectl commands that put them back as
                              they were.
                            items:
                              type: string
                            type: array
                        required:
                        - command
                        - purpose
                        type: object
                      type: array
                    since:
                      description: Since when the pod has been held for this reason.
                      format: date-time
                      type: string
                    suggestion:
                      description: "A setting of the drain that would help: Surge, or ShorterGracePeriod."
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
                description: Cordoned and Drained. Drained=True is final.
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
              forcedAt:
                description: >-
                  When decant began to delete pods after a timeout. Written before the first
                  deletion.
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
                description: Progress, over the pods that have to go.
                nullable: true
                properties:
                  remaining:
                    description: How many of them are still there, or may come back.
                    format: int32
                    type: integer
                  total:
                    description: How many have had to go.
                    format: int32
                    type: integer
                required:
                - remaining
                - total
                type: object
              podsThatMayReturn:
                description: >-
                  The pods whose replacements the cordon would not keep off the node, until
                  decant has seen where those went.
                items:
                  description: A pod.
                  properties:
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                    uid:
                      description: Its UID.
                      type: string
                  required:
                  - name
                  - namespace
                  - uid
                  type: object
                type: array
              recordedBlockers:
                description: The same for the blockers that have ended.
                items:
                  description: A pod that held a drain up.
                  properties:
                    message:
                      description: What the blocker last said.
                      type: string
                    pod:
                      description: Its namespace and name.
                      type: string
                    reason:
                      description: Why, as one word for programs.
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
                      description: From when.
                      format: date-time
                      type: string
                    until:
                      description: Until when.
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
              recordedPods:
                description: "For its DrainRecord, with the fields that they have there: the pods that have had to go, at most 250."
                items:
                  description: A pod that had to go.
                  properties:
                    outcome:
                      description: |-
                        Forced is a deletion after the timeout. Other is for one that finished, that someone else removed or spared, or whose
                        eviction was not stored before decant was killed.
                      enum:
                      - Evicted
                      - Surged
                      - Forced
                      - Other
                      - null
                      nullable: true
                      type: string
                    pod:
                      description: Its namespace and name.
                      type: string
                    uid:
                      description: Its UID.
                      type: string
                  required:
                  - pod
                  - uid
                  type: object
                type: array
              startedAt:
                description: >-
                  When evicting began. Cleared while the target is Cordoned, so that a hold does
                  not use up the timeout.
                format: date-time
                nullable: true
                type: string
              suggestion:
                description: "A setting that would let a queued drain start: Urgent."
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
