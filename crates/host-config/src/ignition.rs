//! Extracts `registries.conf` from an Ignition config, or from an OpenShift MachineConfig that contains such a config.
//!
//! Nothing is fetched. A config that takes the file's contents from anywhere but an inline data URL is an error,
//! because the contents cannot be known here. Such a config is refused as `FileError::Incomplete`, or as
//! `FileError::Remote` if the source is another kind of URL.
//!
//! Ignition is the tool that writes a CoreOS host's files from a JSON config. The `path` of a `Field`, as in
//! `entry.path`, is a position in the document, such as `storage.links[0]`. A path on the host is read with
//! `entry.get("path")`.

use std::path::Path;

use data_url::DataUrl;
use flate2::read::MultiGzDecoder;

use crate::{
    document::{Field, only},
    error::{FileError, Result, excerpt},
    read_text::read_text,
    registries::Registries,
};

pub const REGISTRIES_PATH: &str = "/etc/containers/registries.conf";

/// Returns the registries that `object` configures. `object` is an Ignition config, a MachineConfig, or a list with
/// exactly one item. A config that does not write `registries.conf` yields an empty configuration.
pub fn registries(object: &Field) -> Result<Registries> {
    match object.get("kind")?.text()? {
        "List" | "MachineConfigList" => registries(&only(object.get("items")?.items()?)?),
        "MachineConfig" => in_machine_config(object),
        "" if object.get("ignition")?.is_present() => in_config(object),
        _ => Err(FileError::Unrelated),
    }
}

fn in_machine_config(object: &Field) -> Result<Registries> {
    let spec = object.get("spec")?;
    if !spec.is_present() {
        return Err(spec.expected("set"));
    }
    // A MachineConfig that only sets kernel arguments or the like has no Ignition config. Its `spec.config` is then
    // blank, which means absent, null or an empty table.
    let config = spec.get("config")?;
    if config.is_blank() { Ok(Registries::default()) } else { in_config(&config) }
}

fn in_config(config: &Field) -> Result<Registries> {
    check_header(&config.get("ignition")?)?;
    let storage = config.get("storage")?;
    // If `registries.conf` is a link, its contents are in another file, and if it is a directory, it has no contents.
    // The config does not show the registries in either case, and ignoring the entry would pass for having none.
    for kind in ["links", "directories"] {
        if let Some(entry) = find_entry(&storage.get(kind)?)? {
            return Err(FileError::Incomplete(entry.path));
        }
    }
    match find_entry(&storage.get("files")?)? {
        // A config that does not write the file configures no registries. Comparing it with a config that does write
        // the file therefore shows every registry as added or removed.
        None => Ok(Registries::default()),
        Some(file) => contents(&file)
            .and_then(|text| Registries::parse(&text))
            .map_err(|error| FileError::Embedded { path: REGISTRIES_PATH, cause: error.into() }),
    }
}

/// Fails unless the config is of version 3, and neither merges in nor is replaced by another config.
fn check_header(ignition: &Field) -> Result<()> {
    let version = ignition.get("version")?.required_text()?;
    if !version.starts_with("3.") {
        return Err(FileError::IgnitionVersion(excerpt(version)));
    }
    let others = ignition.get("config")?;
    refuse_any(others.get("merge")?)?;
    // A program that serializes Ignition's config types may write `replace` with nothing in it, such as
    // `{"verification": {}}`. Only a `source` means that another config replaces this config.
    let replace = others.get("replace")?;
    if replace.get("source")?.text()?.is_empty() { Ok(()) } else { Err(FileError::Incomplete(replace.path)) }
}

/// Fails if `additions`, a `merge` or an `append` list, has any entry, because decant does not combine contents.
fn refuse_any(additions: Field) -> Result<()> {
    if additions.items()?.is_empty() { Ok(()) } else { Err(FileError::Incomplete(additions.path)) }
}

/// Finds the entry for `registries.conf` in a list of files, links or directories.
fn find_entry<'a>(entries: &Field<'a>) -> Result<Option<Field<'a>>> {
    let mut found = None;
    for entry in entries.items()? {
        let is_wanted = Path::new(entry.get("path")?.required_text()?) == Path::new(REGISTRIES_PATH);
        if is_wanted && found.replace(entry).is_some() {
            return Err(FileError::Duplicate(REGISTRIES_PATH.to_owned()));
        }
    }
    Ok(found)
}

fn contents(file: &Field) -> Result<String> {
    refuse_any(file.get("append")?)?;
    let contents = file.get("contents")?;
    // With no source, Ignition keeps whatever the host has, which cannot be known here.
    let bytes = decode(contents.get("source")?.required_text()?)?;
    let compression = contents.get("compression")?;
    match compression.text()? {
        "" => read_text(bytes.as_slice(), FileError::Io),
        "gzip" => read_text(MultiGzDecoder::new(bytes.as_slice()), FileError::Gzip),
        _ => Err(compression.expected("\"gzip\" or empty")),
    }
}

fn decode(source: &str) -> Result<Vec<u8>> {
    let url = DataUrl::process(source).map_err(|error| match error {
        data_url::DataUrlError::NotADataUrl => FileError::Remote,
        data_url::DataUrlError::NoComma => FileError::DataUrl("has no comma"),
    })?;
    // URL parsing drops line breaks and everything after a `#`, which would silently lose registries.
    let (header, body) = source.trim().split_once(',').unwrap_or_default();
    let is_base64 = header.to_ascii_lowercase().ends_with(";base64");
    if body.contains('#') || (!is_base64 && body.contains(['\n', '\r'])) {
        return Err(FileError::DataUrl("has a # or a line break that is not percent-encoded"));
    }
    url.decode_to_vec().map(|(bytes, _)| bytes).map_err(|_| FileError::DataUrl("has invalid base64"))
}
