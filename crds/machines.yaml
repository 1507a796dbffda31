apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.decant.dev
spec:
  group: decant.dev
  names:
    categories:
    - decant
    kind: Machine
    plural: machines
    shortNames:
    - dmachine
    singular: machine
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodeRef.name
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.deletionStage
      name: Stage
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drained")].status
      name: Drained
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A Machine stands for the host behind a Node. Deleting it drains and removes the
          Node.
        properties:
          spec:
            description: Which host this is, and how to decommission it.
            properties:
              drain:
                description: Settings passed on to the Machine's NodeDrain, also mid-drain.
                nullable: true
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
              failureTimeout:
                default: 10m
                description: How long the Node may be not Ready before the Machine is Failed.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('1ms') && duration(self) <= duration('87600h')
              infrastructureRef:
                description: >-
                  An object whose deletion ends the host. It is deleted after the pre-terminate
                  hooks. Immutable once set.
                nullable: true
                properties:
                  apiGroup:
                    default: ""
                    description: Its API group, without a version. Empty for the core group.
                    maxLength: 253
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                    type: string
                  kind:
                    description: Its kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$
                    type: string
                  name:
                    description: Its name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: Its namespace, if the kind has namespaces.
                    maxLength: 63
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - kind
                - name
                type: object
                x-kubernetes-validations:
                - fieldPath: .kind
                  message: cannot be a Pod, a Node or one of decant's own kinds
                  rule: >-
                    self.apiGroup != 'decant.dev' && !(self.apiGroup == '' && self.kind in ['Pod',
                    'Node'])
              lifecycleHooks:
                description: >-
                  Hooks that hold the deletion until their owners remove them. Hook annotations
                  count as well.
                nullable: true
                properties:
                  preDrain:
                    description: While any is listed, the Node is untouched.
                    items:
                      description: Something that has to happen before a deletion goes on.
                      properties:
                        name:
                          description: What has to happen.
                          maxLength: 256
                          minLength: 1
                          pattern: ^[A-Za-z0-9]([-A-Za-z0-9_./]*[A-Za-z0-9])?$
                          type: string
                        owner:
                          description: Who will remove the hook.
                          maxLength: 512
                          minLength: 1
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  preTerminate:
                    description: While any is listed, the drained host is not ended.
                    items:
                      description: Something that has to happen before a deletion goes on.
                      properties:
                        name:
                          description: What has to happen.
                          maxLength: 256
                          minLength: 1
                          pattern: ^[A-Za-z0-9]([-A-Za-z0-9_./]*[A-Za-z0-9])?$
                          type: string
                        owner:
                          description: Who will remove the hook.
                          maxLength: 512
                          minLength: 1
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              nodeName:
                description: The name of the host's Node. Immutable once set.
                maxLength: 253
                minLength: 1
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              preserveOnFailure:
                description: "How long to keep a failed host for debugging: drained, and safe from the cluster autoscaler. By default, off."
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('1ms') && duration(self) <= duration('87600h')
              providerID:
                description: The spec.providerID of the host's Node. Immutable once set.
                maxLength: 1024
                minLength: 1
                nullable: true
                pattern: ^\S(.*\S)?$
                type: string
              volumeDetachTimeout:
                description: >-
                  How long to wait for volumes to detach after the drain. By default, until they
                  do.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('1ms') && duration(self) <= duration('87600h')
            type: object
            x-kubernetes-validations:
            - message: set nodeName, providerID or both
              rule: has(self.nodeName) || has(self.providerID)
            - fieldPath: .nodeName
              message: is immutable once set
              rule: "!has(oldSelf.nodeName) || has(self.nodeName) && self.nodeName == oldSelf.nodeName"
            - fieldPath: .providerID
              message: is immutable once set
              rule: "!has(oldSelf.providerID) || has(self.providerID) && self.providerID == oldSelf.providerID"
            - fieldPath: .infrastructureRef
              message: is immutable once set
              rule: "!has(oldSelf.infrastructureRef) || has(self.infrastructureRef) && self.infrastructureRef == oldSelf.infrastructureRef"
          status:
            description: What decant has seen and done.
            nullable: true
            properties:
              atDeletion:
                description: >-
                  The hooks and settings that it had when it was deleted, which decant undo puts
                  back.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: The annotations that decant reads.
                    type: object
                  drain:
                    description: Its spec.drain.
                    nullable: true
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
                  lifecycleHooks:
                    description: Its spec.lifecycleHooks.
                    nullable: true
                    properties:
                      preDrain:
                        description: While any is listed, the Node is untouched.
                        items:
                          description: Something that has to happen before a deletion goes on.
                          properties:
                            name:
                              description: What has to happen.
                              maxLength: 256
                              minLength: 1
                              pattern: ^[A-Za-z0-9]([-A-Za-z0-9_./]*[A-Za-z0-9])?$
                              type: string
                            owner:
                              description: Who will remove the hook.
                              maxLength: 512
                              minLength: 1
                              type: string
                          required:
                          - name
                          - owner
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      preTerminate:
                        description: While any is listed, the drained host is not ended.
                        items:
                          description: Something that has to happen before a deletion goes on.
                          properties:
                            name:
                              description: What has to happen.
                              maxLength: 256
                              minLength: 1
                              pattern: ^[A-Za-z0-9]([-A-Za-z0-9_./]*[A-Za-z0-9])?$
                              type: string
                            owner:
                              description: Who will remove the hook.
                              maxLength: 512
                              minLength: 1
                              type: string
                          required:
                          - name
                          - owner
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                    type: object
                type: object
              conditions:
                description: >-
                  NodeLinked, Preserved and, during deletion, Drainable, Drained, VolumesDetached
                  and Terminable.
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
              deletionStage:
                description: >-
                  How far the deletion has come. It never goes back, and cannot be undone from
                  DeletingInfrastructure on.
                enum:
                - FindingNode
                - PreDrainHooks
                - Draining
                - DetachingVolumes
                - PreTerminateHooks
                - DeletingInfrastructure
                - DeletingNode
                - null
                nullable: true
                type: string
              infrastructureUID:
                description: >-
                  The UID of the infrastructure object being deleted. A later object of the same
                  name is left alone.
                nullable: true
                type: string
              message:
                description: That condition's message.
                nullable: true
                type: string
              nodeRef:
                description: The Node that this Machine was last linked to.
                nullable: true
                properties:
                  name:
                    description: Its name.
                    type: string
                  uid:
                    description: Its UID.
                    type: string
                required:
                - name
                - uid
                type: object
              phase:
                description: A summary for display. Programs should read the conditions.
                enum:
                - Pending
                - Running
                - Failed
                - Deleting
                - null
                nullable: true
                type: string
              preservedUntil:
                description: When the preservation of the failed host ends, or ended.
                format: date-time
                nullable: true
                type: string
              providerID:
                description: That Node's providerID. A later Node with another one is another host.
                nullable: true
                type: string
              reason:
                description: "What the deletion waits for, for display: the reason of the first of its conditions that is not true."
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Machine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
