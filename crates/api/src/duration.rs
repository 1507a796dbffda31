//! The type of the duration fields in decant's kinds, which users write in Go's notation, such as `90s` or `1h30m`.
//!
//! The schema's validation rule and the parser enforce the same range, from 1 ms to ten years.

use std::{borrow::Cow, fmt, str::FromStr};

use chrono::TimeDelta;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The longest duration, which is ten years. The limit ensures that adding a duration to a time cannot overflow.
const LONGEST: TimeDelta = TimeDelta::hours(87_600);

/// A positive, Go-style duration such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration(TimeDelta);

/// The error for text that is not a valid [`Duration`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a duration from 1ms to 87600h, written like 90s or 1h30m")]
pub struct ParseDurationError(String);

impl Duration {
    /// Builds a duration for a constant or a default. The range is not checked, so the caller must pass a positive
    /// number of `minutes` that is at most ten years.
    pub const fn minutes(minutes: i64) -> Self {
        Self(TimeDelta::minutes(minutes))
    }

    /// Turns a computed `delta` into a round value for a field, such as the longer timeout that the command line
    /// suggests for a drain. Fractions of a second are dropped, and the rest is rounded up to whole minutes. The result
    /// is then clamped to between one minute and ten years.
    pub fn at_least(delta: TimeDelta) -> Self {
        Self(TimeDelta::minutes((delta.num_seconds() + 59) / 60).clamp(TimeDelta::minutes(1), LONGEST))
    }

    /// Rounds `delta` to the nearest second, and clamps it to between one second and ten years.
    pub fn rounded(delta: TimeDelta) -> Self {
        let seconds = (delta.min(LONGEST) + TimeDelta::milliseconds(500)).num_seconds();
        Self(TimeDelta::seconds(seconds.max(1)))
    }

    /// Returns this duration made longer by the positive `delta`, up to ten years.
    pub fn extended_by(self, delta: TimeDelta) -> Self {
        Self((self.0 + delta.min(LONGEST)).min(LONGEST))
    }

    pub fn std(self) -> std::time::Duration {
        // The conversion fails only for a negative value, and a `Duration` is positive.
        self.0.to_std().unwrap_or_default()
    }

    pub fn delta(self) -> TimeDelta {
        self.0
    }
}

impl FromStr for Duration {
    type Err = ParseDurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<kube::core::Duration>()
            .ok()
            .filter(|parsed| !parsed.is_negative())
            .and_then(|parsed| TimeDelta::from_std(parsed.into()).ok())
            .filter(|delta| (TimeDelta::milliseconds(1)..=LONGEST).contains(delta))
            .map(|delta| Self(TimeDelta::milliseconds(delta.num_milliseconds())))
            .ok_or_else(|| ParseDurationError(text.to_owned()))
    }
}

impl TryFrom<String> for Duration {
    type Error = ParseDurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.num_milliseconds();
        for (unit, length) in [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if rest >= length {
                write!(f, "{}{unit}", rest / length)?;
                rest %= length;
            }
        }
        Ok(())
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schema_from("1ms")
    }
}

/// A [`Duration`] for a field that also accepts `0s`, which is represented as `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct DurationOrZero(pub Option<Duration>);

impl DurationOrZero {
    pub fn delta(self) -> TimeDelta {
        self.0.map_or(TimeDelta::zero(), Duration::delta)
    }
}

impl TryFrom<String> for DurationOrZero {
    type Error = ParseDurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // kube parses an empty text as zero, and an unset variable in a script must not stand for "at once".
        let is_zero = text.contains('0')
            && text
                .parse::<kube::core::Duration>()
                .is_ok_and(|parsed| std::time::Duration::from(parsed).as_millis() == 0);
        Ok(Self(if is_zero { None } else { Some(text.parse()?) }))
    }
}

impl From<DurationOrZero> for String {
    fn from(duration: DurationOrZero) -> Self {
        duration.0.map_or("0s".to_owned(), Self::from)
    }
}

impl JsonSchema for DurationOrZero {
    fn schema_name() -> Cow<'static, str> {
        "DurationOrZero".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schema_from("0s")
    }
}

/// Returns the schema of a duration field whose smallest valid value is `shortest`. The API server evaluates the rule
/// with Go's parser, while decant reads the stored text with the parser of the `kube` crate, and cannot decode an
/// object whose duration that parser rejects. The pattern is therefore stricter than either parser, and allows only
/// plain forms that both read: no sign, at most nine digits before the point and three after it, and no unit below the
/// millisecond, which is the precision that decant keeps.
fn schema_from(shortest: &str) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 32,
        "x-kubernetes-validations": [{
            "rule": format!(
                "self.matches('^([0-9]{{1,9}}([.][0-9]{{1,3}})?(ms|s|m|h))+$') \
                 && duration(self) >= duration('{shortest}') && duration(self) <= duration('87600h')"
            ),
            "message": format!("must be a duration from {shortest} to 87600h, written like 90s or 1h30m"),
        }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_durations_and_writes_them_canonically() {
        for (text, canonical) in [("90s", "1m30s"), ("1h30m", "1h30m"), ("1.5h", "1h30m"), ("1500ms", "1s500ms")] {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn refuses_everything_else() {
        for text in ["", "0", "0s", "-5m", "5", "1d", "soon", "87601h", "99999999999999999999h", "1h-5m", " 1h"] {
            assert!(text.parse::<Duration>().is_err(), "{text:?}");
        }
    }
}
