//! Work that takes a while, kept from the one thread that runs every reconcile.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use decant_rules::expression::IsLate;

/// For one node and all the objects that an expression is tried on.
const LONGEST_EVALUATION: Duration = Duration::from_secs(2);

/// `evaluate` gives an expression's objection, if it has one.
pub async fn evaluate_off_thread(evaluate: impl FnOnce(IsLate) -> Option<String> + Send + 'static) -> Option<String> {
    let deadline = Instant::now() + LONGEST_EVALUATION;
    off_thread(move || evaluate(Arc::new(move || Instant::now() > deadline))).await.unwrap_or_else(Some)
}

/// The error is for a panic, which a library might have on odd input.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| format!("decant failed to work it out: {error}"))
}
