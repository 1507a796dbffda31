//! The reads that tell whether a pod can be surged.

use std::sync::Arc;

use crate::{
    api::{LabelSelector, names},
    model::{Budget, Claim, Pod, Service, Workload, kinds},
    rules::pods::surge::{self, NameAndUid, SurgeOrigin},
    runtime::{Client, Error, Query, Result},
};

pub enum Eligibility {
    /// The pod cannot be surged, for this reason.
    Ineligible(String),
    /// With the selector of the Deployment's pods, unless nothing is left of it.
    Surge(SurgeOrigin, Option<LabelSelector>),
}

/// Finds out whether a pod can be surged or, if it has been, what is left of its Deployment.
pub async fn read_eligibility(client: &Client, pod: &Pod, budgets: &[Arc<Budget>]) -> Result<Eligibility> {
    let namespace = &pod.meta.namespace;
    let read = async |kind: Query, wanted: &NameAndUid| {
        let found = client.get::<Workload>(&kind.within(namespace), &wanted.name).await?;
        Ok::<_, Error>(found.filter(|found| found.meta.uid == wanted.uid))
    };
    if let Some(origin) = SurgeOrigin::of(pod) {
        let workload = match read(kinds::deployments(), &origin.deployment).await? {
            None => read(kinds::replica_sets(), &origin.replica_set).await?,
            deployment => deployment,
        };
        return Ok(Eligibility::Surge(origin, workload.map(|workload| workload.spec.selector)));
    }

    let ordinary = || Ok(Eligibility::Ineligible("it is not a Deployment's pod".to_owned()));
    let (Some(owner), Some(hash)) = (surge::replica_set(pod), pod.meta.labels.get(names::POD_TEMPLATE_HASH)) else {
        return ordinary();
    };
    let replica_set = NameAndUid { name: owner.name.clone(), uid: owner.uid.clone() };
    let set = read(kinds::replica_sets(), &replica_set).await?;
    let Some(owner) = set.as_ref().and_then(|set| set.meta.controller()).filter(|owner| owner.is_apps("Deployment"))
    else {
        return ordinary();
    };
    let origin = SurgeOrigin {
        pod_template_hash: hash.to_owned(),
        replica_set,
        deployment: NameAndUid { name: owner.name.clone(), uid: owner.uid.clone() },
    };
    let Some(deployment) = read(kinds::deployments(), &origin.deployment).await? else { return ordinary() };
    let services = client.list::<Service>(kinds::services().within(namespace)).await?;
    let mut claims = Vec::new();
    for name in pod.lasting_claims() {
        claims.extend(client.get::<Claim>(&kinds::claims().within(namespace), &name).await?);
    }
    let objection =
        surge::objection(pod, &deployment, budgets, &services, &claims).or_else(|| surge::cannot_create(set.as_ref()?));
    Ok(objection.map_or(Eligibility::Surge(origin, Some(deployment.spec.selector)), Eligibility::Ineligible))
}
