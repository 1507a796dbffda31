//! From a file of any of the three formats to its registries.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::{
    document::{Field, Node},
    error::{Error, Result},
    ignition,
    registries::Registries,
};

const LIMIT_MIB: u64 = 16;

/// `None` for a file that has nothing but white space in it.
pub fn read(path: &Path) -> Result<Option<Registries>> {
    let text = read_text(File::open(path)?, Error::Io)?;
    (!text.trim().is_empty()).then(|| parse(&text)).transpose()
}

/// Counts bytes as they come, since pipes, devices and gzip streams have no size to ask for.
pub fn read_text(source: impl Read, on_error: fn(io::Error) -> Error) -> Result<String> {
    let mut bytes = Vec::new();
    let mut source = source.take((LIMIT_MIB << 20) + 1);
    source.read_to_end(&mut bytes).map_err(on_error)?;
    if source.limit() == 0 {
        return Err(Error::TooLarge(LIMIT_MIB));
    }
    let text = match bytes.as_slice() {
        // Windows PowerShell redirects output as UTF-16.
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    text.filter(|text| !text.contains('\0')).ok_or(Error::NotText)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).map(std::result::Result::ok).collect()
}

fn parse(text: &str) -> Result<Registries> {
    match Language::of(text) {
        Language::Json => ignition::registries(&Node::from_json(text)?.root()),
        Language::Yaml => ignition::registries(&Node::from_yaml(text)?.root()),
        Language::Toml => bare_registries(&Node::from_toml(text)?.root()),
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
    if has_known_key || root.is_blank() { Ok(registries) } else { Err(Error::Unrelated) }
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
