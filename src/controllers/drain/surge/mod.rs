//! The reads, watches and patches of Surge. Its rules are in [`decant_rules::pods::surge`].

mod eligibility;
mod records;
mod surger;

pub use self::{
    eligibility::{Eligibility, read_eligibility, read_surge_advice},
    records::SurgeRecords,
    surger::Surger,
};
