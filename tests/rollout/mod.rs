//! NodeRollouts, and the commands that start and follow them.

mod commands;
mod faults;
mod harm;
mod lifecycle;
mod mistakes;
mod proof;
mod public_reports;
mod stalls;
