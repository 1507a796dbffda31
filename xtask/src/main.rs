//! The `xtask` command runs the tasks for contributors: the demo, the benchmark, the chaos runs, the trials against a
//! real scheduler and a real kubelet, and the generators. The Makefile has a target for each task.
//!
//! Most tasks start a lab, which is a real Kubernetes control plane on loopback with simulated kubelets. The crate
//! `decant_lab` provides the lab.

mod bench;
mod demo;
mod e2e;
mod picture;
mod playground;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use xtask::{
    chaos,
    fit_trial::{self, Trial},
};

#[derive(Parser)]
struct Cli {
    /// The path of the decant binary that the task runs
    #[arg(long)]
    decant: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a local control plane to experiment with, and keep it running until you interrupt this command
    Up,
    /// Generate the API reference and the command reference in docs/reference
    Reference,
    /// Record the objects that this build stores and the names that it exposes, so that later builds can be tested for
    /// compatibility with this build
    Record {
        /// The name of the folder under tests/releases that receives the recording
        release: String,
    },
    /// Run a narrated tour of decant, and check the outcome of each step
    Demo,
    /// Take the README's picture of decant status --watch during a real rollout
    Picture,
    /// Measure decant against kubectl drain and against a minimal eviction loop (the floor), and then at scale
    Bench(bench::Bench),
    /// Delete Machines while random faults are injected, and check that decant keeps its safety guarantees
    Chaos {
        /// The seed of the first round. By default, the seed is random
        #[arg(long)]
        seed: Option<u64>,
        #[arg(long, default_value_t = 500)]
        deletions: usize,
        /// No round starts after this many minutes
        #[arg(long, default_value_t = 30)]
        minutes: u64,
    },
    /// Run the chaos test for much longer, and check that decant's memory and open files do not grow
    Soak {
        /// The seed of the first round. By default, the seed is random
        #[arg(long)]
        seed: Option<u64>,
        #[arg(long, default_value_t = 10_000)]
        deletions: usize,
        /// No round starts after this many minutes
        #[arg(long, default_value_t = 150)]
        minutes: u64,
    },
    /// Compare decant's prediction of whether evicted pods fit on other nodes with what the real scheduler does
    Fit {
        /// The seed of the first random cluster. Each later cluster uses the next number
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[arg(long, default_value_t = 200)]
        clusters: u64,
    },
    /// Compare the verdicts of decant check with what real drains then do to the workloads
    Survival {
        /// The seed of the first random cluster. Each later cluster uses the next number
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[arg(long, default_value_t = 200)]
        clusters: u64,
    },
    /// Run decant's container image under real kubelets. This task needs root
    E2e(e2e::Args),
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    let decant = std::path::absolute(cli.decant)?;
    match cli.command {
        Command::Up => playground::run(&decant),
        Command::Reference => {
            let pages = xtask::reference::pages(&decant)?;
            Ok(pages
                .into_iter()
                .try_for_each(|(path, page)| std::fs::write(decant_lab::repository().join(path), page))?)
        }
        Command::Record { release } => decant_lab::release::record(&decant, &release),
        Command::Demo => demo::run(&decant),
        Command::Picture => picture::run(&decant),
        Command::Bench(bench) => bench.run(&decant),
        Command::Chaos { seed, deletions, minutes } => {
            chaos::run(&decant, &plan(seed, deletions, 80, minutes)).map(report)
        }
        Command::Soak { seed, deletions, minutes } => {
            chaos::soak::run(&decant, &plan(seed, deletions, 660, minutes)).map(report)
        }
        Command::Fit { seed, clusters } => judge_fit(&fit_trial::run(&decant, seed..seed + clusters)?),
        Command::Survival { seed, clusters } => xtask::check_trial::run(&decant, seed..seed + clusters),
        Command::E2e(args) => e2e::run(&decant, &args),
    }
}

fn plan(seed: Option<u64>, deletions: usize, hosts_per_round: usize, minutes: u64) -> chaos::Plan {
    let (seed, time_limit) =
        (seed.unwrap_or_else(|| fastrand::u32(..).into()), std::time::Duration::from_mins(minutes));
    chaos::Plan { seed, deletions, hosts_per_round, time_limit, first_faults: Vec::new() }
}

fn report((removed, faults): (usize, usize)) {
    println!("{removed} Machine deletions and {faults} faults broke no promise");
}

/// Prints the trials whose verdict was wrong, and a table of the verdicts against what the scheduler did. Returns an
/// error if `DoesNotFit` was ever wrong, if `Fits` was wrong in more than one of every 200 trials, or if more than 15%
/// of the verdicts were `Unknown`.
fn judge_fit(trials: &[Trial]) -> anyhow::Result<()> {
    trials.iter().filter(|trial| trial.is_wrong()).for_each(|trial| println!("{trial}"));
    let count = |verdict: &str, were_all_placed: bool| {
        trials
            .iter()
            .filter(|trial| trial.verdict() == verdict && trial.left_pending.is_empty() == were_all_placed)
            .count()
    };
    println!("\n| verdict | every pod was placed | some stayed Pending |\n|---|---|---|");
    for verdict in ["Fits", "DoesNotFit", "Unknown"] {
        println!("| `{verdict}` | {} | {} |", count(verdict, true), count(verdict, false));
    }
    anyhow::ensure!(count("DoesNotFit", true) == 0, "DoesNotFit was wrong");
    anyhow::ensure!(count("Fits", false) <= trials.len().div_ceil(200), "Fits was wrong more than once in 200");
    anyhow::ensure!(
        (count("Unknown", true) + count("Unknown", false)) * 100 <= trials.len() * 15,
        "over 15% were Unknown"
    );
    Ok(())
}
