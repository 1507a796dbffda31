apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: drainpolicies.decant.dev
spec:
  group: decant.dev
  names:
    categories:
    - decant
    kind: DrainPolicy
    plural: drainpolicies
    singular: drainpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.unavailable
      name: Unavailable
      type: integer
    - jsonPath: .status.queued
      name: Queued
      type: integer
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A DrainPolicy sets the pace of drains. A node's drain starts when every policy
          that selects the node agrees.
        properties:
          spec:
            description: >-
              Which nodes it governs, and how. Every field but protectLocalVolumes is off
              unless set.
            properties:
              evictionDelay:
                description: >-
                  The time between taking the node out of load balancers and the first eviction,
                  for connections to drain.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                    duration('1ms') && duration(self) <= duration('87600h')
              gates:
                description: |-
                  Drains start only while all of these are open. A node that has not been Ready for 5 minutes skips them, unless most
                  of the policy's nodes are not Ready.
                items:
                  description: >-
                    Something that has to hold for a drain to start. Set one of object, prometheus
                    and pods. Any error closes it.
                  properties:
                    name:
                      description: What messages, the status and the metrics call it.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    object:
                      description: Open when an expression is true of some objects.
                      nullable: true
                      properties:
                        apiVersion:
                          description: Their API group and version, such as ceph.rook.io/v1.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z][a-z0-9]*$
                          type: string
                        expression:
                          description: >-
                            CEL of at most 2048 characters, over `object` and the `node` that is to be
                            drained.
                          minLength: 1
                          type: string
                        kind:
                          description: Their kind.
                          maxLength: 63
                          minLength: 1
                          pattern: ^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$
                          type: string
                        name:
                          description: The name of the one object.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.:@]*[A-Za-z0-9])?$
                          type: string
                        namespace:
                          description: Their namespace. With a selector it may be left out, for every namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        selector:
                          description: >-
                            The objects, by their labels. All must pass, and if there is none the gate is
                            closed.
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
                      - apiVersion
                      - expression
                      - kind
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of name and selector
                        rule: has(self.name) != has(self.selector)
                      - fieldPath: .kind
                        message: a gate may not read Secrets
                        rule: self.apiVersion != 'v1' || self.kind != 'Secret'
                    pods:
                      description: Open when none of some pods is on the node, unless it has finished.
                      nullable: true
                      properties:
                        selector:
                          description: The pods, by their labels, in any namespace.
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
                      - selector
                      type: object
                    prometheus:
                      description: >-
                        Open when a query's result is empty. It goes to the controller's
                        --prometheus-url.
                      nullable: true
                      properties:
                        query:
                          description: PromQL that gives an instant vector.
                          maxLength: 4096
                          minLength: 1
                          type: string
                      required:
                      - query
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of object, prometheus and pods
                    rule: "[has(self.object), has(self.prometheus), has(self.pods)].exists_one(isSet, isSet)"
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              maxUnavailable:
                description: "How many of them may be held, cordoned or not Ready at once: a number, or a percentage that is rounded up."
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a number of nodes such as 2, or a percentage from 0% to 100%
                  rule: "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')"
              minAvailable:
                description: "How many of them must remain Ready and uncordoned: a number, or a percentage that is rounded up."
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a number of nodes such as 2, or a percentage from 0% to 100%
                  rule: "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')"
              nodeSelector:
                description: The nodes that it governs. If absent, every node.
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
              paused:
                default: false
                description: While true, no drain starts. Those under way go on.
                type: boolean
              protectLocalVolumes:
                description: |-
                  By default, a removal waits while the node has bound volumes that would be lost with it, until
                  decant.dev/allow-data-loss is set. False opts the selected nodes out of that. True wins over another policy's
                  false, and also protects the dead hosts of Cluster API and OpenShift.
                nullable: true
                type: boolean
              requireFit:
                description: >-
                  A node waits while it is proven that its pods, with those of the held nodes,
                  would not fit elsewhere.
                type: boolean
              rules:
                description: >-
                  What becomes of pods. The first rule that matches wins, with policies taken in
                  order of name.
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
              topologyKey:
                description: >-
                  A node label. Nodes are held under one of its values at a time, and one value's
                  queued nodes go before the next's.
                maxLength: 317
                nullable: true
                pattern: >-
                  ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                type: string
              windows:
                description: >-
                  If any are listed, drains start only inside one. Those under way go on past its
                  end.
                items:
                  description: A time of the week in which drains may start.
                  properties:
                    days:
                      description: The days on which it opens. If absent, every day.
                      items:
                        description: A day of the week.
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      maxItems: 7
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    duration:
                      description: How long it stays open, in elapsed time.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration from 1ms to 87600h, written like 90s or 1h30m
                        rule: >-
                          self.matches('^([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+$') && duration(self) >=
                          duration('1ms') && duration(self) <= duration('87600h')
                    start:
                      description: The local time at which it opens, as HH:MM.
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      default: UTC
                      description: An IANA time zone, such as Europe/Berlin.
                      maxLength: 64
                      minLength: 1
                      type: string
                  required:
                  - duration
                  - start
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .duration
                    message: must be at most 168h
                    rule: duration(self.duration) <= duration('168h')
                maxItems: 32
                minItems: 1
                type: array
            type: object
          status:
            description: How the policy's nodes stand.
            nullable: true
            properties:
              conditions:
                description: Valid. While that is false, no drain that the policy might govern starts.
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
              domain:
                description: >-
                  The value of topologyKey whose queued nodes go first. Empty for the nodes that
                  lack the label.
                nullable: true
                type: string
              gates:
                description: How each gate stands.
                items:
                  description: How a gate stood when it was last read.
                  properties:
                    message:
                      description: What it saw, unless it is open.
                      nullable: true
                      type: string
                    name:
                      description: The gate's name.
                      type: string
                    state:
                      description: >-
                        Open, Closed, or Unknown for one that is not read yet, or depends on the node
                        and has none waiting for it.
                      enum:
                      - Open
                      - Closed
                      - Unknown
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              nodes:
                default: 0
                description: How many nodes it selects.
                format: uint
                minimum: 0.0
                type: integer
              queued:
                default: 0
                description: How many of them wait for their turn.
                format: uint
                minimum: 0.0
                type: integer
              unavailable:
                default: 0
                description: How many of them are held, cordoned or not Ready.
                format: uint
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: DrainPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
