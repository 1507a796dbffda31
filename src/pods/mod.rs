//! What becomes of each pod, and why one is blocked. No I/O and no clock: the engine, Machines and `decant plan`
//! all judge pods here.

mod answer;
pub mod blocker;
mod fate;
pub mod remedy;
mod subject;
pub mod surge;

pub use answer::Answer;
#[cfg(test)]
pub use fate::Fate;
pub use fate::{Action, OWN_POD_ORDER, Source, Stay, unknown_label};
pub use subject::{Cutoff, Patience, Subject};
