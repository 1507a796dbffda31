//! Lays out the screen of `decant status --watch` as lines of text, for a given size. This file does no I/O.
//!
//! All text from the cluster passes through [`fit`] or [`wrapped`], which remove the characters that a terminal would obey.

use decant_api::{RolloutCounts, Time};
use decant_core::text;
use ratatui::{
    style::{Style, Stylize},
    text::{Line, Span},
};
use strum::VariantArray;

use super::board::{Board, Entry, EntryKind, Section};
use crate::cli::output;

/// The rows that show the whole message of the selected entry.
const PREVIEW_ROWS: usize = 3;
const BAR_WIDTH: usize = 10;
/// A screen at least this wide also shows who asked for each drain.
const WIDE: usize = 130;

#[derive(Clone, Copy)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

/// Pads or shortens `words` to exactly `width` columns. The middle is left out, because the names of nodes often differ
/// only at their ends.
pub fn fit(words: &str, width: usize) -> String {
    let mut words = text::one_line(words);
    if console::measure_text_width(&words) > width {
        let end: String = words.chars().rev().take(width / 2).collect::<Vec<_>>().into_iter().rev().collect();
        words = console::truncate_str(&words, width - width / 2, "…").into_owned() + &end;
    }
    console::pad_str(&words, width, console::Alignment::Left, Some("")).into_owned()
}

/// Breaks one line of text into rows of at most `width` columns, and keeps its indent.
fn wrapped(line: &str, width: usize) -> Vec<String> {
    let indent = " ".repeat((line.len() - line.trim_start_matches(' ').len()).min(width / 2));
    let options = textwrap::Options::new(width.max(1))
        .initial_indent(&indent)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&text::one_line(line), options).into_iter().map(Into::into).collect()
}

/// Returns the title and any warning, which every view begins with.
fn header(board: &Board, title: &str, size: Size, now: Time) -> Vec<Line<'static>> {
    let clock = now.format(" %H:%M:%S UTC").to_string();
    let title = fit(&format!("decant  {title}"), size.width.saturating_sub(clock.len()));
    let warning = board.warning.iter().flat_map(|warning| wrapped(warning, size.width).into_iter().take(2));
    let warning = warning.map(|row| Line::from(fit(&row, size.width)).yellow().reversed());
    [Line::from(title + &clock).bold()].into_iter().chain(warning).collect()
}

/// Fills the screen up to its last row, and puts the help for the keys there.
fn with_footer(mut lines: Vec<Line<'static>>, keys: &'static str, size: Size) -> Vec<Line<'static>> {
    lines.resize(size.height.saturating_sub(1), Line::default());
    lines.push(Line::from(keys).dim());
    lines
}

/// Returns the main view. `selected` is an index into the board's entries.
pub fn overview(board: &Board, selected: usize, size: Size, now: Time) -> Vec<Line<'static>> {
    let scope = board.name.as_ref().map(|name| format!(" for {}", text::one_line(name))).unwrap_or_default();
    let lists_are = if scope.is_empty() { "" } else { "; the lists are only" };
    let mut lines = header(board, &format!("{}{lists_are}{scope}", text::count(board.fleet.len(), "node")), size, now);
    lines.extend(board.fleet.lines(size.width, size.height / 4));
    lines.push(Line::default());
    let Some(entry) = board.entries.get(selected) else {
        lines.push(Line::from(format!("No deletion, drain, rollout or repair is under way{scope}.")));
        return with_footer(lines, "q quit", size);
    };
    let room = size.height.saturating_sub(lines.len() + 1);
    // The lists need their rows more than the preview does.
    let preview_rows = if room >= 3 * PREVIEW_ROWS { PREVIEW_ROWS + 1 } else { 0 };
    lines.extend(lists(board, selected, Size { height: room - preview_rows, ..size }, now));
    if preview_rows > 0 {
        lines.resize(size.height - 1 - preview_rows, Line::default());
        lines.push(Line::from("─".repeat(size.width)).dim());
        let by = entry.requested_by.as_ref().map(|requester| format!(" ({requester})")).unwrap_or_default();
        let preview = wrapped(&format!("{}{by}: {}", entry.name, entry.message), size.width);
        lines.extend(preview.into_iter().take(PREVIEW_ROWS).map(Line::from));
    }
    with_footer(lines, "q quit   Enter details and commands   Up/Down select   Tab next list", size)
}

/// Returns each section that has entries, under its heading. The sections share the rows, so that a long queue cannot
/// push the active nodes off the screen.
fn lists(board: &Board, selected: usize, size: Size, now: Time) -> Vec<Line<'static>> {
    let start_of = |section| board.entries.partition_point(|entry| entry.section() < section);
    let end_of = |section| board.entries.partition_point(|entry| entry.section() <= section);
    let mut sections: Vec<_> = Section::VARIANTS
        .iter()
        .map(|own| (*own, start_of(*own)..end_of(*own)))
        .filter(|(_, range)| !range.is_empty())
        .collect();
    if size.height < 2 * sections.len() {
        sections.retain(|(_, range)| range.contains(&selected));
    }
    let (mut shares, mut free) = (vec![0; sections.len()], size.height.saturating_sub(sections.len()));
    while free > 0 {
        let hungry = (0..sections.len()).filter(|index| shares[*index] < sections[*index].1.len());
        let Some(index) = hungry.min_by_key(|index| shares[*index]) else { break };
        (shares[index], free) = (shares[index] + 1, free - 1);
    }
    let widest = |text: fn(&Entry) -> usize| board.entries.iter().map(text).max().unwrap_or_default();
    let columns = Columns {
        name: widest(|entry| entry.name.len()).clamp(8, (size.width / 4).max(8)),
        stage: widest(|entry| stage(entry).len()).clamp(5, (size.width / 5).max(5)),
        requester: if size.width >= WIDE {
            widest(|entry| entry.requested_by.as_ref().map_or(0, String::len)).min(28)
        } else {
            0
        },
    };
    let mut lines = Vec::new();
    for ((section, range), share) in sections.into_iter().zip(shares) {
        let first =
            if range.contains(&selected) { (selected + 1).saturating_sub(share).max(range.start) } else { range.start };
        let count = if share < range.len() {
            format!("{}-{} of {}", first - range.start + 1, first - range.start + share, range.len())
        } else {
            range.len().to_string()
        };
        let title = match section {
            Section::Progress => "Rollouts and policies",
            Section::Active => "Active nodes",
            Section::Queue => "Queue",
            Section::Other => "Not in service for other reasons",
        };
        lines.push(Line::from(format!("{title} ({count})")).bold());
        lines.extend(
            (first..first + share).map(|index| row(&board.entries[index], index == selected, columns, size.width, now)),
        );
    }
    lines
}

