//! `decant history` shows what happened to each node, who asked for it, and which pods it moved. This file has the
//! flags, and chooses the records and the form in which they are shown.

mod pod_filter;
mod read;
mod render;
pub mod rollout;

use decant_api::{DrainRecordSpec, Duration, names};
use decant_core::text;
use decant_runtime::{Lease, clock};
use serde_json::json;

use self::{
    pod_filter::{PodFilter, WorkloadPattern},
    rollout::RolloutRun,
};
use super::{
    connection::{ClusterFlags, Connection},
    failure::{Failure, Outcome},
    flags,
    output::{self, OutputFormat},
    rollout::rollout_name,
    targets,
};

#[derive(clap::Args)]
#[command(
    after_help = "Here --namespace lists the pods of that namespace that drains have moved, unless it names the namespace of decant itself. \
                  The user who is shown is self-declared and is not verified. For proof of who did what, see the API server's audit log."
)]
pub struct HistoryCommand {
    /// Show only this node's drains, in full detail. The node does not have to exist any more
    node: Option<String>,
    /// Show only the drains that existed within this much time before now, such as 12h or 7d
    #[arg(long, value_parser = flags::age, value_name = "DURATION")]
    since: Option<Duration>,
    /// List the pods of this workload that drains have moved, such as web, shop/web, deployment/web or pod/web-0
    #[arg(long, value_parser = WorkloadPattern::parse, value_name = "NAME")]
    workload: Option<WorkloadPattern>,
    /// Show the report of this rollout, and its drains. The NodeRollout does not have to exist any more
    #[arg(long, value_parser = rollout_name, value_name = "NAME", conflicts_with_all = ["node", "workload"])]
    rollout: Option<String>,
    /// The revision of the rollout to report on [default: the latest]
    #[arg(long, requires = "rollout", value_name = "NAME")]
    revision: Option<String>,
    /// Print the records in a machine-readable format
    #[arg(long, short, ignore_case = true, value_name = "FORMAT")]
    output: Option<OutputFormat>,
}

impl HistoryCommand {
    pub async fn run(self, flags: &ClusterFlags) -> Outcome {
        let connection = &flags.connect().await?;
        let namespace = match flags.namespace_argument() {
            Some(_) if self.workload.is_none() && is_decants_namespace(connection).await => None,
            namespace => namespace.map(str::to_owned),
        };
        if let Some(name) = &self.rollout {
            if namespace.is_some() {
                return Err(Failure::BadInput(
                    "a rollout's report covers every namespace, so leave out --namespace".to_owned(),
                ));
            }
            return RolloutRun::read(connection, name, self.revision.as_deref(), self.since).await?.print(self.output);
        }
        let node = self.node.as_ref().map(|name| targets::plain_names(std::slice::from_ref(name), &["node"]).concat());
        let is_wanted = |record: &DrainRecordSpec| {
            node.as_ref().is_none_or(|node| *node == record.node_name) && read::is_within(record, self.since)
        };
        let mut records = read::records(&connection.client, is_wanted).await?;
        let filter = PodFilter::new(namespace, self.workload);
        if let Some(filter) = &filter {
            filter.warning(&records).inspect(|warning| output::note(warning));
            records.retain_mut(|record| filter.narrow(record));
        }
        match (self.output, &filter, &node) {
            (Some(format), ..) => format.print(&json!({"records": records})),
            (None, Some(filter), _) if records.is_empty() => {
                output::line(&format!("No drain on record has moved {filter}."))
            }
            (None, _, Some(node)) if records.is_empty() => output::line(&format!(
                "No drain of a node named {:?} is on record. To look for a rollout or a workload, use --rollout or --workload.",
                text::shorten(node, 260)
            )),
            (None, ..) if records.is_empty() => output::line("No drain is on record."),
            (None, _, Some(_)) => output::print(&render::in_full(&records, clock::now())),
            (None, Some(_), None) => output::print(&render::moved_pods(&records, clock::now())),
            (None, None, None) => output::print(&render::table(&records)),
        }
    }
}

/// Whether `--namespace` names the controller's namespace, as it does for most commands.
async fn is_decants_namespace(Connection { client, namespace }: &Connection) -> bool {
    namespace == names::DEFAULT_NAMESPACE
        || matches!(client.get::<Lease>(&Lease::query().within(namespace), names::LEADER_LEASE).await, Ok(Some(_)))
}
