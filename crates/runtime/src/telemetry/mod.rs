//! Logs, metrics and the health endpoints. Nothing here knows about Kubernetes.

pub mod logs;
pub mod metrics;
pub mod server;
