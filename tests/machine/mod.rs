//! Linking Machines to Nodes, and deleting Machines.

mod control_plane;
mod deletion;
mod ending;
mod link;
mod local_volumes;
mod preservation;
