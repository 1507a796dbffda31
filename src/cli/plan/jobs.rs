//! Finds the Jobs that a drain's evictions would cause to fail, so that the plan can warn about their pods.

use std::collections::{BTreeMap, HashMap};

use decant_api::Uid;
use decant_rules::{
    model::{Job, Pod, kinds},
    pods::{PodAction, PodContext},
};
use decant_runtime::Client;

/// Returns warnings about Jobs, keyed by the UID of the evicted pod. `pods` are the pods of all the nodes that are
/// drained together.
pub async fn warnings(client: &Client, pods: &[&PodContext]) -> HashMap<Uid, String> {
    // The evicted pods are grouped by their Job's namespace and name, because the harm depends on how many a Job loses.
    let mut by_job = BTreeMap::<_, Vec<&Pod>>::new();
    for PodContext { pod, treatment, .. } in pods {
        let is_evicted = !matches!(treatment.action, PodAction::Stay(_) | PodAction::WaitCompleted);
        if let Some(job) = pod.meta.controller().filter(|_| is_evicted && pod.is_of_a_job() && !pod.meta.is_deleting())
        {
            by_job.entry((&pod.meta.namespace, &job.name)).or_default().push(pod);
        }
    }
    let mut warnings = HashMap::new();
    for ((namespace, name), evicted) in by_job {
        let job = client.get::<Job>(&kinds::jobs().within(namespace), name).await;
        let warning = |pod: &Pod| match &job {
            Ok(job) => job.as_ref()?.harm_of_evicting(pod, evicted.len()),
            Err(error) => Some(format!("its eviction may fail Job {name}, which cannot be read: {error}")),
        };
        warnings.extend(evicted.iter().filter_map(|pod| Some((pod.meta.uid.clone(), warning(pod)?))));
    }
    warnings
}
