//! The result of `decant check`. These types are serialized as the command's JSON and YAML output, so scripts may rely
//! on their field names.

use decant_api::Remedy;
use decant_rules::{
    model::WorkloadName,
    pods::surge::NOT_PERMITTED,
    survival::{Finding, Verdict},
};
use serde::Serialize;

use crate::cli::output;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckReport {
    pub workloads: Vec<WorkloadReport>,
    /// What the verdicts do not take into account, each with the reason.
    left_out: Vec<&'static str>,
    /// The command that grants the permissions for Surge, if a finding is due to their lack.
    #[serde(skip)]
    pub missing_grant: Option<Remedy>,
}

#[derive(Serialize)]
pub struct WorkloadReport {
    namespace: String,
    kind: String,
    name: String,
    pub verdict: Verdict,
    findings: Vec<Finding>,
}

impl WorkloadReport {
    /// `findings` must be sorted, worst first.
    pub fn new(workload: &WorkloadName, findings: Vec<Finding>) -> Self {
        let WorkloadName { namespace, kind, name } = workload.clone();
        Self { namespace, kind, name, verdict: findings.first().map_or(Verdict::Safe, |worst| worst.verdict), findings }
    }
}

impl CheckReport {
    pub fn new(workloads: Vec<WorkloadReport>, left_out: Vec<&'static str>, missing_grant: Option<Remedy>) -> Self {
        let mut findings = workloads.iter().flat_map(|workload| &workload.findings);
        let missing_grant = missing_grant.filter(|_| findings.any(|finding| finding.cause.contains(NOT_PERMITTED)));
        Self { workloads, left_out, missing_grant }
    }

    /// Formats a table of the verdicts, worst first, followed by each finding with its fix. Workloads are named with their namespace
    /// if they may be `from_many_namespaces`.
    pub fn render(&self, from_many_namespaces: bool) -> String {
        let title = |WorkloadReport { namespace, kind, name, .. }: &WorkloadReport| {
            if from_many_namespaces { format!("{kind} {namespace}/{name}") } else { format!("{kind} {name}") }
        };
        let row = |workload: &WorkloadReport| {
            let worst = workload.findings.first().filter(|worst| worst.verdict != Verdict::Safe);
            [title(workload), workload.verdict.to_string(), worst.map(|worst| worst.cause.clone()).unwrap_or_default()]
        };
        let mut workloads: Vec<_> = self.workloads.iter().collect();
        workloads.sort_by_key(|workload| workload.verdict);
        let mut sections = vec![output::table(["WORKLOAD", "VERDICT", "WHY"], workloads.iter().copied().map(row))];
        for workload in workloads.iter().filter(|workload| !workload.findings.is_empty()) {
            let describe = |Finding { reason, verdict, cause, fix }: &Finding| {
                let label = if *verdict == Verdict::Safe { "Note" } else { verdict.into() };
                output::paragraph(2, &format!("{label} ({reason}): {cause}"))
                    + &output::paragraph(4, &format!("Fix: {fix}"))
            };
            sections.push(
                output::paragraph(0, &title(workload)) + &workload.findings.iter().map(describe).collect::<String>(),
            );
        }
        sections.extend((!self.left_out.is_empty()).then(|| self.render_left_out()));
        sections.join("\n")
    }

    pub fn render_left_out(&self) -> String {
        self.left_out.iter().map(|what| output::paragraph(0, &format!("Left out: {what}."))).collect()
    }
}
