//! Parsers of flag values. All ignore letter case.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

use crate::api::{Duration, ParseDurationError};

/// The `--name` of a hold, unless one is given.
pub const DEFAULT_HOLD: &str = "manual";

/// How long each pod gets to stop.
#[derive(Clone, Copy)]
pub enum Grace {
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
    is_dns_label(&text.to_ascii_lowercase(), 63)
        .then(|| text.to_ascii_lowercase())
        .ok_or("use at most 63 letters, digits and inner hyphens")
}

fn is_dns_label(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && text.trim_matches('-') == text
}

/// Whether a Node or one of decant's objects could have this name. Anything else must not get into a URL.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_dns_label(label, 253))
}

pub fn duration(text: &str) -> Result<Duration, ParseDurationError> {
    text.to_ascii_lowercase().parse()
}

/// One of a field's choices, spelled as in the API. The flag must set `ignore_case`.
pub fn choice<T: VariantArray + Copy + Default + Into<&'static str> + Send + Sync>() -> impl TypedValueParser<Value = T>
{
    PossibleValuesParser::new(T::VARIANTS.iter().map(|choice| (*choice).into())).map(|text| {
        T::VARIANTS.iter().copied().find(|choice| text.eq_ignore_ascii_case((*choice).into())).unwrap_or_default()
    })
}
