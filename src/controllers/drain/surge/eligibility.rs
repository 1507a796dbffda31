//! The reads that tell whether a pod can be surged.

use std::sync::Arc;

use chrono::TimeDelta;
use decant_api::{LabelSelector, names};
use decant_core::{Error, Query, Result};
use decant_rules::{
    model::{Budget, Claim, Pod, Service, Workload, kinds},
    pods::{
        PodContext,
        surge::{self, NameAndUid, SurgeAdvice, SurgeOrigin},
    },
};
use decant_runtime::{Client, clock};

/// Somebody may change the Deployment while its pod is blocked, and nothing watches for that.
const ADVICE_LASTS: TimeDelta = TimeDelta::minutes(5);

pub enum Eligibility {
    /// The pod cannot be surged, for this reason.
    Ineligible(String),
    /// With the selector of the Deployment's pods, unless nothing is left of it.
    Surge(SurgeOrigin, Option<LabelSelector>),
}

/// Finds out whether a pod can be surged or, if it has been, what is left of its Deployment.
pub async fn read_eligibility(client: &Client, pod: &Pod, budgets: &[Arc<Budget>]) -> Result<Eligibility> {
    let services = client.list::<Service>(kinds::services().within(&pod.meta.namespace));
    eligibility_given(client, pod, budgets, services).await
}

/// Finds out whether Surge would help a pod that is not being surged. Services are left out, since only the rights of
/// Surge allow reading them.
pub async fn read_surge_advice(client: &Client, PodContext { pod, budgets, .. }: &PodContext) -> SurgeAdvice {
    let (objection, lasts) = match eligibility_given(client, pod, budgets, async { Ok(Vec::new()) }).await {
        Ok(Eligibility::Surge(..)) => (None, ADVICE_LASTS),
        Ok(Eligibility::Ineligible(why)) => (Some(why), ADVICE_LASTS),
        Err(error) => (Some(format!("decant cannot read what that depends on: {error}")), TimeDelta::seconds(5)),
    };
    SurgeAdvice { objection, until: clock::now() + lasts }
}

async fn eligibility_given(
    client: &Client,
    pod: &Pod,
    budgets: &[Arc<Budget>],
    services: impl Future<Output = Result<Vec<Arc<Service>>>>,
) -> Result<Eligibility> {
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
    let services = services.await?;
    let mut claims = Vec::new();
    for name in pod.lasting_claims() {
        claims.extend(client.get::<Claim>(&kinds::claims().within(namespace), &name).await?);
    }
    let objection =
        surge::objection(pod, &deployment, budgets, &services, &claims).or_else(|| surge::cannot_create(set.as_ref()?));
    Ok(objection.map_or(Eligibility::Surge(origin, Some(deployment.spec.selector)), Eligibility::Ineligible))
}
