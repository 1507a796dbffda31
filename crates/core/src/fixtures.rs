//! Helpers that the unit tests of every crate share. Other crates get them through the feature `fixtures`.
#![allow(clippy::unwrap_used, reason = "only tests use this module")]

pub use json_patch::merge;
use proptest::test_runner::{Config, RngSeed};

use crate::Time;

/// Returns a configuration with a fixed seed, so that property tests are repeatable. Set `PROPTEST_RNG_SEED` and
/// `PROPTEST_CASES` to try other cases.
pub fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}

/// Returns the time that is `seconds` after the fixed moment at which test objects are created.
pub fn at(seconds: i64) -> Time {
    Time::from_timestamp(1_800_000_000 + seconds, 0).unwrap()
}
