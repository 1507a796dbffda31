//! Running controllers: the work queue that schedules reconciles, and the loop within each reconcile.

pub(crate) mod batcher;
pub(crate) mod control_loop;
pub(crate) mod queue;
