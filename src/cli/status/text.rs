//! The report as tables and paragraphs.

use std::fmt::Write;

use super::{MachineView, Report, Unreadable};
use crate::{
    api::{Reason, Time},
    cli::output,
};

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

fn age(since: Time, now: Time) -> String {
    match (now - since).num_seconds().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

impl Report {
    pub fn render(&self, now: Time) -> String {
        if self.is_empty() {
            return "No deletion or drain is under way.\n".to_owned();
        }
        let mut sections = Vec::new();
        if !self.machines.is_empty() {
            let rows = self.machines.iter().map(|machine| {
                let MachineView { name, node, phase, stage, reason, since, .. } = machine;
                let stage = stage.map_or_else(|| or_dash(*phase), |stage| stage.to_string());
                [
                    name.clone(),
                    or_dash(node.as_ref()),
                    stage,
                    or_dash(reason.as_ref()),
                    or_dash(since.map(|since| age(since, now))),
                ]
            });
            sections.push(output::table(["MACHINE", "NODE", "STAGE", "REASON", "SINCE"], rows));
        }
        if !self.drains.is_empty() {
            let rows = self.drains.iter().map(|drain| {
                let state = match (drain.releasing, drain.queue_position) {
                    (true, _) => "Releasing".to_owned(),
                    (_, Some(position)) => format!("Queued #{position}"),
                    _ => or_dash(drain.reason.as_ref()),
                };
                let pods = drain.pods.map(|pods| format!("{}/{}", pods.gone(), pods.total));
                [drain.node.clone(), drain.requested_by.clone(), state, or_dash(pods), age(drain.created_at, now)]
            });
            sections.push(output::table(["NODE", "REQUESTED BY", "STATE", "GONE", "AGE"], rows));
        }
        sections.extend(self.explanations());
        sections.join("\n")
    }

    /// What each one waits for. Drains that wait for the same thing share a paragraph.
    fn explanations(&self) -> Vec<String> {
        let mut sections = Vec::new();
        for machine in self.machines.iter().filter(|machine| machine.reason != Some(Reason::Linked.to_string())) {
            let is_mirrored = self
                .drains
                .iter()
                .any(|drain| drain.message == machine.message && Some(&drain.node) == machine.node.as_ref());
            let message = machine.message.as_ref().filter(|_| !is_mirrored);
            sections
                .extend(message.map(|message| output::paragraph(0, &format!("Machine {}: {message}", machine.name))));
        }
        let mut shared: Vec<(&String, Vec<&String>)> = Vec::new();
        for drain in &self.drains {
            let is_routine = drain.releasing || drain.reason == Some(Reason::Drained.to_string());
            if !drain.blockers.is_empty() {
                let mut section = output::paragraph(0, &format!("Node {} waits for:", drain.node));
                let _ = write!(section, "{}", output::blockers(2, &drain.blockers));
                sections.extend(Some(section).filter(|section| !sections.contains(section)));
            } else if let Some(message) = drain.message.as_ref().filter(|_| !is_routine) {
                match shared.iter_mut().find(|(same, _)| *same == message) {
                    Some((_, nodes)) => nodes.push(&drain.node),
                    None => shared.push((message, vec![&drain.node])),
                }
            }
        }
        sections.extend(
            shared.into_iter().map(|(message, nodes)| {
                output::paragraph(0, &format!("Node {}: {message}", crate::text::list(nodes, 3)))
            }),
        );
        let unreadable = self.unreadable.iter();
        sections.extend(unreadable.map(|Unreadable { kind, name, cause }| {
            output::paragraph(0, &format!("{kind} {name} cannot be read: {cause}"))
        }));
        sections
    }
}
