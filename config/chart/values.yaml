# The controller's image. A release's chart names that release's.
image: localhost/decant:dev
imagePullSecrets: []
replicas: 2
# More flags for `decant run`, such as --prometheus-url=http://prometheus.monitoring:9090.
args: []
# These three are laid over the Deployment's own.
resources: {}
nodeSelector: {}
tolerations: []

# decant's own Machine kind. It is left out with openshift, whose Machines have the same name.
machineCRD: true
# Lets drains use Surge.
surge: false
# Lets rollouts run steps as Jobs in the namespace decant-jobs, which is root on every node.
rollouts: false
# Alerts and a dashboard. It needs the Prometheus Operator.
monitoring: false
# Drain the labelled Machines of these systems.
clusterAPI: false
openshift: false
