# Lets rollouts run their steps, which is root on every node. Lay it over an install: kubectl apply -k config/rollouts/
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - jobs.yaml
