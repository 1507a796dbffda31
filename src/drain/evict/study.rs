//! The reads that tell whether a pod can be surged.

use std::sync::Arc;

use crate::{
    api::{LabelSelector, names},
    cluster::{
        Cluster, Error, Query, Result,
        objects::{Budget, Claim, Pod, Service, Workload},
    },
    pods::surge::{self, Origin, Reference},
};

pub enum Finding {
    /// The pod cannot be surged, for this reason.
    Ordinary(String),
    /// With the selector of the Deployment's pods, unless nothing is left of it.
    Surge(Origin, Option<LabelSelector>),
}

/// Finds out whether a pod can be surged or, if it has been, what is left of its family.
pub async fn study_surge(cluster: &Cluster, pod: &Pod, budgets: &[Arc<Budget>]) -> Result<Finding> {
    let namespace = &pod.meta.namespace;
    let read = async |kind: Query, wanted: &Reference| {
        let found = cluster.get::<Workload>(&kind.within(namespace), &wanted.name).await?;
        Ok::<_, Error>(found.filter(|found| found.meta.uid == wanted.uid))
    };
    if let Some(origin) = Origin::of(pod) {
        let workload = match read(Query::DEPLOYMENTS, &origin.deployment).await? {
            None => read(Query::REPLICA_SETS, &origin.replica_set).await?,
            deployment => deployment,
        };
        return Ok(Finding::Surge(origin, workload.map(|workload| workload.spec.selector)));
    }

    let ordinary = || Ok(Finding::Ordinary("it is not a Deployment's pod".to_owned()));
    let (Some(owner), Some(hash)) = (surge::replica_set(pod), pod.meta.labels.get(names::POD_TEMPLATE_HASH)) else {
        return ordinary();
    };
    let replica_set = Reference { name: owner.name.clone(), uid: owner.uid.clone() };
    let set = read(Query::REPLICA_SETS, &replica_set).await?;
    let Some(owner) = set.as_ref().and_then(|set| set.meta.controller()).filter(|owner| owner.is_apps("Deployment"))
    else {
        return ordinary();
    };
    let origin = Origin {
        pod_template_hash: hash.to_owned(),
        replica_set,
        deployment: Reference { name: owner.name.clone(), uid: owner.uid.clone() },
    };
    let Some(deployment) = read(Query::DEPLOYMENTS, &origin.deployment).await? else { return ordinary() };
    let services = cluster.list::<Service>(Query::SERVICES.within(namespace)).await?;
    let mut claims = Vec::new();
    for name in pod.lasting_claims() {
        claims.extend(cluster.get::<Claim>(&Query::CLAIMS.within(namespace), &name).await?);
    }
    let objection =
        surge::objection(pod, &deployment, budgets, &services, &claims).or_else(|| surge::cannot_create(set.as_ref()?));
    Ok(objection.map_or(Finding::Surge(origin, Some(deployment.spec.selector)), Finding::Ordinary))
}
