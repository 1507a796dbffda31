//! The map of the fleet, with one character for each node and one block of rows for each zone, and its legend.
//!
//! Each state has a character of its own, so the map reads without colour. If the nodes do not fit, each character stands
//! for several nodes, and shows the state among them that most deserves attention.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use decant_api::{RolloutPhase, names};
use decant_rules::model::Node;
use ratatui::{
    style::Style,
    text::{Line, Span},
};
use strum::VariantArray;

use super::{
    board::{Entry, EntryKind, State},
    draw::fit,
};
use crate::{
    cli::status::report::RolloutView,
    controllers::rollout::marks::{self, NodeResult},
};

const WIDEST_ZONE_NAME: usize = 20;

/// The state of each node, by zone and then by the node's name.
pub struct Fleet(BTreeMap<String, Vec<State>>);

impl State {
    pub fn symbol(self) -> char {
        self.look().0
    }

    pub fn style(self) -> Style {
        self.look().2
    }

    fn look(self) -> (char, &'static str, Style) {
        match self {
            Self::NeedsPerson => ('!', "needs a person", Style::new().red().bold().reversed()),
            Self::Draining => ('D', "draining", Style::new().yellow().bold()),
            Self::Working => ('W', "at work", Style::new().cyan().bold()),
            Self::OutOfService => ('O', "out of service", Style::new().magenta().bold()),
            Self::NotReady => ('X', "not Ready", Style::new().red().bold()),
            Self::Queued => ('q', "queued", Style::new().blue()),
            Self::Cordoned => ('c', "cordoned", Style::new().magenta()),
            Self::InService => ('.', "in service", Style::new()),
            Self::Done => ('+', "done", Style::new().green()),
        }
    }
}

impl Fleet {
    pub fn new(nodes: &[Arc<Node>], entries: &[Entry], rollouts: &[RolloutView]) -> Self {
        let of_nodes = entries.iter().filter(|entry| entry.kind == EntryKind::Node);
        let states: HashMap<_, _> = of_nodes.map(|entry| (entry.name.as_str(), entry.state)).collect();
        let under_way = rollouts.iter().filter(|rollout| rollout.phase != Some(RolloutPhase::Complete));
        let results: Vec<_> = under_way.map(|rollout| (marks::result_key(&rollout.name), &rollout.revision)).collect();
        let mut zones = BTreeMap::<_, Vec<_>>::new();
        for node in nodes {
            let is_done = || {
                results.iter().any(|(key, revision)| {
                    NodeResult::on(node, key).is_some_and(|result| result.revision == **revision)
                })
            };
            let state = match states.get(node.name()) {
                // A node that only waits for its turn is still serving, unless it is down.
                Some(State::Queued) if !node.is_ready() => State::NotReady,
                Some(state) => *state,
                None if is_done() => State::Done,
                None => State::InService,
            };
            zones
                .entry(node.meta.labels.get(names::ZONE).map_or("no zone".to_owned(), |zone| format!("zone {zone}")))
                .or_default()
                .push(state);
        }
        Self(zones)
    }

    pub fn len(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Returns the map in at most `height` rows, followed by the legend.
    pub fn lines(&self, width: usize, height: usize) -> Vec<Line<'static>> {
        let height = height.max(1);
        let mut zones: Vec<_> = self.0.iter().map(|(zone, states)| (zone.clone(), states.clone())).collect();
        if zones.len() > height {
            let rest = zones.split_off(height - 1);
            zones.push((format!("{} zones", rest.len()), rest.into_iter().flat_map(|(_, states)| states).collect()));
        }
        let name_width = zones.iter().map(|(zone, _)| zone.len()).max().unwrap_or_default().min(WIDEST_ZONE_NAME);
        let columns = width.saturating_sub(name_width + 1).max(1);
        let rows_at =
            |scale: usize| zones.iter().map(|(_, states)| states.len().div_ceil(scale * columns)).sum::<usize>();
        let scale = (1..=self.len()).find(|scale| rows_at(*scale) <= height).unwrap_or(1);
        let mut lines = Vec::new();
        for (zone, states) in &zones {
            for (row, nodes) in states.chunks(scale * columns).enumerate() {
                let name = Span::raw(fit(if row == 0 { zone } else { "" }, name_width) + " ");
                let cells = nodes.chunks(scale).filter_map(|nodes| nodes.iter().min());
                lines.push(
                    [name]
                        .into_iter()
                        .chain(cells.map(|state| Span::styled(state.symbol().to_string(), state.style())))
                        .collect(),
                );
            }
        }
        lines.extend(self.legend(width, scale));
        lines
    }

    /// Explains the characters that are on the map, and counts the nodes of each.
    fn legend(&self, width: usize, scale: usize) -> Vec<Line<'static>> {
        let items = State::VARIANTS.iter().filter_map(|state| {
            let (count, (symbol, words, style)) =
                (self.0.values().flatten().filter(|own| *own == state).count(), state.look());
            (count > 0).then(|| {
                Line::from(vec![Span::styled(symbol.to_string(), style), Span::raw(format!(" {words} {count}  "))])
            })
        });
        let note = (scale > 1).then(|| Line::from(format!("(each character is the most pressing of {scale} nodes)")));
        let mut lines = Vec::<Line>::new();
        for item in items.chain(note) {
            match lines.last_mut().filter(|line| line.width() + item.width() <= width + 2) {
                Some(line) => line.extend(item),
                None => lines.push(item),
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_fleet_fits_its_rows_and_one_stuck_node_always_shows() {
        for (zones, nodes_each, width, height) in
            [(3, 4, 80, 6), (3, 1667, 80, 6), (1, 5000, 80, 1), (40, 125, 80, 6), (5000, 1, 20, 3)]
        {
            let mut fleet =
                Fleet((0..zones).map(|zone| (format!("zone-{zone:04}"), vec![State::InService; nodes_each])).collect());
            fleet.0.values_mut().last().unwrap()[nodes_each - 1] = State::NeedsPerson;
            let lines: Vec<_> = fleet.lines(width, height).iter().map(ToString::to_string).collect();
            let legend = lines.iter().position(|line| line.starts_with("! needs a person 1")).unwrap();
            assert!(legend <= height && lines[..legend].iter().all(|line| line.len() <= width), "{lines:#?}");
            assert_eq!(lines[..legend].concat().matches('!').count(), 1, "{lines:#?}");
        }
    }
}
