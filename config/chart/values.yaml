# The controller's image. In a released chart, this is the image of that release.
image: localhost/decant:dev
imagePullSecrets: []
replicas: 2
# More flags for `decant run`, such as --prometheus-url=http://prometheus.monitoring:9090.
args: []
# These values are merged into the Deployment's defaults. A variable in env replaces a default of the same name.
env: []
resources: {}
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
priorityClassName: system-cluster-critical
# These two mount files for the controller, such as the token for --prometheus-token-file.
extraVolumes: []
extraVolumeMounts: []
# To have notifications sent, name an existing Secret, and its key that has the URL of an incoming webhook.
notifications:
  secretName: ""
  secretKey: url
serviceAccount:
  annotations: {}

# Installs decant's own Machine kind. The kind is left out when openshift is true, because OpenShift's Machine kind has
# the same name.
machineCRD: true
# Lets drains use Surge.
surge: false
# Keeps applications up through the drains of other tools, by a webhook for evictions. This implies surge.
assist: false
# Lets rollouts run steps as Jobs in the namespace decant-jobs. Whoever can write a NodeRollout is then root on every
# node.
rollouts: false
# Alerts and a dashboard. It needs the Prometheus Operator.
monitoring: false
# Drains the nodes of deleted Cluster API or OpenShift Machines that the label decant.dev/serve selects.
clusterAPI: false
openshift: false
