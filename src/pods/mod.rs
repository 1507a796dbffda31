//! What becomes of each pod, and why one is blocked. No I/O and no clock: the engine, Machines and `decant plan`
//! all judge pods here.

mod answer;
pub mod blocker;
mod fate;
mod subject;

pub use answer::Answer;
pub use fate::Action;
#[cfg(test)]
pub use fate::{Fate, Stay};
pub use subject::{Patience, Subject};
