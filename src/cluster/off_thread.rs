//! Runs CPU-heavy work, such as the evaluation of a CEL expression, on Tokio's blocking threads. All of decant's
//! reconciles share one thread, so such work would otherwise delay every one of them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use decant_rules::expression::IsLate;

/// The time limit for evaluating an expression for one node, over all the objects that the expression examines.
const LONGEST_EVALUATION: Duration = Duration::from_secs(2);

/// Runs `evaluate` on another thread, and passes it a function that says when its time is up. `evaluate` returns why an
/// expression is not satisfied, or `None` if it is. A panic counts as not satisfied.
pub async fn evaluate_off_thread(evaluate: impl FnOnce(IsLate) -> Option<String> + Send + 'static) -> Option<String> {
    let deadline = Instant::now() + LONGEST_EVALUATION;
    off_thread(move || evaluate(Arc::new(move || Instant::now() > deadline))).await.unwrap_or_else(Some)
}

/// Runs `work` on another thread. `Err` is a message about a panic, which a library might have on odd input.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| format!("an internal computation of decant failed: {error}"))
}
