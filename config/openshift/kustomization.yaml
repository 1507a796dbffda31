# A whole install for OpenShift, in place of config/: see docs/guides/openshift.md.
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
        value: {name: DECANT_SERVE_MACHINES, value: openshift}
  # decant's Machine kind is left out, because it would take over the name "machines" in kubectl get machines and in
  # kubectl delete machines --all.
  - patch: |
      $patch: delete
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata:
        name: machines.decant.dev
