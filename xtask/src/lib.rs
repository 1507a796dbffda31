//! The tasks of the `xtask` command that the scenarios also run, in a shorter form.

pub mod chaos;
pub mod fit_trial;
pub mod reference;
