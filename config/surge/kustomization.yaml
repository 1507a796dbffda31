# Gives decant the rights that Surge needs. Lay it over an install: kubectl apply -k config/surge/
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
