//! `decant rollout` and its subcommands start, follow and control a NodeRollout. A rollout takes a set of nodes a few
//! at a time: it drains each node, has some work done on the node (such as a patch or a reboot), and returns the node
//! to service.

mod command;
mod dry_run;
mod follow;
mod handle;
mod presence;
pub mod render;
pub mod selector;
mod start;
mod worker;

use decant_runtime::clock;

pub use self::handle::rollout_name;
use self::handle::{Handle, RolloutName};
use super::{
    connection::ClusterFlags,
    failure::Outcome,
    liveness::ControllerLiveness,
    output::{self, OutputFormat},
};

#[derive(clap::Subcommand)]
pub enum RolloutCommand {
    /// Create a rollout or attach to an existing one, and follow the rollout until it ends
    Start(Box<start::Start>),
    /// Show the progress of a rollout, and what the rollout is waiting for
    Status {
        #[command(flatten)]
        rollout: RolloutName,
        /// Print the NodeRollout in a machine-readable format
        #[arg(long, short, ignore_case = true, value_name = "FORMAT")]
        output: Option<OutputFormat>,
    },
    /// Stop starting new nodes. Nodes whose work has already begun still finish
    Pause(RolloutName),
    /// Continue a paused rollout
    Resume(RolloutName),
    /// Try failed nodes again, from the beginning
    Retry {
        #[command(flatten)]
        rollout: RolloutName,
        /// The nodes to retry. You can also name a node whose work may have been started by a `decant rollout start`
        /// that was interrupted [default: every failed node]
        #[arg(value_name = "NODE")]
        nodes: Vec<String>,
    },
    /// Skip nodes. A skipped node whose work has already begun stays cordoned
    Skip {
        #[command(flatten)]
        rollout: RolloutName,
        /// The nodes to skip
        #[arg(value_name = "NODE", required = true)]
        nodes: Vec<String>,
    },
    /// Delete a rollout. Nodes whose work has begun still finish, and failed nodes stay cordoned
    Cancel(RolloutName),
}

impl RolloutCommand {
    pub async fn run(self, flags: &ClusterFlags) -> Outcome {
        let connect = || flags.connect();
        match self {
            Self::Start(start) => start.run(flags).await,
            Self::Status { rollout, output } => {
                let connection = connect().await?;
                let rollout = Handle::open(&connection, rollout.name).await?.existing()?;
                ControllerLiveness::check_and_warn(&connection).await;
                output.map_or_else(
                    || output::print(&render::details(&rollout, clock::now())),
                    |format| format.print(&rollout),
                )
            }
            Self::Pause(rollout) => Handle::open(&connect().await?, rollout.name).await?.set_paused(true).await,
            Self::Resume(rollout) => Handle::open(&connect().await?, rollout.name).await?.set_paused(false).await,
            Self::Retry { rollout, nodes } => Handle::open(&connect().await?, rollout.name).await?.retry(&nodes).await,
            Self::Skip { rollout, nodes } => Handle::open(&connect().await?, rollout.name).await?.skip(&nodes).await,
            Self::Cancel(rollout) => Handle::open(&connect().await?, rollout.name).await?.cancel().await,
        }
    }
}
