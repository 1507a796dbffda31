//! Prints and formats the output of commands. The functions that format lines, paragraphs and tables pass their text
//! through [`text::one_line`], so that no command has to remember to strip control characters from text that came from
//! the cluster.

use std::{
    fmt::Write as _,
    io::{ErrorKind, Write},
};

use decant_api::{Blocker, Time};
use decant_core::text;
use decant_rules::pods::blocker;
use serde::Serialize;

use super::failure::{Failure, Outcome};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum OutputFormat {
    Json,
    Yaml,
}

impl OutputFormat {
    pub fn print(self, value: &impl Serialize) -> Outcome {
        match self {
            Self::Json => {
                let json = serde_json::to_string_pretty(value).map_err(|error| Failure::NotDone(error.to_string()))?;
                print(&terminal_safe_json(&json))
            }
            Self::Yaml => print(&yaml(value)?),
        }
    }
}

/// Returns `json` with a final line break. JSON escapes only the C0 control characters, but some terminals also obey the
/// C1 block, so those are escaped too.
pub fn terminal_safe_json(json: &str) -> String {
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escape).chain(["\n".to_owned()]).collect()
}

/// Writes `text` to standard output unchanged. A closed pipe is not a failure: the command continues its job, and the
/// exit status still tells how the job went.
pub fn print(text: &str) -> Outcome {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::NotDone(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes `text` to standard output as one line, without control characters.
pub fn line(text: &str) -> Outcome {
    print(&format!("{}\n", text::one_line(text)))
}

/// Writes a line to standard error. The line is not wrapped, because it may end in a command to paste. A failed write
/// is ignored, which leaves the exit status as the only report.
pub fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text::one_line(text));
}

pub fn yaml(value: &impl Serialize) -> Outcome<String> {
    serde_saphyr::to_string(value).map_err(|error| Failure::NotDone(format!("cannot write YAML: {error}")))
}

/// The terminal's width, or `None` in a pipe.
pub fn width() -> Option<u16> {
    console::Term::stdout().size_checked().map(|(_, columns)| columns)
}

pub fn height() -> Option<usize> {
    console::Term::stdout().size_checked().map(|(rows, _)| rows.into())
}

/// Formats the line "To `purpose`: `command`". The line is never wrapped, so that the command can be pasted.
pub fn remedy(indent: usize, purpose: &str, command: &str) -> String {
    format!("{:indent$}{}\n", "", text::one_line(&format!("To {purpose}: {command}")))
}

/// Formats `text` as one paragraph, which is wrapped on a terminal and left as a single line in a pipe.
pub fn paragraph(indent: usize, text: &str) -> String {
    let (first, rest) = (" ".repeat(indent), " ".repeat(indent + 2));
    let options = textwrap::Options::new(width().map_or(usize::MAX, |width| usize::from(width).max(40) - 1))
        .initial_indent(&first)
        .subsequent_indent(&rest)
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&text::one_line(text), options) + "\n"
}

/// Formats the time from `since` to `now` in a single unit, in the style of kubectl's AGE column.
pub fn age(since: Time, now: Time) -> String {
    match (now - since).num_seconds().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Formats a table in the style of kubectl.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| text::one_line(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    // Only the last column wraps, so that names stay whole.
    table
        .column_iter_mut()
        .take(N - 1)
        .for_each(|column| _ = column.set_constraint(comfy_table::ColumnConstraint::ContentWidth));
    if let Some(width) = width() {
        table.set_content_arrangement(comfy_table::ContentArrangement::Dynamic).set_width(width);
    }
    table.trim_fmt() + "\n"
}

/// Formats blockers, which are the pods that keep a drain from finishing. Pods with the same message are listed
/// together, followed by that message. `blockers` must be sorted.
pub fn blockers(indent: usize, blockers: &[Blocker]) -> String {
    let mut listing = String::new();
    for group in blocker::grouped(blockers) {
        let (first, pods) = (group[0], text::list(group.iter().map(|blocker| &blocker.pod), 3));
        let urgency = if first.needs_action { ", needs action" } else { "" };
        let heading = paragraph(indent, &format!("{pods}: {}{urgency}", first.reason));
        let style = if first.needs_action { console::Style::new().red() } else { console::Style::new().yellow() };
        for line in heading.lines() {
            let _ = writeln!(listing, "{}", style.apply_to(line));
        }
        listing += &paragraph(indent + 2, &first.message);
    }
    listing
}
