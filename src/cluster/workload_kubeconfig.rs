//! The kubeconfig that Cluster API keeps for a workload cluster.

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

/// `client` is the management cluster's. The error says what is wrong, and what to do.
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

pub fn explain(cluster: &ObjectRef<WorkloadCluster>, flaw: &KubeconfigFlaw) -> Wait {
    let remedy = "give it a kubeconfig with its credentials written in it";
    Wait::new(Reason::InvalidKubeconfig, format!("the key `value` of the Secret {cluster}-kubeconfig {flaw}; {remedy}"))
}
