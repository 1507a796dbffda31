apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: assisteddrains.decant.dev
spec:
  group: decant.dev
  names:
    categories:
    - decant
    kind: AssistedDrain
    plural: assisteddrains
    singular: assisteddrain
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.users[0]
      name: Evicting
      type: string
    - jsonPath: .spec.blockers[0].reason
      name: Waiting for
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          An AssistedDrain shows that another tool is evicting the pods of a node, and
          what those evictions wait for. decant creates it with the name of the node, and
          deletes it when the evictions end.
        properties:
          spec:
            description: What decant knows about another tool's drain of one node.
            properties:
              blockers:
                description: >-
                  The pods that cannot be evicted yet, as in a NodeDrain's status.blockers. At
                  most 20 are listed.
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
                type: array
              nodeUID:
                description: The UID of the Node.
                type: string
              recordedBlockers:
                description: >-
                  The pods that have blocked the drain so far, as in a DrainRecord's
                  spec.blockers.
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
                description: >-
                  The workloads that the drain has left with no ready pod, as in a DrainRecord's
                  spec.outages.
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
                description: The pods that have left the node so far, as in a DrainRecord's spec.pods.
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
              requests:
                description: The pods whose eviction has been requested, and that are still running.
                items:
                  description: A pod whose eviction another tool has requested.
                  properties:
                    pod:
                      description: The pod that is to be evicted.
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
                    since:
                      description: When the eviction was first requested. The longest delay counts from this time.
                      format: date-time
                      type: string
                  required:
                  - pod
                  - since
                  type: object
                type: array
              startedAt:
                description: When the first eviction was requested.
                format: date-time
                type: string
              users:
                description: >-
                  The users who have asked for evictions, as the API server named them. At most 5
                  are listed.
                items:
                  type: string
                type: array
            required:
            - nodeUID
            - startedAt
            - users
            type: object
        required:
        - spec
        title: AssistedDrain
        type: object
    served: true
    storage: true
