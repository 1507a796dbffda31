//! What the unit tests of every crate share.
#![allow(clippy::unwrap_used, reason = "only tests use this module")]

pub use json_patch::merge;
use proptest::test_runner::{Config, RngSeed};

use crate::Time;

/// Property tests are repeatable. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.
pub fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}

/// Seconds after the fixtures were created.
pub fn at(seconds: i64) -> Time {
    Time::from_timestamp(1_800_000_000 + seconds, 0).unwrap()
}
