//! decant under faults of the API server, the network, the clock and its own process.

mod clocks;
mod failover;
mod rotation;
mod stale_views;
