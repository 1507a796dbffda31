//! A Kubernetes Event that a decision wants recorded.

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

/// `R` is an enum of reasons.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventOf<R> {
    pub reason: R,
    pub warning: bool,
    pub message: String,
    /// Events that agree in this, their object and their reason are recorded once, even across restarts.
    pub occasion: Option<String>,
}

impl<R: Copy + Into<&'static str>> EventOf<R> {
    pub fn normal(reason: R, message: impl Into<String>) -> Self {
        Self { reason, warning: false, message: message.into(), occasion: None }
    }

    pub fn warning(reason: R, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    pub fn once_per(self, occasion: impl Into<String>) -> Self {
        Self { occasion: Some(occasion.into()), ..self }
    }

    pub fn occasion(&self) -> &str {
        self.occasion.as_deref().unwrap_or_default()
    }
}
