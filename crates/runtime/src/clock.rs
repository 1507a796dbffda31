//! decant's one clock. It shows the API server's time, and it advances with this host's monotonic clock.
//!
//! A step of this host's wall clock therefore changes no age and no interval. And since every replica and every command
//! takes its time from the API server, the times that they store can be compared with each other, and with those that
//! the API server stamps on objects.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use chrono::{DateTime, TimeDelta, Utc};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The largest correction that one response makes to the clock. This is enough to follow any drift, and too small to
/// disturb an interval that is being measured.
const LARGEST_CORRECTION: TimeDelta = TimeDelta::milliseconds(1);
/// The largest difference from the API server that counts as drift. A larger difference means that the API server's own
/// clock has been set.
const LARGEST_DRIFT: TimeDelta = TimeDelta::seconds(3);
/// How far the clock can be from the API server's without stepping. A response gives the time only in whole seconds.
pub const LARGEST_ERROR: TimeDelta = TimeDelta::seconds(LARGEST_DRIFT.num_seconds() + 1);
/// The clock steps only after every response for this long has differed by more than [`LARGEST_DRIFT`]. One API server
/// with a wrong clock, among several, therefore cannot move decant's clock.
const STEP_MUST_LAST: Duration = Duration::from_mins(1);

static CLOCK: LazyLock<Mutex<Clock>> = LazyLock::new(|| Mutex::new(Clock::new(Instant::now(), Utc::now())));
static STEPPED: Notify = Notify::const_new();

/// Returns the current time. Until the API server's first response, the time is based on this host's wall clock.
pub fn now() -> DateTime<Utc> {
    CLOCK.lock().at(Instant::now())
}

/// Adjusts the clock to the `Date` header of a response that has just arrived. `sent` is when the request was sent.
pub fn follow_server(date: DateTime<Utc>, sent: Instant) {
    if CLOCK.lock().follow(date, sent, Instant::now()) == Adjustment::Stepped {
        STEPPED.notify_waiters();
    }
}

/// Returns when the clock has stepped to follow a step of the API server's clock. Every time that is kept in memory is
/// wrong from then on, so the caller should discard its state and start again.
pub async fn stepped() {
    STEPPED.notified().await;
}

struct Clock {
    origin: Instant,
    time_at_origin: DateTime<Utc>,
    has_heard_from_server: bool,
    /// Since when every response has differed by more than [`LARGEST_DRIFT`].
    differs_since: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
enum Adjustment {
    Harmless,
    Stepped,
}

impl Clock {
    fn new(origin: Instant, time_at_origin: DateTime<Utc>) -> Self {
        Self { origin, time_at_origin, has_heard_from_server: false, differs_since: None }
    }

    fn at(&self, instant: Instant) -> DateTime<Utc> {
        self.time_at_origin + instant.saturating_duration_since(self.origin)
    }

    fn follow(&mut self, date: DateTime<Utc>, sent: Instant, received: Instant) -> Adjustment {
        // The header is rounded down to a second, and was written at some moment while the request was under way.
        let latest = date + Duration::from_secs(1) + received.saturating_duration_since(sent);
        let own = self.at(received);
        let error = own.clamp(date, latest) - own;
        let is_first = !std::mem::replace(&mut self.has_heard_from_server, true);
        if error.is_zero() || (error.abs() <= LARGEST_DRIFT && !is_first) {
            self.differs_since = None;
            self.time_at_origin += error.clamp(-LARGEST_CORRECTION, LARGEST_CORRECTION);
            return Adjustment::Harmless;
        }
        if !is_first && received < *self.differs_since.get_or_insert(received) + STEP_MUST_LAST {
            return Adjustment::Harmless;
        }
        (self.origin, self.time_at_origin, self.differs_since) = (received, date + TimeDelta::milliseconds(500), None);
        if is_first { Adjustment::Harmless } else { Adjustment::Stepped }
    }
}

#[cfg(test)]
mod tests {
    use decant_core::fixtures::at;

    use super::*;

    /// Feeds `responses` to a new clock. Each is the second at which it arrives, and how many seconds the API server's
    /// clock is ahead by then. Returns how many whole seconds the clock ends up ahead, and how often it stepped.
    fn after(host_is_ahead_by: i64, responses: &[(u32, i64)]) -> (i64, usize) {
        let start = Instant::now();
        let (mut clock, mut steps) = (Clock::new(start, at(host_is_ahead_by)), 0);
        for &(second, ahead) in responses {
            let instant = start + Duration::from_secs(second.into());
            steps += usize::from(clock.follow(at(i64::from(second) + ahead), instant, instant) == Adjustment::Stepped);
        }
        ((clock.at(start + Duration::from_secs(1000)) - at(1000)).num_seconds(), steps)
    }

    #[test]
    fn the_clock_is_the_api_servers_and_steps_only_when_that_has_for_a_minute() {
        for (host_is_ahead_by, responses, expected) in [
            (0, &[(0, 0), (100, 0)][..], (0, 0)),
            (600, &[(0, 0)], (0, 0)),
            (-600, &[(0, 0)], (0, 0)),
            (0, &[(0, 0), (10, 600), (69, 600)], (0, 0)),
            (0, &[(0, 0), (10, 600), (70, 600), (200, 600)], (600, 1)),
            (0, &[(0, 0), (10, -600), (70, -600)], (-599, 1)),
            (0, &[(0, 0), (10, 600), (40, 0), (70, 600), (100, 0), (130, 600)], (0, 0)),
            (0, &[(0, 0), (10, 2), (500, 2)], (0, 0)),
        ] {
            assert_eq!(after(host_is_ahead_by, responses), expected, "{host_is_ahead_by} {responses:?}");
        }
    }

    #[test]
    fn drift_is_followed_without_a_step() {
        let responses: Vec<_> = [(0, 0)].into_iter().chain(std::iter::repeat_n((10, 2), 3000)).collect();
        assert_eq!(after(0, &responses), (2, 0));
    }
}
