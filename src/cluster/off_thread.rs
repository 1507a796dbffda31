//! Work that takes a while, kept from the one thread that runs every reconcile.

/// The error is for a panic, which a library might have on odd input.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| format!("decant failed to work it out: {error}"))
}
