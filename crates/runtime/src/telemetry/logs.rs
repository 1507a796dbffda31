//! Sets up the process's log output, as text for people or as JSON for log collectors.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Sends decant's own logs to standard error. The logs of libraries are dropped, because their errors reach decant as
/// return values.
pub fn init(format: LogFormat, level: Level) {
    let registry = tracing_subscriber::registry().with(Targets::new().with_target("decant", level));
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    // This fails only if a program that embeds decant has installed its own subscriber, which then gets the logs.
    let _ = match format {
        LogFormat::Text => registry.with(layer.with_ansi(colour)).try_init(),
        LogFormat::Json => registry.with(layer.json().flatten_event(true).with_current_span(false)).try_init(),
    };
}
