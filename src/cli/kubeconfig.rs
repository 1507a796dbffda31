//! `decant kubeconfig` runs against a Cluster API management cluster and prints the kubeconfig of one workload cluster.
//! When decant suggests a command for a workload cluster, the suggestion pipes this output into that command.

use decant_core::ObjectRef;
use decant_rules::model::WorkloadCluster;

use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    output,
};
use crate::cluster::workload_kubeconfig;

#[derive(clap::Args)]
#[command(
    after_help = "The output contains an admin's credentials. A kubeconfig that would run a program or read a file is refused."
)]
pub struct Kubeconfig {
    /// The Cluster object of the workload cluster. The kubeconfig's context gets the same name
    #[arg(value_name = "NAMESPACE/NAME", value_parser = cluster)]
    cluster: ObjectRef<WorkloadCluster>,
}

fn cluster(text: &str) -> Result<ObjectRef<WorkloadCluster>, &'static str> {
    ObjectRef::parse(text).ok_or("give the Cluster's namespace and name, as in fleet/east")
}

impl Kubeconfig {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let read = workload_kubeconfig::read(&connection.client, &self.cluster).await;
        let kubeconfig = read.map_err(|why| Failure::NotDone(why.message))?;
        // Only the fields that decant has checked are printed, so that kubectl cannot act on any other field.
        output::OutputFormat::Json.print(&kubeconfig.for_other_programs(&self.cluster.to_string()))
    }
}
