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
    /// The key by which repeats are recognized, which [`EventOf::once_per`] sets. With `None`, a new Event is created
    /// every time.
    pub occasion: Option<String>,
}

impl<R: Copy + Into<&'static str>> EventOf<R> {
    pub fn normal(reason: R, message: impl Into<String>) -> Self {
        Self { reason, warning: false, message: message.into(), occasion: None }
    }

    pub fn warning(reason: R, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    /// Makes repeats with the same object, reason and `occasion` create no further Event, whatever their message.
    ///
    /// Those three determine the Event's name, so the API server rejects a repeat, even after decant restarts. That
    /// lasts until the first Event expires, which by default takes an hour. Each repeat is still logged and still costs
    /// a request.
    pub fn once_per(self, occasion: impl Into<String>) -> Self {
        Self { occasion: Some(occasion.into()), ..self }
    }

    /// Returns the key that [`EventOf::once_per`] set, or an empty string if there is none.
    pub fn occasion(&self) -> &str {
        self.occasion.as_deref().unwrap_or_default()
    }
}
