apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: drainrecords.decant.dev
spec:
  group: decant.dev
  names:
    kind: DrainRecord
    plural: drainrecords
    singular: drainrecord
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.user
      name: User
      type: string
    - jsonPath: .spec.result
      name: Result
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.reason
      name: For
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A DrainRecord is what a released NodeDrain leaves behind. decant writes it
          once, and deletes it when it is old.
        properties:
          spec:
            description: What a NodeDrain did.
            properties:
              admittedAt:
                description: When its turn came, and the node was cordoned.
                format: date-time
                nullable: true
                type: string
              blockers:
                description: "The blockers that lasted 10 s or more: the 20 longest."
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
              completedAt:
                description: When the drain finished. Absent if it was cancelled first.
                format: date-time
                nullable: true
                type: string
              forcedAt:
                description: When decant began to delete pods after a timeout.
                format: date-time
                nullable: true
                type: string
              message:
                description: That condition's message.
                type: string
              nodeDrain:
                description: The NodeDrain's name.
                type: string
              nodeName:
                description: The Node's name.
                type: string
              nodeUID:
                description: The Node's UID, if there was such a Node.
                nullable: true
                type: string
              pods:
                description: The pods that went, at most 250.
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
              purpose:
                description: Maintenance, or Removal if the node was not to come back.
                enum:
                - Maintenance
                - Removal
                type: string
              reason:
                description: Why they asked.
                nullable: true
                type: string
              releasedAt:
                description: When the NodeDrain was deleted.
                format: date-time
                nullable: true
                type: string
              requestedAt:
                description: When the NodeDrain was made.
                format: date-time
                type: string
              requester:
                description: >-
                  The kind of requester that made it, such as cli, machine or rollout. Absent for
                  one that was applied.
                nullable: true
                type: string
              result:
                description: The last reason of its Drained condition.
                type: string
              startedAt:
                description: When evicting began.
                format: date-time
                nullable: true
                type: string
              user:
                description: >-
                  Who asked, as they declared it, or else the field manager. The audit log is the
                  authority.
                nullable: true
                type: string
            required:
            - message
            - nodeDrain
            - nodeName
            - purpose
            - requestedAt
            - result
            type: object
        required:
        - spec
        title: DrainRecord
        type: object
    served: true
    storage: true
