//! Puts decant's marks on a Node and takes them off again. A mark is anything that decant adds to a Node for a drain:
//! the cordon, a taint, a label, an annotation or conditions. decant lists its marks in the Node's annotation
//! `decant.dev/added`, and removes only those.
//!
//! [`wanted`] works out which marks the Node should have, [`marks`] turns the difference into one patch, and
//! [`mod@write`] sends the patch. [`backoff`] slows the retries when something keeps removing a mark, and
//! [`load_balancers`] adds the last mark before a drain is reported as finished.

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
