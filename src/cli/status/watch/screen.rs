//! Runs the full-screen view of `decant status --watch`: takes over the terminal, reads the keys, and gives the terminal
//! back however the command ends.

use std::{io, time::Duration};

use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use decant_runtime::clock;
use futures::{StreamExt, future::select_all};
use ratatui::{DefaultTerminal, text::Text};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep_until},
};

use super::{
    board::{Board, Entry, EntryKind},
    draw::{self, Size},
    feed::Feed,
};
use crate::cli::{
    failure::{Failure, Outcome},
    output,
};

/// The board is built again at most this often, so that keys stay responsive in a large, busy cluster.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const PAGE: isize = 10;

/// The terminal in raw mode and on its alternate screen. Dropping this restores the terminal, and so does a panic.
struct Screen(DefaultTerminal);

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.0.show_cursor();
        let _ = ratatui::try_restore();
    }
}

/// What the user has chosen to look at.
#[derive(Default)]
struct View {
    /// The entry that the user has selected, which stays selected when it moves. Until then, the entry that most
    /// deserves attention is selected.
    chosen: Option<(EntryKind, String)>,
    /// The place of the selected entry on the board, which is kept if that entry ends.
    place: usize,
    details: Option<Details>,
}

struct Details {
    text: String,
    scroll: usize,
}

/// Shows the screen until the user quits or a signal arrives.
pub async fn show(feed: &Feed<'_>) -> Outcome {
    let details = run(feed).await.map_err(|error| Failure::NotDone(format!("cannot use the terminal: {error}")))?;
    // The screen breaks long commands into rows, so the details are printed again in a form that can be pasted.
    details.map_or(Ok(()), |details| output::print(&details.text))
}

/// Returns the details that were open when the user quit.
async fn run(feed: &Feed<'_>) -> io::Result<Option<Details>> {
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup(), SignalKind::quit()];
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    let mut screen = Screen(ratatui::try_init().inspect_err(|_| _ = ratatui::try_restore())?);
    let (mut events, mut changes, mut view) = (EventStream::new(), feed.changes(), View::default());
    let (mut board, mut built_at) = (feed.board(), Instant::now());
    view.follow(&board, feed);
    loop {
        screen.0.draw(|frame| {
            let size = Size { width: frame.area().width.into(), height: frame.area().height.into() };
            frame.render_widget(Text::from(view.lines(&board, size)), frame.area());
        })?;
        let changed = async {
            sleep_until(built_at + SHORTEST_PAUSE).await;
            changes.next().await;
        };
        tokio::select! {
            _ = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))) => return Ok(None),
            event = events.next() => match event.transpose()? {
                Some(Event::Key(key)) if is_quit(key) => return Ok(view.details),
                Some(Event::Key(key)) if key.kind != KeyEventKind::Release => view.press(key.code, &board),
                // A resize needs only the next drawing.
                Some(_) => {}
                None => return Ok(None),
            },
            () = changed => (board, built_at) = (feed.board(), Instant::now()),
        }
        view.follow(&board, feed);
    }
}

fn is_quit(key: KeyEvent) -> bool {
    let is_with_control = key.modifiers.contains(KeyModifiers::CONTROL);
    matches!(key.code, KeyCode::Char('q' | 'Q')) || (is_with_control && matches!(key.code, KeyCode::Char('c' | 'd')))
}

impl View {
    /// Finds the selected entry on the `board`, and brings its details up to date.
    fn follow(&mut self, board: &Board, feed: &Feed) {
        let is_chosen =
            |entry: &Entry| self.chosen.as_ref().is_some_and(|(kind, name)| (entry.kind, &entry.name) == (*kind, name));
        let found = board.entries.iter().position(is_chosen);
        let most_pressing = || {
            let rank = |entry: &Entry| (entry.state, entry.kind != EntryKind::Node);
            board.entries.iter().enumerate().min_by_key(|(_, entry)| rank(entry)).map(|(place, _)| place)
        };
        let place = if self.chosen.is_some() { found } else { most_pressing() };
        self.place = place.unwrap_or(self.place).min(board.entries.len().saturating_sub(1));
        if let (Some(details), Some((kind, name))) = (&mut self.details, &self.chosen) {
            details.text = feed.details(*kind, name, found.map(|place| &board.entries[place]));
        }
    }

    fn press(&mut self, key: KeyCode, board: &Board) {
        let step = match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -PAGE,
            KeyCode::PageDown | KeyCode::Char(' ') => PAGE,
            KeyCode::Home | KeyCode::Char('g') => isize::MIN,
            KeyCode::End | KeyCode::Char('G') => isize::MAX,
            _ => 0,
        };
        match (&mut self.details, key, board.entries.get(self.place)) {
            (Some(_), KeyCode::Esc | KeyCode::Enter | KeyCode::Left | KeyCode::Backspace, _) => self.details = None,
            (Some(details), ..) => details.scroll = details.scroll.saturating_add_signed(step),
            (None, KeyCode::Enter | KeyCode::Right, Some(entry)) => {
                (self.chosen, self.details) = (Some(entry.key()), Some(Details { text: String::new(), scroll: 0 }));
            }
            (None, KeyCode::Tab, Some(entry)) => {
                let next = board.entries.iter().find(|other| other.section() > entry.section());
                self.chosen = next.or(board.entries.first()).map(Entry::key);
            }
            (None, _, Some(_)) if step != 0 => {
                self.chosen =
                    board.entries.get(self.place.saturating_add_signed(step)).or(board.entries.last()).map(Entry::key);
            }
            _ => {}
        }
    }

    fn lines(&mut self, board: &Board, size: Size) -> Vec<ratatui::text::Line<'static>> {
        match (&mut self.details, &self.chosen) {
            (Some(Details { text, scroll }), Some((kind, name))) => {
                draw::details(board, &format!("{kind} {name}"), text, scroll, size, clock::now())
            }
            _ => draw::overview(board, self.place, size, clock::now()),
        }
    }
}
