# A whole install for a management cluster of Cluster API, in place of config/: see docs/guides/cluster-api.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - ../controller
  - ../rbac
  - rbac.yaml
images:
  - name: decant
    newName: localhost/decant
    newTag: dev
patches:
  - target: {kind: Deployment, name: decant}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: DECANT_SERVE_MACHINES, value: cluster-api}
