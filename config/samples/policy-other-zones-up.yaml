# A node's drain starts only while every node in the other zones is Ready, and the node's pods fit on other nodes.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: other-zones-up
spec:
  nodeSelector: &in-a-zone
    matchExpressions:
      - {key: topology.kubernetes.io/zone, operator: Exists}
  requireFit: true
  gates:
    - name: other-zones
      object:
        apiVersion: v1
        kind: Node
        selector: *in-a-zone
        expression: >-
          object.metadata.labels['topology.kubernetes.io/zone'] == node.metadata.labels['topology.kubernetes.io/zone']
          || object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
