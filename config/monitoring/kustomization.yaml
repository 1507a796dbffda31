# For the Prometheus Operator, and Grafana's dashboard sidecar: kubectl apply -k config/monitoring/
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: decant-system
resources:
  - pod-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: decant-dashboard
    files:
      - decant.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
