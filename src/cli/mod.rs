//! The `decant` command line. This file parses the arguments, runs the chosen command and turns its result into an exit
//! status. Each command has a module of the same name, and the other modules are helpers for the commands.

mod adopt;
mod check;
mod closing_report;
mod completions;
mod connection;
mod consent;
mod crds;
mod drain;
mod drain_flags;
mod drain_outlook;
mod drain_review;
mod failure;
mod flags;
mod forget;
mod history;
mod known_fields;
mod kubeconfig;
mod kubectl_habits;
mod liveness;
mod machine_manifest;
mod manifests;
mod moment;
mod needs_drain;
mod notify_flags;
mod output;
mod plan;
mod prometheus_flags;
mod release;
mod remedy;
mod remove;
mod repair;
mod rollout;
mod run;
mod status;
mod surge_rights;
mod targets;
mod undo;
mod undo_copy;
mod undo_pause;
mod user;
mod via;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ContextValue};
use decant_core::text;

use self::{
    connection::ClusterFlags,
    failure::{Failure, Outcome},
};

/// Takes Kubernetes nodes out of service.
///
/// Exit status: 0 for success, 1 if the command could not do its job, 2 for bad input.
#[derive(Parser)]
#[command(name = "decant", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: ClusterFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Drain nodes and remove them permanently, after showing what that would do
    Remove(remove::Remove),
    /// Cancel the removal of a node, and restore its Machine as it was
    Undo(undo::Undo),
    /// Take nodes out of service, and wait until they are drained
    Drain(Box<drain::Drain>),
    /// Return nodes to service after `decant drain`
    Release(release::Release),
    /// Show each Machine deletion, rollout, repair and drain, and what each is waiting for
    Status(status::Status),
    /// Show what happened to each node, who asked for it, and which pods it moved
    History(history::HistoryCommand),
    /// Show what a drain would do, without changing anything
    Plan(plan::Plan),
    /// Say whether each workload would get through a drain of every node
    Check(check::Check),
    /// Patch, upgrade or reboot a fleet, node by node
    #[command(subcommand)]
    Rollout(rollout::RolloutCommand),
    /// Show and steer the repairs that RepairPolicies make
    #[command(subcommand)]
    Repair(repair::RepairCommand),
    /// Create a Machine for each node, so that deleting the Machine removes the node
    Adopt(adopt::Adopt),
    /// Delete Machines and their hooks, but keep their nodes and return them to service
    Forget(forget::Forget),
    /// Print the kubeconfig of a Cluster API workload cluster
    Kubeconfig(kubeconfig::Kubeconfig),
    /// Run the controller
    Run(Box<run::Run>),
    /// Say whether a host configuration change needs a drain
    NeedsDrain(needs_drain::NeedsDrain),
    /// Print the manifests that install decant, for kubectl apply
    Manifests(manifests::Manifests),
    /// Print the CustomResourceDefinitions
    Crds(crds::Crds),
    /// Print a shell's completion script
    Completions(completions::Completions),
}

/// Returns the definition of the command line. The usage text says `kubectl decant` if the binary was run as a kubectl
/// plugin.
fn command_line() -> clap::Command {
    let program = std::env::args_os().next().map(PathBuf::from);
    let is_plugin = program.is_some_and(|program| program.file_name().is_some_and(|name| name == "kubectl-decant"));
    Cli::command().bin_name(if is_plugin { "kubectl decant" } else { "decant" })
}

/// Removes control characters from a clap error. clap quotes the argument that it refuses, and a terminal would obey
/// any escape sequence in that argument.
fn without_control_characters(mut error: clap::Error) -> clap::Error {
    let quoted: Vec<_> = error.context().map(|(kind, value)| (kind, value.clone())).collect();
    for (kind, value) in quoted {
        match value {
            ContextValue::String(text) => drop(error.insert(kind, ContextValue::String(text::one_line(&text)))),
            // clap's tips repeat the argument, so they are dropped.
            ContextValue::StyledStrs(_)
                if std::env::args_os().any(|word| word.to_string_lossy().contains(char::is_control)) =>
            {
                drop(error.remove(kind));
            }
            _ => {}
        }
    }
    error
}

/// Runs the `decant` command on this process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, flags } = match command_line().try_get_matches().and_then(|matches| {
        Cli::from_arg_matches(&matches).map(|cli| Cli { flags: cli.flags.noting_sources(&matches), ..cli })
    }) {
        Ok(cli) => cli,
        Err(error) => {
            return kubectl_habits::advice(&error)
                .map_or_else(|| without_control_characters(error).exit(), |advice| report(Failure::BadInput(advice)));
        }
    };
    // The commands that the output offers for pasting repeat these flags, which are kept in statics for that purpose.
    remedy::remember(&flags);
    // One thread is enough because the work is nearly all waiting for I/O, and a single thread keeps memory use low.
    let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(dispatch(command, &flags));
            // A DNS lookup that hangs must not keep the process from exiting.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Failure::NotDone(format!("cannot start: {error}"))),
    };
    outcome.map_or_else(report, |()| ExitCode::SUCCESS)
}

/// Prints the failure to standard error, and returns the exit status for it.
fn report(failure: Failure) -> ExitCode {
    let code = if matches!(failure, Failure::BadInput(_)) { 2 } else { 1 };
    output::note(&format!("error: {}", failure.into_message()));
    ExitCode::from(code)
}

async fn dispatch(command: Command, flags: &ClusterFlags) -> Outcome {
    match command {
        Command::Run(command) => command.run(flags).await,
        Command::NeedsDrain(command) => command.run(),
        Command::Manifests(command) => command.run(flags.namespace()),
        Command::Remove(command) => command.run(&flags.connect().await?).await,
        Command::Undo(command) => command.run(&flags.connect().await?).await,
        Command::History(command) => command.run(flags).await,
        Command::Crds(command) => command.run(),
        Command::Completions(command) => command.run(Cli::command()),
        Command::Drain(command) => command.run(flags).await,
        Command::Rollout(command) => command.run(flags).await,
        Command::Repair(command) => command.run(&flags.connect().await?).await,
        Command::Release(command) => command.run(&flags.connect().await?).await,
        Command::Status(command) => command.run(&flags.connect().await?).await,
        Command::Plan(command) => command.run(&flags.connect().await?).await,
        Command::Check(command) => command.run(flags).await,
        Command::Adopt(command) => command.run(&flags.connect().await?).await,
        Command::Kubeconfig(command) => command.run(&flags.connect().await?).await,
        Command::Forget(command) => command.run(&flags.connect().await?).await,
    }
}
