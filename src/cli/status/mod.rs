//! `decant status` shows each Machine deletion, rollout and drain, and what each is waiting for. The `sources` module
//! reads the objects, `report` defines the result, and `render` formats it. With `--watch`, the `watch` module takes over.

mod assisted;
mod foreign;
mod install;
mod remarks;
mod render;
mod report;
mod sources;
mod watch;

use decant_api::MachinePhase;
use decant_runtime::clock;

use self::{report::Unreadable, sources::Sources};
use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    liveness::{self, ControllerLiveness},
    output::{self, OutputFormat},
    repair,
    surge_rights::SurgeRights,
    targets::{self, find_node},
};

#[derive(clap::Args)]
pub struct Status {
    /// Show only what concerns the node, Machine, NodeDrain, rollout or RepairPolicy of this name
    name: Option<String>,
    /// Keep showing the status as it changes. A terminal gets a full-screen view. In a pipe, or with -o json, each change
    /// is printed as one line
    #[arg(long, short)]
    watch: bool,
    /// Print the status in a machine-readable format
    #[arg(long, short, ignore_case = true, value_name = "FORMAT")]
    output: Option<OutputFormat>,
}

impl Status {
    pub async fn run(self, connection: &Connection) -> Outcome {
        if self.watch && matches!(self.output, Some(OutputFormat::Yaml)) {
            return Err(Failure::BadInput("--watch prints one line for each change, so use -o json".to_owned()));
        }
        let (client, kinds) = (&connection.client, ["node", "machine.decant.dev", "nodedrain.decant.dev"]);
        let name = self.name.map(|name| targets::plain_names(&[name], &kinds).concat());
        let sources = Sources::load(client).await?;
        let controller = ControllerLiveness::check(connection).await;
        let (mut report, others) = (sources.report(|_| true), foreign::gather(connection, &sources.drains.all()).await);
        report.controller_running =
            (controller != ControllerLiveness::Unknown).then_some(controller == ControllerLiveness::Running);
        report.foreign_machines = others.machines;
        report.unreadable.extend(Unreadable::all(others.unreadable));
        if let Some(name) = &name {
            report.narrow_to(name);
            if report.is_empty() && find_node(client, name).await?.is_none() {
                return Err(Failure::BadInput(format!(
                    "there is no node, Machine or NodeDrain {:?}; a removed host leaves only what decant history shows",
                    decant_core::text::shorten(name, 260)
                )));
            }
        }
        if self.watch {
            drop(report);
            return watch::run(connection, sources, name, self.output).await;
        }
        report.remarks = [remarks::gather(client, &sources.policies.all(), &report).await, others.remarks].concat();
        report.remarks.extend(assisted::problem(client).await);
        // The other Machines are dropped only now, because the remarks cover them too.
        if name.is_none() {
            report.repair_policies.retain(|view| repair::render::is_noteworthy(&view.object));
            report
                .machines
                .retain(|machine| matches!(machine.phase, Some(MachinePhase::Deleting | MachinePhase::Failed)));
        }
        if controller == ControllerLiveness::Absent {
            output::note(&format!("warning: {}, so this may be out of date", liveness::absence(connection)));
        }
        if let Some(format) = self.output {
            return format.print(&report);
        }
        let surge_rights = SurgeRights::check(connection).await;
        output::print(&report.render(&surge_rights, clock::now()))?;
        if name.is_none() && report.is_empty() {
            output::print(&format!("\n{}", install::describe(connection, &surge_rights).await))?;
        }
        Ok(())
    }
}
