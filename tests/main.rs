//! Scenarios on a real control plane, a file a topic. They are one program, so that they can share one lab.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::needless_pass_by_value,
    clippy::wildcard_imports
)]

mod blockers;
mod clocks;
mod cluster_api;
mod commands;
mod contested_marks;
mod control_plane;
mod cordon;
mod costs;
mod docs;
mod drain_consent;
mod eviction;
mod faults;
mod fit;
mod forget;
mod gates;
mod gitops;
mod health_checks;
mod history;
mod install;
mod kubeadm_order;
mod kubeconfigs;
mod kubectl_parity;
mod layout;
mod load_balancers;
mod local_volumes;
mod machine_deletion;
mod machine_ending;
mod machine_link;
mod monitoring;
mod needs_drain;
mod openshift_machines;
mod packaging;
mod plan_truth;
mod policies;
mod preservation;
mod protocols;
mod public_reports;
mod releases;
mod remedies;
mod removing;
mod requests;
mod returning_pods;
mod rollout_commands;
mod rollout_faults;
mod rollout_harm;
mod rollout_mistakes;
mod rollout_proof;
mod rollout_stalls;
mod rollouts;
mod rotation;
mod schemas;
mod serving_machines;
mod stagger;
mod stale_views;
mod startup;
mod stuck_pods;
mod support;
mod surge;
mod timeouts;
mod uninstall;
mod unready_nodes;
mod waves;
mod workload_clusters;
