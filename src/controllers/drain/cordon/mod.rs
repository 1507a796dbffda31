//! The marks that decant puts on a Node, the cordon among them, and takes off again.
//!
//! [`wanted`] works out which the Node should have, [`marks`] turns that into one patch, and [`write`] sends it.

mod backoff;
mod load_balancers;
mod marks;
mod wanted;
mod write;

pub use self::{
    backoff::MarkBackoff,
    load_balancers::{NodeRead, leave_load_balancers},
    marks::{WantedMarks, has_marks, how_to_lift, mark_change},
    wanted::on_release,
    write::{Marked, mark, mark_with_backoff},
};
