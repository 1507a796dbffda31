//! A Kubernetes Event as plain data.
//!
//! The functions that make decisions do no I/O, so they return the events that they want recorded. The `Recorder` in
//! the `decant-runtime` crate sends those events to the API server.

use crate::{cached::Cached, custom::Custom, query::Query};

/// A kind that events can be about.
pub trait HasEvents: Cached {
    fn kind() -> Query;
}

impl<T: Custom> HasEvents for T {
    fn kind() -> Query {
        Query::of::<T>()
    }
}

/// An Event that has yet to be recorded. `R` is the enum of the possible reasons.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventOf<R> {
    pub reason: R,
    pub warning: bool,
    pub message: String,
    /// A key for deduplication. Events with the same occasion, object and reason are recorded only once, even across
    /// restarts. With `None`, the event is recorded every time.
    pub occasion: Option<String>,
}

impl<R: Copy + Into<&'static str>> EventOf<R> {
    pub fn normal(reason: R, message: impl Into<String>) -> Self {
        Self { reason, warning: false, message: message.into(), occasion: None }
    }

    pub fn warning(reason: R, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    /// Has the event recorded only once for this `occasion`.
    pub fn once_per(self, occasion: impl Into<String>) -> Self {
        Self { occasion: Some(occasion.into()), ..self }
    }

    pub fn occasion(&self) -> &str {
        self.occasion.as_deref().unwrap_or_default()
    }
}
