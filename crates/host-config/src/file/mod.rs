//! From a file of any of the three formats to its registries.

use std::{fs::File, path::Path};

use crate::{
    document::{Field, Tree},
    error::{FileError, Result},
    ignition,
    read_text::read_text,
    registries::Registries,
};

/// `None` for a file that has nothing but white space in it.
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

/// Unknown keys are ignored, so without this check any TOML file would be a registries.conf with nothing in it.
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
    if has_known_key || root.is_blank() { Ok(registries) } else { Err(FileError::Unrelated) }
}

enum Language {
    Json,
    Toml,
    Yaml,
}

impl Language {
    /// Chosen before parsing, not by trying each: YAML finds some meaning in most broken TOML and JSON.
    fn of(text: &str) -> Self {
        if text.trim_start().starts_with('{') {
            return Self::Json;
        }
        match text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')) {
            None => Self::Toml,
            Some(line) if line.starts_with('[') => Self::Toml,
            Some(line) if line.matches(['=', ':', '#']).next() == Some("=") => Self::Toml,
            Some(_) => Self::Yaml,
        }
    }
}

#[cfg(test)]
mod tests;
