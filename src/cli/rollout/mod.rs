//! `decant rollout`: start a NodeRollout, follow it, and steer it.

mod command;
mod dry_run;
mod follow;
mod handle;
mod presence;
pub mod render;
mod selector;
mod start;
mod worker;

use decant_runtime::clock;

use self::handle::{Handle, RolloutName};
use super::{
    connection::ClusterFlags,
    failure::Outcome,
    liveness::ControllerLiveness,
    output::{self, OutputFormat},
};

#[derive(clap::Subcommand)]
pub enum RolloutCommand {
    /// Make a rollout or attach to it, and follow it to its end
    Start(Box<start::Start>),
    /// Show how far a rollout has come, and what it waits for
    Status {
        #[command(flatten)]
        rollout: RolloutName,
        /// Print the NodeRollout, for programs
        #[arg(long, short, ignore_case = true, value_name = "FORMAT")]
        output: Option<OutputFormat>,
    },
    /// Start nothing new. Nodes whose work has begun finish
    Pause(RolloutName),
    /// Go on after a pause
    Resume(RolloutName),
    /// Try failed nodes again, from the beginning
    Retry {
        #[command(flatten)]
        rollout: RolloutName,
        /// Also one whose work may have been started by a command that was cut off [default: every failed node]
        #[arg(value_name = "NODE")]
        nodes: Vec<String>,
    },
    /// Pass over nodes. One whose work has begun stays cordoned
    Skip {
        #[command(flatten)]
        rollout: RolloutName,
        /// The nodes
        #[arg(value_name = "NODE", required = true)]
        nodes: Vec<String>,
    },
    /// Delete a rollout. Nodes whose work has begun finish, and failed ones stay cordoned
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
