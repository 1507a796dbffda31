//! This module implements `make soak`, a long chaos run that looks for leaks. One replica of decant is never restarted
//! during the run, and the run fails if that replica's memory or number of open files grows.

use std::{fmt, path::Path, thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use decant_lab::usage;
use fastrand::Rng;

use super::{Affliction, Plan, Run, draw_faults, faults::Ending, start_lab};

/// The baseline is measured after this many deletions.
const WARM_UP: usize = 1000;
/// The replica's memory may end this far above the baseline. Over 9,000 deletions, that is about 230 bytes for each.
const MOST_GROWTH_MIB: f64 = 2.;
/// The replica may end with this many more open files than at the baseline.
const MOST_GROWTH_IN_FILES: usize = 2;
/// Each measurement is taken after the replica has been idle for this long. decant remembers a workload's evictions for
/// ten minutes, and then needs a moment to return the memory. By then every watch has been renewed too, so no watch
/// still uses a connection that was replaced because of a fault.
const SETTLING: Duration = Duration::from_mins(11);
/// The last measurement follows at least this many rounds in a row that the replica has led, and the baseline follows
/// one. A replica drops its caches and work queues when it loses the Lease, so a leak in those shows only as a
/// difference between a short term as the leader and a longer one.
const LED_ROUNDS_AT_THE_END: usize = 3;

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

/// Runs the soak test. Returns how many Nodes were removed, and how many faults were injected.
pub fn run(decant: &Path, plan: &Plan) -> Result<(usize, usize)> {
    let lab = start_lab()?;
    let mut run = Run::start(&lab, decant, plan, Ending::OnlyTheSecond)?;
    let early = run.usage_after(WARM_UP.min(plan.deletions), 1)?;
    let late = run.usage_after(plan.deletions, LED_ROUNDS_AT_THE_END)?;
    let missing = run.missing_faults();
    ensure!(missing.is_empty(), "too short a run to meet {missing:?}");
    let has_grown = late.mib > early.mib + MOST_GROWTH_MIB || late.files > early.files + MOST_GROWTH_IN_FILES;
    ensure!(!has_grown, "the replica grew from {early} to {late}");
    Ok((run.removed, run.faults.len()))
}

impl Run<'_> {
    /// Runs rounds until at least `deletions` Nodes have been removed in total, and then measures the first replica
    /// while it is the leader and has no work. The replica has then led at least the last `led_rounds` rounds.
    fn usage_after(&mut self, deletions: usize, led_rounds: usize) -> Result<Usage> {
        while self.removed + led_rounds * self.plan.hosts_per_round < deletions {
            let missing = self.missing_faults();
            self.play_a_round_with(|faults| missing.is_empty() || faults.iter().any(|fault| missing.contains(fault)))?;
        }
        let mut led = 0;
        let replica = loop {
            self.play_a_round_with(|faults| faults.iter().all(|fault| !fault.moves_the_lease()))?;
            led += 1;
            if self.removed >= deletions && led >= led_rounds && self.replicas.first().leads() {
                sleep(SETTLING);
                if self.replicas.first().leads() {
                    break self.replicas.first().id();
                }
            }
            if !self.replicas.first().leads() {
                led = 0;
            }
        };
        let usage =
            Usage { deletions: self.removed, mib: usage::anonymous_mib(replica)?, files: usage::open_files(replica)? };
        println!("soak: {usage}");
        Ok(usage)
    }

    /// Skips seeds until it finds a seed whose faults satisfy `wanted`, and runs the round of that seed. The first
    /// replica is the leader when the round starts.
    fn play_a_round_with(&mut self, wanted: impl Fn(&[Affliction]) -> bool) -> Result<()> {
        while !wanted(&draw_faults(&mut Rng::with_seed(self.next_seed))) {
            self.next_seed = self.next_seed.wrapping_add(1);
        }
        self.replicas.let_the_first_lead()?;
        self.play_a_round()?;
        let replica = self.replicas.first().id();
        println!("  {:.1} MiB and {} open files", usage::anonymous_mib(replica)?, usage::open_files(replica)?);
        Ok(())
    }

    /// Returns the kinds of fault that the run has not injected yet.
    fn missing_faults(&self) -> Vec<Affliction> {
        Affliction::all().into_iter().filter(|fault| !self.faults.contains(fault)).collect()
    }
}
