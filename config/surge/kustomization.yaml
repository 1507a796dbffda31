# The rights that Surge needs, to lay over an install: kubectl apply -k config/surge/
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
