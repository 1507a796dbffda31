//! Narrows the history to the pods of one namespace or one workload, so that a team can find out why its pods moved.

use std::fmt;

use decant_api::DrainRecordSpec;
use decant_core::text;
use decant_rules::history::ASSIST;

/// The value of `--workload`. Both parts are in lower case.
#[derive(Clone, Debug)]
pub struct WorkloadPattern {
    /// The kind or the namespace. decant's own output names a workload as NAMESPACE/NAME, and kubectl's as KIND/NAME.
    qualifier: Option<String>,
    name: String,
}

impl WorkloadPattern {
    /// Parses `NAME`, `NAMESPACE/NAME` or `KIND/NAME`. The kind may be plural, short or qualified by its group, as in kubectl.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.to_ascii_lowercase();
        let (kind, name) = text.split_once('/').map_or((None, &*text), |(kind, name)| (kind.split('.').next(), name));
        let kind = kind.map(|kind| match kind {
            "deploy" => "deployment",
            "sts" => "statefulset",
            "rs" => "replicaset",
            "po" => "pod",
            kind => kind,
        });
        let is_valid = text::is_object_name(name) && kind.is_none_or(|kind| text::is_dns_label(kind, 63));
        is_valid
            .then(|| Self { qualifier: kind.map(str::to_owned), name: name.to_owned() })
            .ok_or("use NAME, NAMESPACE/NAME or KIND/NAME")
    }

    fn matches(&self, kind: &str, namespace: &str, name: &str) -> bool {
        let kind = kind.to_ascii_lowercase();
        let fits = |own: &String| *own == kind || own.strip_suffix('s') == Some(&kind) || own == namespace;
        name == self.name && self.qualifier.as_ref().is_none_or(fits)
    }
}

pub struct PodFilter {
    namespace: Option<String>,
    workload: Option<WorkloadPattern>,
}

impl PodFilter {
    /// Returns `None` if there is nothing to narrow the history by.
    pub fn new(namespace: Option<String>, workload: Option<WorkloadPattern>) -> Option<Self> {
        (namespace.is_some() || workload.is_some()).then_some(Self { namespace, workload })
    }

    /// `path` is `NAMESPACE/NAME`.
    fn matches(&self, kind: &str, path: &str) -> bool {
        let (namespace, name) = path.split_once('/').unwrap_or_default();
        self.namespace.as_ref().is_none_or(|own| own == namespace)
            && self.workload.as_ref().is_none_or(|own| own.matches(kind, namespace, name))
    }

    /// `workload` is `KIND NAMESPACE/NAME`.
    fn matches_workload(&self, workload: &str) -> bool {
        workload.split_once(' ').is_some_and(|(kind, path)| self.matches(kind, path))
    }

    /// Removes from `record` what concerns other pods. Returns whether the drain has moved any of the chosen pods.
    pub fn narrow(&self, record: &mut DrainRecordSpec) -> bool {
        let DrainRecordSpec { pods, blockers, outages, .. } = record;
        pods.retain(|pod| {
            self.matches("Pod", &pod.pod) || pod.workload.as_ref().is_some_and(|own| self.matches_workload(own))
        });
        blockers.retain(|blocker| self.matches("Pod", &blocker.pod) || pods.iter().any(|pod| pod.pod == blocker.pod));
        outages.retain(|outage| pods.iter().any(|pod| pod.workload.as_ref() == Some(&outage.workload)));
        !pods.is_empty()
    }

    /// Returns a warning if a workload is asked for, and some of the `records` are too old to name workloads.
    pub fn warning(&self, records: &[DrainRecordSpec]) -> Option<String> {
        let lacks_workloads = |record: &&DrainRecordSpec| {
            let is_older =
                record.outcome.is_none() && record.released_at.is_some() && record.requester.as_deref() != Some(ASSIST);
            is_older && !record.pods.is_empty() && record.pods.iter().all(|pod| pod.workload.is_none())
        };
        let count = records.iter().filter(lacks_workloads).count();
        (self.workload.is_some() && count > 0).then(|| {
            format!(
                "warning: the workloads are not named in {} of an earlier version; --namespace alone finds their pods",
                text::count(count, "record")
            )
        })
    }
}

impl fmt::Display for PodFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pod")?;
        if let Some(WorkloadPattern { qualifier, name }) = &self.workload {
            write!(f, " of {}{name}", qualifier.as_ref().map(|own| format!("{own}/")).unwrap_or_default())?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_is_named_as_in_kubectl_and_only_its_own_pods_match() {
        let pod = |pod, workload: Option<&str>| json!({"pod": pod, "uid": pod, "workload": workload});
        let pods = json!([
            pod("a/web-1", Some("Deployment a/web")),
            pod("a/web-api-1", Some("Deployment a/web-api")),
            pod("b/web-0", Some("StatefulSet b/web")),
            pod("b/bare", None),
        ]);
        for (namespace, workload, expected) in [
            (None, Some("web"), "a/web-1, b/web-0"),
            (Some("b"), Some("WEB"), "b/web-0"),
            (None, Some("deployments.apps/web"), "a/web-1"),
            (None, Some("sts/web"), "b/web-0"),
            (None, Some("pod/web-0"), "b/web-0"),
            (None, Some("bare"), "b/bare"),
            (None, Some("a/web"), "a/web-1"),
            (Some("a"), None, "a/web-1, a/web-api-1"),
            (Some("c"), None, ""),
        ] {
            let filter = PodFilter::new(
                namespace.map(str::to_owned),
                workload.map(|text| WorkloadPattern::parse(text).unwrap()),
            );
            let mut record =
                DrainRecordSpec { pods: serde_json::from_value(pods.clone()).unwrap(), ..Default::default() };
            assert_eq!(filter.unwrap().narrow(&mut record), !expected.is_empty());
            assert_eq!(text::list(record.pods.iter().map(|pod| &pod.pod), 9), expected);
        }
        assert!(["", "/web", "a/b/c", "web/"].iter().all(|text| WorkloadPattern::parse(text).is_err()));
    }
}
