//! Leader election by a Lease, and the check that keeps a replica from writing once it may have lost that Lease.

pub(crate) mod election;
pub(crate) mod leader_check;
pub(crate) mod lease;
