//! Reads a host's registry configuration from a file that was passed to `decant needs-drain`.
//!
//! The file may be a `registries.conf` in TOML, or an Ignition config or a MachineConfig in JSON or YAML. The format is
//! detected from the contents.

use std::{fs::File, path::Path};

use crate::{
    document::{Field, Tree},
    error::{FileError, Result},
    ignition,
    read_text::read_text,
    registries::Registries,
};

/// Reads the registry configuration in the file at `path`. Returns `None` if the file contains only white space.
pub fn read(path: &Path) -> Result<Option<Registries>> {
    let text = read_text(File::open(path)?, FileError::Io)?;
    (!text.trim().is_empty()).then(|| parse(&text)).transpose()
}

fn parse(text: &str) -> Result<Registries> {
    match Language::of(text) {
        Language::Json => ignition::registries(&Tree::from_json(text)?.root()),
        Language::Yaml => ignition::registries(&Tree::from_yaml(text)?.root()),
        Language::Toml => bare_registries(&Tree::from_toml(text)?.root()),
    }
}

/// Parses a plain `registries.conf`, which must be empty or have at least one known key. Unknown keys are ignored, so
/// without that check any TOML file would pass for an empty configuration.
fn bare_registries(root: &Field) -> Result<Registries> {
    const KEYS: [&str; 6] = [
        "additional-layer-store-auth-helper",
        "aliases",
        "credential-helpers",
        "registry",
        "short-name-mode",
        "unqualified-search-registries",
    ];
    let registries = Registries::from_document(root)?;
    let has_known_key = KEYS.iter().any(|key| root.get(key).is_ok_and(|field| field.is_present()));
    // A blank root is a file with no keys at all, such as a file that has only comments.
    if has_known_key || root.is_blank() { Ok(registries) } else { Err(FileError::Unrelated) }
}

enum Language {
    Json,
    Toml,
    Yaml,
}

impl Language {
    /// Detects the language from the start of `text`. Trying each parser in turn would hide errors, because most broken
    /// TOML and JSON is still valid YAML.
    fn of(text: &str) -> Self {
        if text.trim_start().starts_with('{') {
            return Self::Json;
        }
        match text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')) {
            None => Self::Toml,
            Some(line) if line.starts_with('[') => Self::Toml,
            // A TOML line has `=` after its key, whereas a YAML line has `:`. A `#` starts a comment in both.
            Some(line) if line.matches(['=', ':', '#']).next() == Some("=") => Self::Toml,
            Some(_) => Self::Yaml,
        }
    }
}

#[cfg(test)]
mod tests;
