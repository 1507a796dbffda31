//! Reads the kubeconfig of a workload cluster from the Secret `CLUSTER-kubeconfig`, which Cluster API keeps in the
//! management cluster. decant needs the kubeconfig to drain the workload cluster's nodes.

use decant_api::Reason;
use decant_core::{Cached, Identity, Meta, ObjectRef};
use decant_rules::{
    model::{WorkloadCluster, kinds},
    policy::Wait,
};
use decant_runtime::{Client, KubeconfigFlaw, UntrustedKubeconfig};
use k8s_openapi::ByteString;
use serde::Deserialize;

#[derive(Deserialize)]
struct Secret {
    metadata: Meta,
    #[serde(default)]
    data: SecretData,
}

#[derive(Default, Deserialize)]
struct SecretData {
    value: Option<ByteString>,
}

impl Cached for Secret {
    fn identity(&self) -> Identity<'_> {
        self.metadata.identity()
    }
}

/// Reads and parses the kubeconfig of `cluster`. `client` is the management cluster's client. The error says what is
/// wrong, and how to fix it.
pub async fn read(client: &Client, cluster: &ObjectRef<WorkloadCluster>) -> Result<UntrustedKubeconfig, Wait> {
    let invalid = |what: &str| Wait::new(Reason::InvalidKubeconfig, format!("the Secret {cluster}-kubeconfig {what}"));
    let name = format!("{}-kubeconfig", cluster.name());
    match client.get::<Secret>(&kinds::secrets().within(cluster.namespace()), &name).await {
        Ok(Some(Secret { data: SecretData { value: Some(value) }, .. })) => {
            UntrustedKubeconfig::parse(&value.0).map_err(|flaw| explain(cluster, &flaw))
        }
        Ok(Some(_)) => Err(invalid("has no key `value`; put the cluster's kubeconfig there")),
        Ok(None) => Err(invalid("does not exist; check the Cluster's control plane, which makes it")),
        Err(error) if error.is_missing_right() => Err(invalid(&format!("may not be read; grant that right: {error}"))),
        Err(error) => {
            Err(Wait::new(Reason::CheckFailed, format!("cannot read the Secret {cluster}-kubeconfig: {error}")))
        }
    }
}

/// Turns a flaw of the cluster's kubeconfig into a reason and a message, with the remedy.
pub fn explain(cluster: &ObjectRef<WorkloadCluster>, flaw: &KubeconfigFlaw) -> Wait {
    let remedy = "give it a kubeconfig with its credentials written in it";
    Wait::new(Reason::InvalidKubeconfig, format!("the key `value` of the Secret {cluster}-kubeconfig {flaw}; {remedy}"))
}
