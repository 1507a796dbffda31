//! The exponential backoff that decant's retries use.
//!
//! A [`Backoff`] has no state. The caller counts its own failures, and asks how long to pause after that many.

use std::time::Duration;

use chrono::TimeDelta;

/// A pause that doubles with each failure in a row, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The pause after this many failures in a row. The first failure gets the first pause.
    pub fn pause(self, failures: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(self.longest)
    }

    /// [`Backoff::pause`], as the type that is added to a point in time.
    pub fn delta(self, failures: u32) -> TimeDelta {
        TimeDelta::from_std(self.pause(failures)).unwrap_or(TimeDelta::MAX)
    }

    /// [`Backoff::pause`], changed at random by up to a quarter, so that clients which failed together do not retry
    /// together.
    pub fn jittered(self, failures: u32) -> Duration {
        self.pause(failures).mul_f64(0.75 + fastrand::f64() / 2.)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_its_limit_however_many_failures_there_are() {
        let backoff = Backoff::new(Duration::from_secs(5), Duration::from_mins(1));
        let pauses = [0, 1, 2, 3, 4, 5, 40, u32::MAX].map(|failures| backoff.pause(failures).as_secs());
        assert_eq!(pauses, [5, 5, 10, 20, 40, 60, 60, 60]);
    }
}
