//! `decant status --watch` keeps showing the status as it changes, and changes nothing itself.
//!
//! The `feed` keeps the objects up to date, and turns them into a `board`, whose rows come from `entries`. A terminal
//! gets the `screen`, which `draw` and `map` paint. Anything else gets `lines`.

mod board;
mod draw;
mod entries;
mod feed;
mod lines;
mod map;
mod screen;

use std::io::IsTerminal;

use self::feed::Feed;
use super::sources::Sources;
use crate::cli::{connection::Connection, failure::Outcome, output::OutputFormat};

/// Runs until the user ends the command. With a `name`, only what concerns that node or object is shown.
pub async fn run(
    connection: &Connection,
    sources: Sources,
    name: Option<String>,
    format: Option<OutputFormat>,
) -> Outcome {
    let feed = Feed::open(connection, sources, name).await?;
    let can_draw = std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let show = async {
        if can_draw && format.is_none() { screen::show(&feed).await } else { lines::print(&feed, format).await }
    };
    tokio::select! {
        outcome = show => outcome,
        never = feed.follow() => match never {},
    }
}
