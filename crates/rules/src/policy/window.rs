//! Works out when the maintenance windows of a DrainPolicy are open.
//!
//! A window opens at a local time of day and stays open for an elapsed duration. If a change of the clocks skips the
//! start time, the window opens at the first local time after the gap. If the start time occurs twice, the window opens
//! only the first time.

use chrono::{Datelike, TimeDelta, TimeZone};
use chrono_tz::Tz;
use decant_api::{Time, Window};

pub fn zone(window: &Window) -> Option<Tz> {
    window.time_zone.parse().ok()
}

/// Returns the times at which the window opens, from eight days before `now` to eight days after. That range is enough
/// because a window lasts for at most a week.
fn openings(window: &Window, now: Time) -> impl Iterator<Item = Time> {
    zone(window).into_iter().flat_map(move |zone| {
        let today = now.with_timezone(&zone).date_naive();
        let days = (-8..=8).map(move |offset| today + TimeDelta::days(offset));
        days.filter(|day| {
            window.days.is_empty()
                || window.days.iter().any(|listed| *listed as u32 == day.weekday().num_days_from_monday())
        })
        .filter_map(move |day| {
            // If a change of the clocks skips the start time, try each later minute, for up to a day, until one exists.
            let mut local = (0..=24 * 60).map(|minutes| day.and_time(window.start) + TimeDelta::minutes(minutes));
            local.find_map(|local| zone.from_local_datetime(&local).earliest()).map(|opens| opens.to_utc())
        })
    })
}

/// Returns when the window closes, or `None` if it is not open.
pub fn open_until(window: &Window, now: Time) -> Option<Time> {
    let closings = openings(window, now).filter(|opens| *opens <= now).map(|opens| opens + window.duration.delta());
    closings.filter(|closes| now < *closes).max()
}

pub fn is_open(window: &Window, now: Time) -> bool {
    open_until(window, now).is_some()
}

/// Returns the first opening after `now`, or `None` if there is none in the next eight days or the time zone is not
/// valid.
pub fn next_opening(window: &Window, now: Time) -> Option<Time> {
    openings(window, now).find(|opens| *opens > now)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_window_opens_by_the_local_clock_and_lasts_in_elapsed_time() {
        // In Berlin, 02:00 to 03:00 does not exist on 28 March 2027, and happens twice on 31 October.
        for (day, start, duration, zone, opens, closes) in [
            ("Sat", "01:00", "4h", "UTC", "2027-01-02T01:00", "2027-01-02T05:00"),
            ("Sun", "23:00", "3h", "UTC", "2027-01-03T23:00", "2027-01-04T02:00"),
            ("Mon", "00:30", "1h", "Europe/Berlin", "2027-01-03T23:30", "2027-01-04T00:30"),
            ("Fri", "22:00", "56h", "America/Los_Angeles", "2027-01-02T06:00", "2027-01-04T14:00"),
            ("Sun", "01:00", "4h", "Europe/Berlin", "2027-03-28T00:00", "2027-03-28T04:00"),
            ("Sun", "02:30", "1h", "Europe/Berlin", "2027-03-28T01:00", "2027-03-28T02:00"),
            ("Sun", "04:00", "1h", "Europe/Berlin", "2027-03-28T02:00", "2027-03-28T03:00"),
            ("Sun", "01:00", "4h", "Europe/Berlin", "2027-10-30T23:00", "2027-10-31T03:00"),
            ("Sun", "02:30", "20m", "Europe/Berlin", "2027-10-31T00:30", "2027-10-31T00:50"),
        ] {
            let window =
                serde_json::from_value(json!({"days": [day], "start": start, "duration": duration, "timeZone": zone}))
                    .unwrap();
            let [opens, closes] = [opens, closes].map(|time| format!("{time}:00Z").parse::<Time>().unwrap());
            let second = TimeDelta::seconds(1);
            let states = [opens - second, opens, closes - second, closes].map(|now| is_open(&window, now));
            assert_eq!(states, [false, true, true, false], "{window:?}");
            assert_eq!(next_opening(&window, opens - TimeDelta::days(3)), Some(opens), "{window:?}");
            assert!(next_opening(&window, closes).unwrap() > opens + TimeDelta::days(6), "{window:?}");
        }
    }

    #[test]
    fn without_days_it_opens_daily() {
        let window = serde_json::from_value(json!({"start": "08:00", "duration": "1h"})).unwrap();
        let now = crate::fixtures::at(0);
        assert!(is_open(&window, now));
        assert_eq!(next_opening(&window, now), Some(now + TimeDelta::days(1)));
    }
}
