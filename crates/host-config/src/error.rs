//! The errors for a configuration file that `decant needs-drain` cannot read or understand.

use decant_core::text;

pub type Result<T> = std::result::Result<T, FileError>;

/// Why a file cannot be used. The caller prints each message after the file's name and a colon, so "it" in a message is
/// that file.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read it: {0}")]
    Io(#[from] std::io::Error),
    #[error("it is larger than {0} MiB")]
    TooLarge(u64),
    #[error("it has more than {most} of the characters {separators}, far more than any real file")]
    TooManyValues { most: usize, separators: &'static str },
    #[error("it is not text in UTF-8, or in UTF-16 with a byte-order mark")]
    NotText,
    #[error("invalid {language}: {cause}")]
    Syntax { language: &'static str, cause: String },
    #[error("{field} must be {expected}")]
    Expected { field: String, expected: &'static str },
    #[error("{0} is given more than once")]
    Duplicate(String),
    #[error("it is not a registries.conf, an Ignition config or a MachineConfig")]
    Unrelated,
    #[error("it holds {0} objects; give exactly one, such as the pool's rendered MachineConfig")]
    NotOne(usize),
    #[error("it is in the v1 registries format; convert it to [[registry]] tables")]
    RegistriesV1,
    #[error("Ignition version {0:?} is not supported; convert it to version 3")]
    IgnitionVersion(String),
    #[error("{0} brings in contents from elsewhere; give a config that has the whole file in it")]
    Incomplete(String),
    #[error("its source is not a data URL, and nothing is fetched")]
    Remote,
    #[error("its data URL {0}")]
    DataUrl(&'static str),
    #[error("invalid gzip: {0}")]
    Gzip(std::io::Error),
    #[error("{path} in it: {cause}")]
    Embedded { path: &'static str, cause: Box<Self> },
}

/// Shortens a value from the user's input, so that it fits in a message.
pub fn excerpt(value: &str) -> String {
    text::shorten(value, 200)
}
