//! Tasks for contributors: the demo, the benchmark, chaos runs, trials and generators. The Makefile runs them.

mod bench;
mod demo;
mod e2e;
mod playground;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use xtask::{
    chaos,
    fit_trial::{self, Trial},
};

#[derive(Parser)]
struct Cli {
    /// The decant binary
    #[arg(long)]
    decant: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Keep a lab running to try things on
    Up,
    /// Write the reference pages
    Reference,
    /// Record what this build stores and the names that it has, for later builds to be tested against
    Record {
        /// The folder under tests/releases
        release: String,
    },
    /// Show decant at work
    Demo,
    /// Measure decant against the floor and kubectl drain
    Bench(bench::Bench),
    /// Delete Machines under random faults, and check the promises
    Chaos {
        /// Of the first round. By default, a random one
        #[arg(long)]
        seed: Option<u64>,
        #[arg(long, default_value_t = 500)]
        deletions: usize,
        /// No round starts after this many minutes
        #[arg(long, default_value_t = 30)]
        minutes: u64,
    },
    /// The same at length, and check that decant does not grow
    Soak {
        /// Of the first round. By default, a random one
        #[arg(long)]
        seed: Option<u64>,
        #[arg(long, default_value_t = 10_000)]
        deletions: usize,
        /// No round starts after this many minutes
        #[arg(long, default_value_t = 120)]
        minutes: u64,
    },
    /// Try the fit verdict against the real scheduler
    Fit {
        /// The first cluster's seed
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[arg(long, default_value_t = 200)]
        clusters: u64,
    },
    /// Run the image under a real kubelet. Needs root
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
        Command::Bench(bench) => bench.run(&decant),
        Command::Chaos { seed, deletions, minutes } => {
            chaos::run(&decant, &plan(seed, deletions, 80, minutes)).map(report)
        }
        Command::Soak { seed, deletions, minutes } => {
            chaos::soak::run(&decant, &plan(seed, deletions, 660, minutes)).map(report)
        }
        Command::Fit { seed, clusters } => judge_fit(&fit_trial::run(&decant, seed..seed + clusters)?),
        Command::E2e(args) => e2e::run(&args),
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
