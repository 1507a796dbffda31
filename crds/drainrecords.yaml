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
    - jsonPath: .spec.outcome
      name: Outcome
      type: string
    - jsonPath: .spec.conclusions[-1:].result
      name: Conclusion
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
          A DrainRecord is the history of one drain. decant writes the record when the
          NodeDrain is deleted, and deletes the record when it is old.
        properties:
          spec:
            description: "The history of one NodeDrain: who asked for it, when each step happened, and how it ended."
            properties:
              admittedAt:
                description: When the drain was allowed to start, and the node was cordoned.
                format: date-time
                nullable: true
                type: string
              blockers:
                description: >-
                  The pods that blocked the drain for 10 s or more. Only the 20 longest waits are
                  listed.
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
              bookedFor:
                description: The time that the drain was booked for, from the NodeDrain's spec.startAt.
                format: date-time
                nullable: true
                type: string
              completedAt:
                description: When the drain finished. Absent if the drain was cancelled before it finished.
                format: date-time
                nullable: true
                type: string
              conclusions:
                description: |-
                  What the Machine, NodeRollout or RepairPolicy concluded about the node, oldest first. A conclusion that comes
                  after the NodeDrain's release is added to the record then.
                items:
                  description: What a Machine, a NodeRollout or a RepairPolicy concluded about a node.
                  properties:
                    at:
                      description: When that was concluded.
                      format: date-time
                      type: string
                    message:
                      description: The explanation for people, such as the cause of a failure.
                      type: string
                    result:
                      description: |-
                        A Machine's deletion is Undone, or is Removed if no drain's outcome says so. A rollout's node is Done, Failed, or
                        Skipped by a person. A node under repair is Repaired, Failed, or Released by a person.
                      enum:
                      - Removed
                      - Undone
                      - Done
                      - Failed
                      - Skipped
                      - Repaired
                      - Released
                      type: string
                  required:
                  - at
                  - message
                  - result
                  type: object
                type: array
              forcedAt:
                description: When decant began to delete pods after a timeout.
                format: date-time
                nullable: true
                type: string
              madeFor:
                description: The Machine, NodeRollout or RepairPolicy that the drain was made for.
                nullable: true
                properties:
                  kind:
                    description: The kind of the object.
                    enum:
                    - Machine
                    - NodeRollout
                    - RepairPolicy
                    type: string
                  name:
                    description: >-
                      The name of the object, or NAMESPACE/NAME for a Machine of Cluster API or
                      OpenShift.
                    type: string
                  revision:
                    description: The revision of a NodeRollout.
                    nullable: true
                    type: string
                required:
                - kind
                - name
                type: object
              message:
                description: The last message of the NodeDrain's Drained condition.
                type: string
              nodeDrain:
                description: |-
                  The name of the NodeDrain. Empty for a drain that another tool made, and for a request that ended without a
                  NodeDrain, such as the deletion of a Machine that is excluded from draining.
                type: string
              nodeName:
                description: The name of the Node.
                type: string
              nodeUID:
                description: The UID of the Node. Absent if the Node did not exist.
                nullable: true
                type: string
              outages:
                description: The workloads that the drain left with no ready pod. At most 250 are listed.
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
              outcome:
                description: |-
                  What had become of the node when the NodeDrain was released. Removed means that the Node was gone after a drain
                  whose purpose was Removal, and NodeGone that it was gone after any other drain. Returned means that the node went
                  back into service after the drain, and Cancelled that the drain had not finished. LeftCordoned means that the
                  node kept a cordon, and StillOutOfService that another NodeDrain kept the node out of service. Absent for another
                  tool's drain, and in the records of earlier versions of decant.
                enum:
                - Removed
                - NodeGone
                - Returned
                - Cancelled
                - LeftCordoned
                - StillOutOfService
                - null
                nullable: true
                type: string
              pods:
                description: The pods that had to leave the node. At most 250 are listed.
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
              purpose:
                description: >-
                  Maintenance if the node was expected to return to service, or Removal if it was
                  not.
                enum:
                - Maintenance
                - Removal
                type: string
              reason:
                description: The reason that was given for the drain, from the NodeDrain's spec.reason.
                nullable: true
                type: string
              releasedAt:
                description: When the NodeDrain was deleted.
                format: date-time
                nullable: true
                type: string
              requestID:
                description: |-
                  The ID that tells this request from the requester's other requests, as in the NodeDrain's label
                  decant.dev/request-id. The record has that label too.
                nullable: true
                type: string
              requestedAt:
                description: When the NodeDrain was created.
                format: date-time
                type: string
              requester:
                description: |-
                  The part of decant that created the NodeDrain, such as cli, machine or rollout. Absent if a user applied the
                  NodeDrain directly. The value assist means that another tool made the drain.
                nullable: true
                type: string
              result:
                description: |-
                  The last reason of the NodeDrain's Drained condition. For another tool's drain, this is Drained, NodeGone or
                  CalledOff. For a request that ended without a NodeDrain, this is NotDrained.
                type: string
              startedAt:
                description: When decant began to evict pods.
                format: date-time
                nullable: true
                type: string
              user:
                description: |-
                  The user who asked for the drain, as they declared it, or else the field manager that created the NodeDrain. The
                  value is not verified, so rely on the audit log for proof.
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
