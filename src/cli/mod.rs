//! The command line. Each command has a file; `failure` and `output` are what they share.

mod crds;
mod failure;
mod gauges;
mod output;
mod run;

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand};

use self::failure::{Failure, Outcome};
use crate::{
    api::names,
    cluster::{self, Cluster},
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
    /// Run the controller
    Run(run::Run),
    /// Print the CustomResourceDefinitions
    Crds(crds::Crds),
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
    #[arg(long, short, global = true, env = "DECANT_NAMESPACE", default_value = names::DEFAULT_NAMESPACE, value_parser = dns_label, value_name = "NAME")]
    namespace: String,
}

impl Connection {
    async fn open(&self) -> Outcome<Cluster> {
        cluster::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await.map_err(Failure::from)
    }
}

fn dns_label(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && text.trim_matches('-') == text;
    is_valid.then(|| text.to_ascii_lowercase()).ok_or("use at most 63 letters, digits and inner hyphens")
}

/// Runs the `decant` command on this process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, connection } = Cli::parse();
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
        Command::Crds(command) => command.run(),
    }
}
