//! Chaos at length, with one replica that lives through all of it and must not grow.

use std::{fmt, path::Path, thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::{Affliction, Plan, Run, draw_faults, faults::Ending, start_lab};
use crate::usage;

const WARM_UP: usize = 1000;
const MOST_GROWTH: f64 = 1.1;
/// By then every watch has been renewed, so no connection that a fault has replaced is still in use.
const SETTLING: Duration = Duration::from_secs(60);

struct Usage {
    deletions: usize,
    mib: f64,
    files: usize,
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} MiB and {} open files after {} deletions", self.mib, self.files, self.deletions)
    }
}

/// Returns how many Nodes were removed, and how many faults came.
pub fn run(decant: &Path, plan: &Plan) -> Result<(usize, usize)> {
    let lab = start_lab()?;
    let mut run = Run::start(&lab, decant, plan, Ending::OnlyTheSecond)?;
    run.play_until(WARM_UP.min(plan.deletions))?;
    let early = run.measure()?;
    run.play_until(plan.deletions)?;
    let late = run.measure()?;
    let missing = run.missing_faults();
    ensure!(missing.is_empty(), "too short a run to meet {missing:?}");
    let has_grown = late.mib > early.mib * MOST_GROWTH || late.files as f64 > early.files as f64 * MOST_GROWTH;
    ensure!(!has_grown, "the replica grew from {early} to {late}");
    Ok((run.removed, run.faults.len()))
}

impl Run<'_> {
    fn play_until(&mut self, deletions: usize) -> Result<()> {
        while self.removed < deletions {
            // Seeds are passed over until each kind of fault has come. The first round's faults are all new.
            let missing = self.missing_faults();
            let brings_one = |seed| draw_faults(&mut Rng::with_seed(seed)).iter().any(|fault| missing.contains(fault));
            while !missing.is_empty() && !brings_one(self.next_seed) {
                self.next_seed = self.next_seed.wrapping_add(1);
            }
            let replica = self.replicas.let_the_first_lead()?.id();
            self.play_a_round()?;
            println!("  {:.1} MiB and {} open files", usage::resident_mib(replica)?, usage::open_files(replica)?);
        }
        Ok(())
    }

    fn missing_faults(&self) -> Vec<Affliction> {
        Affliction::all().into_iter().filter(|fault| !self.faults.contains(fault)).collect()
    }

    /// As an idle leader.
    fn measure(&mut self) -> Result<Usage> {
        let replica = self.replicas.let_the_first_lead()?.id();
        sleep(SETTLING);
        let usage =
            Usage { deletions: self.removed, mib: usage::resident_mib(replica)?, files: usage::open_files(replica)? };
        println!("soak: {usage}");
        Ok(usage)
    }
}
