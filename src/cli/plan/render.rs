//! A node's plan as a table and paragraphs.

use super::{NodePlan, PodPlan};
use crate::{
    api::Suggestion,
    cli::{output, remedy, surge_rights::SurgeRights},
    rules::pods::OWN_POD_ORDER,
    text,
};

impl PodPlan {
    fn notes(&self) -> String {
        let unmanaged = self.unmanaged.then(|| "no controller will replace it".to_owned());
        let lost = (!self.lost_volumes.is_empty())
            .then(|| format!("loses the data in its volume {}", text::list(&self.lost_volumes, 3)));
        [self.why.clone(), unmanaged, lost]
            .into_iter()
            .flatten()
            .chain(self.warnings.iter().cloned())
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl NodePlan {
    pub fn render(&self, surge_rights: &SurgeRights) -> String {
        let going = self.pods.iter().filter(|pod| pod.wave.is_some()).count();
        let mut text = output::paragraph(
            0,
            &format!("Node {}: {} to go, {} to stay", self.node, text::count(going, "pod"), self.pods.len() - going),
        );
        if self.unreachable {
            text +=
                &output::paragraph(0, "It is unreachable: pods get 1 s to stop, and their end will be unconfirmed.");
        }
        if !self.policies.is_empty() {
            text += &output::paragraph(0, &format!("Policies: {}", self.policies.join(", ")));
        }
        if let Some(wait) = &self.waits_for {
            text += &output::paragraph(0, &format!("It would be queued: {wait}"));
        }
        if self.pods.iter().any(|pod| pod.action == "Surge") {
            text.extend(surge_rights.grant().map(|grant| remedy::offer(0, grant)));
        }
        if !self.pods.is_empty() {
            let row = |plan: &PodPlan| {
                [
                    match plan.order {
                        None => "-".to_owned(),
                        Some(OWN_POD_ORDER) => "last".to_owned(),
                        Some(order) => order.to_string(),
                    },
                    plan.pod.to_string(),
                    plan.action.to_owned(),
                    plan.notes(),
                ]
            };
            text += "\n";
            text += &output::table(["ORDER", "POD", "ACTION", "NOTES"], self.pods.iter().map(row));
        }
        if !self.blockers.is_empty() {
            text += "\nBlockers to expect:\n";
            text += &output::blockers(2, &self.blockers);
        }
        if self.blockers.iter().any(|blocker| blocker.suggestion == Some(Suggestion::Surge)) {
            text += &output::remedy(
                2,
                &format!("see a plan with Surge, {}", remedy::WHAT_SURGE_DOES),
                &remedy::for_this_cluster(&format!("decant plan {} --surge", self.node)),
            );
        }
        text += &remedy::of_blockers(2, &self.blockers);
        text
    }
}
