//! Prints the status as one line for each change, for a pipe or a log. The entries that exist at the start come first.

use std::{
    collections::BTreeMap,
    io::{ErrorKind, Write},
    time::Duration,
};

use decant_core::{stamp, text};
use decant_runtime::clock;
use serde_json::json;

use super::{
    board::{Entry, EntryKind, State},
    feed::Feed,
};
use crate::cli::{
    failure::{Failure, Outcome},
    output::{self, OutputFormat},
};

/// The changes within this time are printed together, so that a large cluster cannot keep the command busy.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

enum Change<'a> {
    Entry(&'a Entry),
    /// The entry has ended. The last field is `InService` for a node that still exists, and `Gone` otherwise.
    Ended(EntryKind, &'a str, &'static str),
    Warning(Option<&'a str>),
}

/// Prints until the reader closes the pipe.
pub async fn print(feed: &Feed<'_>, format: Option<OutputFormat>) -> Outcome {
    let (mut changes, mut shown, mut warning) = (feed.changes(), BTreeMap::new(), None);
    loop {
        let board = feed.board();
        let (mut earlier, mut lines) = (std::mem::take(&mut shown), String::new());
        let mut say = |change: Change| lines += &if format.is_some() { as_json(&change) } else { in_words(&change) };
        if board.warning != warning {
            warning = board.warning;
            say(Change::Warning(warning.as_deref()));
        }
        for entry in board.entries {
            let entry = Entry { queue_position: None, ..entry };
            // A line in words leaves out some fields, whose change alone would repeat the line.
            let as_shown = |entry: &Entry| {
                if format.is_some() {
                    entry.clone()
                } else {
                    Entry { since: None, requested_by: None, nodes: None, ..entry.clone() }
                }
            };
            if earlier.remove(&entry.key()).as_ref().map(as_shown) != Some(as_shown(&entry)) {
                say(Change::Entry(&entry));
            }
            shown.insert(entry.key(), entry);
        }
        for (kind, name) in earlier.keys() {
            let is_in_service = *kind == EntryKind::Node && feed.has_node(name);
            say(Change::Ended(*kind, name, if is_in_service { "InService" } else { "Gone" }));
        }
        match std::io::stdout().lock().write_all(lines.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written.map_err(|error| Failure::NotDone(format!("cannot write the output: {error}")))?,
        }
        tokio::time::sleep(SHORTEST_PAUSE).await;
        changes.next().await;
    }
}

fn in_words(change: &Change) -> String {
    let words = match change {
        Change::Entry(Entry { kind, name, state, stage, message, pods, .. }) => {
            let urgency = if *state == State::NeedsPerson { ", needs a person" } else { "" };
            let pods = pods.map(|pods| format!(", {}/{} pods gone", pods.gone(), pods.total)).unwrap_or_default();
            let colon = if message.is_empty() { "" } else { ": " };
            format!("{kind} {name} {stage}{urgency}{pods}{colon}{message}")
        }
        Change::Ended(kind, name, state) => format!("{kind} {name} {state}"),
        Change::Warning(Some(warning)) => format!("warning: {warning}"),
        Change::Warning(None) => "the status is up to date again".to_owned(),
    };
    format!("{} {}\n", stamp(clock::now()), text::one_line(&words))
}

fn as_json(change: &Change) -> String {
    let mut line = match change {
        Change::Entry(entry) => json!(entry),
        Change::Ended(kind, name, state) => json!({"kind": kind, "name": name, "state": state}),
        Change::Warning(warning) => json!({"kind": "Warning", "message": warning}),
    };
    line["time"] = stamp(clock::now()).into();
    output::terminal_safe_json(&line.to_string())
}
