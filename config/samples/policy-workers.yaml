# At most a tenth of the worker pool is out of service at once, and load balancers get 30 s to notice.
apiVersion: decant.dev/v1
kind: DrainPolicy
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels: {pool: workers}
  maxUnavailable: 10%
  evictionDelay: 30s
