//! Parsers for the flag values that several commands share. All of them ignore letter case.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use decant_api::{Duration, ParseDurationError};
use decant_core::{Result, text};
use strum::VariantArray;

/// The value of `--grace-period`, which is how long each pod gets to stop.
#[derive(Clone, Copy)]
pub enum Grace {
    /// Each pod gets its own `terminationGracePeriodSeconds`.
    Own,
    Seconds(i32),
}

pub fn grace(text: &str) -> Result<Grace, &'static str> {
    match text.parse() {
        Ok(-1) => Ok(Grace::Own),
        Ok(seconds @ 1..=315_360_000) => Ok(Grace::Seconds(seconds)),
        _ => Err("use a number of seconds from 1 to 315360000, or -1 for each pod's own"),
    }
}

pub fn dns_label(text: &str) -> Result<String, &'static str> {
    text::is_dns_label(&text.to_ascii_lowercase(), 63)
        .then(|| text.to_ascii_lowercase())
        .ok_or("use at most 63 letters, digits and inner hyphens")
}

pub fn duration(text: &str) -> Result<Duration, ParseDurationError> {
    text.to_ascii_lowercase().parse()
}

/// Parses a duration, or a number of whole days such as `7d`.
pub fn age(text: &str) -> Result<Duration, &'static str> {
    let days = text.strip_suffix(['d', 'D']).and_then(|days| days.parse::<u16>().ok());
    days.map_or_else(|| duration(text), |days| duration(&format!("{}h", u32::from(days) * 24)))
        .map_err(|_| "use a duration from 1ms to 3650d, written like 90s, 1h30m or 7d")
}

/// Returns a parser for the values of an API enum, spelled as in the API. The flag must set `ignore_case`.
pub fn choice<T: VariantArray + Copy + Into<&'static str> + Send + Sync>() -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(T::VARIANTS.iter().map(|choice| (*choice).into())).try_map(|text| {
        let found = T::VARIANTS.iter().copied().find(|choice| text.eq_ignore_ascii_case((*choice).into()));
        found.ok_or("it is not one of the possible values")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_age_may_be_in_days() {
        let ages = ["7d", "90m", "0d", "3651d", "d", "1.5d"].map(|text| super::age(text).ok().map(String::from));
        assert_eq!(ages, [Some("168h".into()), Some("1h30m".into()), None, None, None, None]);
    }
}
