//! Drains that other systems ask for: Cluster API's and OpenShift's Machines, and Node annotations.

mod annotation_protocols;
mod cluster_api;
mod health_checks;
mod kubeadm_order;
mod openshift_machines;
mod serving_machines;
mod workload_clusters;
