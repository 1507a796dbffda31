//! The command line. Each command has a module of its name, and the other modules are what they share.

mod adopt;
mod attendance;
mod completions;
mod crds;
mod drain;
mod failure;
mod flags;
mod forget;
mod habits;
mod needs_drain;
mod output;
mod plan;
mod release;
mod remedy;
mod run;
mod status;
mod surge_rights;
mod targets;
mod via;

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, error::ContextValue};

use self::failure::{Failure, Outcome};
use crate::{
    api::names,
    cluster::{self, Caches, Cluster},
    text,
};

/// Takes Kubernetes nodes out of service.
///
/// Exit status: 0 for success, 1 for a job not done, 2 for bad input.
#[derive(Parser)]
#[command(name = "decant", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Take nodes out of service, and wait until they are drained
    Drain(Box<drain::Drain>),
    /// Return nodes that `drain` took out of service
    Release(release::Release),
    /// Show each deletion and drain, and what it waits for
    Status(status::Status),
    /// Show what a drain would do, and change nothing
    Plan(plan::Plan),
    /// Make a Machine for each node
    Adopt(adopt::Adopt),
    /// Undo a deletion: drop Machines, and return their nodes to service
    Forget(forget::Forget),
    /// Run the controller
    Run(run::Run),
    /// Say whether a host configuration change needs a drain
    NeedsDrain(needs_drain::NeedsDrain),
    /// Print the CustomResourceDefinitions
    Crds(crds::Crds),
    /// Print a shell's completion script
    Completions(completions::Completions),
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The controller's namespace, which holds its Leases
    #[arg(long, short, global = true, env = "DECANT_NAMESPACE", default_value = names::DEFAULT_NAMESPACE, value_parser = flags::dns_label, value_name = "NAME")]
    namespace: String,
}

impl Connection {
    fn open(&self) -> Outcome<Cluster> {
        Ok(cluster::connect(self.kubeconfig.as_deref(), self.context.as_deref())?)
    }

    /// Empty caches, for a command to fill with what it needs.
    fn caches(&self) -> Outcome<Caches> {
        Ok(Caches::new(&self.open()?.retrying_when_throttled(), &self.namespace))
    }
}

/// The command line, under the name by which it was called.
fn command_line() -> clap::Command {
    let program = std::env::args_os().next().map(PathBuf::from);
    let is_plugin = program.is_some_and(|program| program.file_name().is_some_and(|name| name == "kubectl-decant"));
    Cli::command().bin_name(if is_plugin { "kubectl decant" } else { "decant" })
}

/// clap quotes what it refuses, and a terminal would obey any escape sequence in that.
fn without_control_characters(mut error: clap::Error) -> clap::Error {
    let quoted: Vec<_> = error.context().map(|(kind, value)| (kind, value.clone())).collect();
    for (kind, value) in quoted {
        match value {
            ContextValue::String(text) => drop(error.insert(kind, ContextValue::String(text::one_line(&text)))),
            // Tips repeat the argument.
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
    let Cli { command, connection } = match command_line()
        .try_get_matches()
        .and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(cli) => cli,
        Err(error) => {
            return habits::advice(&error)
                .map_or_else(|| without_control_characters(error).exit(), |advice| Failure::BadInput(advice).report());
        }
    };
    remedy::remember(&connection);
    // One thread is plenty for work that is all waiting, and it keeps memory low.
    let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(dispatch(command, &connection));
            // A name lookup that hangs must not keep the process from ending.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Failure::NotDone(format!("cannot start: {error}"))),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

async fn dispatch(command: Command, connection: &Connection) -> Outcome {
    match command {
        Command::Run(command) => command.run(connection).await,
        Command::NeedsDrain(command) => command.run(),
        Command::Crds(command) => command.run(),
        Command::Completions(command) => command.run(),
        Command::Drain(command) => command.run(connection).await,
        Command::Release(command) => command.run(connection).await,
        Command::Status(command) => command.run(connection).await,
        Command::Plan(command) => command.run(connection).await,
        Command::Adopt(command) => command.run(connection).await,
        Command::Forget(command) => command.run(connection).await,
    }
}
