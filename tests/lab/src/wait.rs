//! Waiting on conditions.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// Only a failure takes this long. It is generous, since many control planes may share two cores.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn until<T>(what: &str, check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    until_after(Duration::ZERO, what, check)
}

/// For something that may rightly take `delay`.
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
