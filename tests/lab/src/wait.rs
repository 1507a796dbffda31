//! Polls until a condition is true, so that a test does not have to sleep for a fixed time.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// How long a wait lasts before it times out. Only a failing test waits this long. The limit is generous, because many
/// control planes may share two CPU cores.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Calls `check` repeatedly until it returns a value or an error, or until [`PATIENCE`] has passed. `what` names the
/// awaited condition in the timeout error.
pub fn until<T>(what: &str, check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    until_after(Duration::ZERO, what, check)
}

/// Waits as [`until`] does, for a condition that may legitimately take `delay` to become true. The timeout is longer by
/// `delay`.
pub fn until_after<T>(delay: Duration, what: &str, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = check()? {
            return Ok(found);
        }
        if started.elapsed() > delay + PATIENCE {
            bail!("timed out waiting for {what}");
        }
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(150)));
    }
}

/// What a check of a job with several steps has found.
pub enum Progress<T> {
    /// The job is under way, and this many of its steps are done.
    Reached(usize),
    Ended(T),
}

/// Waits for a job whose steps follow one another, such as the nodes of a rollout. Each step gets [`PATIENCE`] to
/// itself, so the wait times out only if the job stops advancing, and not because the machine is slow.
pub fn while_it_advances<T>(what: &str, mut check: impl FnMut() -> Result<Progress<T>>) -> Result<T> {
    let mut furthest = 0;
    loop {
        let is_news = |found: &Progress<T>| !matches!(found, Progress::Reached(steps) if *steps <= furthest);
        match until(&format!("{what}, after {furthest} steps"), || Ok(Some(check()?).filter(is_news)))? {
            Progress::Reached(steps) => furthest = steps,
            Progress::Ended(result) => return Ok(result),
        }
    }
}