/// The widths of the columns that have text from the cluster.
#[derive(Clone, Copy)]
struct Columns {
    name: usize,
    stage: usize,
    requester: usize,
}

fn stage(entry: &Entry) -> String {
    entry.queue_position.map_or_else(|| entry.stage.clone(), |position| format!("Queued #{position}"))
}

fn row(entry: &Entry, is_selected: bool, columns: Columns, width: usize, now: Time) -> Line<'static> {
    let name_style = if is_selected { Style::new().reversed() } else { Style::new() };
    let mut line = Line::from(vec![
        Span::raw(if is_selected { ">" } else { " " }),
        Span::styled(entry.state.symbol().to_string(), entry.state.style()),
        Span::raw(" "),
        Span::styled(fit(&entry.name, columns.name), name_style),
        Span::raw(format!(" {} ", fit(&stage(entry), columns.stage))),
    ]);
    if let Some(counts) = entry.nodes {
        line.push_span(bar(counts));
    } else if matches!(entry.kind, EntryKind::Node | EntryKind::Machine) {
        let pods = entry.pods.map(|pods| format!("{}/{} pods", pods.gone(), pods.total)).unwrap_or_default();
        let age = entry.since.map(|since| output::age(since, now)).unwrap_or_default();
        line.push_span(if entry.section() == Section::Active {
            format!("{pods:>10} {age:>4} ")
        } else {
            format!("{age:>4} ")
        });
        line.extend(
            (columns.requester > 0)
                .then(|| Span::raw(fit(entry.requested_by.as_deref().unwrap_or_default(), columns.requester) + " ")),
        );
    }
    let room = width.saturating_sub(line.width());
    line.push_span(
        console::truncate_str(&text::one_line(&entry.message), room, if room > 0 { "…" } else { "" }).into_owned(),
    );
    line
}

fn bar(RolloutCounts { total, done, skipped, .. }: RolloutCounts) -> String {
    let percent = (done.saturating_add(skipped).saturating_mul(100) / total.max(1)).min(100);
    let filled = percent * BAR_WIDTH / 100;
    format!("[{}{}] {percent}% ", "#".repeat(filled), "-".repeat(BAR_WIDTH - filled))
}

/// Returns the view of one entry's details. `scroll` is the first row to show, and is corrected if it is past the end.
pub fn details(
    board: &Board,
    title: &str,
    text: &str,
    scroll: &mut usize,
    size: Size,
    now: Time,
) -> Vec<Line<'static>> {
    let mut lines = header(board, title, size, now);
    lines.push(Line::default());
    let rows: Vec<_> = text.lines().flat_map(|line| wrapped(line, size.width)).collect();
    let room = size.height.saturating_sub(lines.len() + 1);
    *scroll = rows.len().saturating_sub(room).min(*scroll);
    let keys = if *scroll + room < rows.len() {
        "Down for more   Esc back   q quit, and print this so that it can be pasted"
    } else {
        "Esc back   q quit, and print this so that it can be pasted"
    };
    lines.extend(rows.into_iter().skip(*scroll).take(room).map(Line::from));
    with_footer(lines, keys, size)
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::at;
    use proptest::prelude::*;

    use super::*;
    use crate::cli::status::watch::{board::State, map::Fleet};

    proptest! {
        #![proptest_config(decant_rules::fixtures::seeded())]

        #[test]
        fn any_text_at_any_size_fills_the_screen_exactly_and_cannot_steer_it(
            words in prop::collection::vec(prop_oneof![any::<char>(), Just('\u{1b}'), Just('界')], 0..60),
            states in prop::collection::vec(prop::sample::select(State::VARIANTS), 0..40),
            (width, height, selected) in (0..150_usize, 1..40_usize, 0..40_usize),
        ) {
            let (words, size) = (String::from_iter(words), Size { width, height });
            let entry = |state| Entry { requested_by: Some(words.clone()), ..Entry::new(EntryKind::Node, &words, state, &words, &words) };
            let mut entries: Vec<_> = states.into_iter().map(entry).collect();
            entries.sort_by_key(Entry::section);
            let board = Board { fleet: Fleet::new(&[], &[], &[]), entries, name: Some(words.clone()), warning: Some(words.clone()) };
            let main = overview(&board, selected, size, at(0));
            let is_selection_shown = main.iter().any(|line| line.spans.len() > 1 && line.spans[0].content == ">");
            prop_assert!(is_selection_shown || selected >= board.entries.len() || height < 8);
            for lines in [main, details(&board, &words, &words, &mut 99, size, at(0))] {
                prop_assert_eq!(lines.len(), height);
                prop_assert!(!lines.iter().any(|line| line.to_string().contains(char::is_control)));
            }
        }
    }
}
