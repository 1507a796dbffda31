apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crds
  - controller
  - rbac
# No image is published. Build and push one with `make push IMAGE=...`, and name it here.
images:
  - name: decant
    newName: localhost/decant
    newTag: dev
