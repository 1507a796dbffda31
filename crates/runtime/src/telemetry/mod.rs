//! The process's logs, its Prometheus metrics, and the HTTP server for metrics and health probes. Nothing in this
//! module knows about Kubernetes.

pub mod logs;
pub mod metrics;
pub mod server;
