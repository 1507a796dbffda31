//! Rounds of Machine deletions and a rollout under random faults. The seed fixes what is asked for and which faults come, though
//! not how they interleave with decant's work.

mod faults;
mod rollout;
mod round;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

pub use self::faults::Affliction;
use self::{faults::Replicas, round::Round};
use crate::{Lab, Options, objects};

pub struct Plan {
    pub seed: u64,
    /// It stops after the round in which this many Nodes have been removed.
    pub deletions: usize,
    pub hosts_per_round: usize,
    pub time_limit: Duration,
    /// The faults that come first, in this order. The rest are drawn.
    pub first_faults: Vec<Affliction>,
}

/// Returns how many Nodes were removed, and how many faults came.
pub fn run(decant: &Path, plan: &Plan) -> Result<(usize, usize)> {
    println!("chaos: seed {}", plan.seed);
    let lab = Lab::start(Options { install: true, ..Options::default() })?;
    lab.kubectl(&["apply", "-k", "config/surge/"])?;
    lab.kubectl(&["apply", "-k", "config/rollouts/"])?;
    // Without it the last control-plane Machine of a round could not go.
    lab.api.create(&objects::control_plane_node(faults::ANCHOR))?;
    let (mut rng, mut replicas) = (Rng::with_seed(plan.seed), Replicas::start(&lab, decant)?);
    let (started, mut removed, mut faults) = (Instant::now(), 0, 0);
    let mut first_faults = plan.first_faults.iter().copied();
    for number in 1.. {
        ensure!(started.elapsed() < plan.time_limit, "out of time after {removed} deletions");
        let round = Round::prepare(&lab, format!("round{number:03}"), plan.hosts_per_round, &mut rng)?;
        let met = std::array::from_fn(|_| first_faults.next().unwrap_or_else(|| Affliction::draw(&mut rng)));
        round
            .play(met, &mut replicas, &mut rng)
            .with_context(|| format!("seed {}, {} with {met:?}\n{}", plan.seed, round.name, replicas.last_words()))?;
        (removed, faults) = (removed + round.deletions(), faults + met.len());
        println!("{}: {removed} deletions in {:.0?}; {met:?}", round.name, started.elapsed());
        if removed >= plan.deletions {
            break;
        }
    }
    Ok((removed, faults))
}
