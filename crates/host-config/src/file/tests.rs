//! Tests of reading registries from each supported file format, and of the errors for files that cannot be understood.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::*;
use crate::ignition::REGISTRIES_PATH;

const CONF: &str = "[[registry]]\nlocation = 'r'\n";
const CONF_BASE64: &str = "W1tyZWdpc3RyeV1dCmxvY2F0aW9uID0gJ3InCg==";

fn load(bytes: impl AsRef<[u8]>) -> Result<Registries> {
    parse(&read_text(bytes.as_ref(), FileError::Io)?)
}

fn url(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().fold("data:,".to_owned(), |url, byte| url + &format!("%{byte:02x}"))
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn ignition(patch: Value) -> String {
    let mut config = json!({"ignition": {"version": "3.4.0"}});
    decant_core::fixtures::merge(&mut config, &patch);
    config.to_string()
}

fn with_contents(source: &str, compression: &str) -> String {
    let file = json!({"path": REGISTRIES_PATH, "contents": {"source": source, "compression": compression}});
    let other = json!({"path": "/etc/motd", "contents": {"source": "https://example.invalid/motd"}});
    ignition(json!({"storage": {"files": [other, file]}}))
}

fn machine_config(config: &str) -> String {
    format!("kind: MachineConfig\nspec:\n  config: {config}\n")
}

fn assert_refused(bytes: impl AsRef<[u8]>, cause: &str) {
    let message = load(bytes).expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

#[test]
fn every_format_gives_the_same_registries() {
    let plain = with_contents(&url(CONF), "");
    let (head, tail) = CONF.split_at(13);
    for file in [
        plain.clone(),
        plain.replace("storage", "Storage").replace("/etc/containers", "/etc//containers"),
        with_contents(&format!("data:text/plain;charset=utf-8;base64,{CONF_BASE64}"), ""),
        with_contents(&format!("data:;base64,{}\n{}\n", &CONF_BASE64[..8], &CONF_BASE64[8..]), ""),
        with_contents(&url(gzip(CONF)), "gzip"),
        with_contents(&url([gzip(head), gzip(tail)].concat()), "gzip"),
        machine_config(&plain),
        machine_config(&plain).replace("spec:\n", &format!("spec:\n{}", "# off\n".repeat(500))),
        format!("# a = b\n---\n{}---\n", machine_config(&plain)),
        format!(r#"{{"kind": "List", "items": [{{"kind": "MachineConfig", "spec": {{"config": {plain}}}}}]}}"#),
    ] {
        assert_eq!(load(&file).unwrap(), Registries::parse(CONF).unwrap(), "{file}");
    }
}

#[test]
fn how_a_file_is_saved_does_not_matter() {
    let untidy = "# note: one\n\n\tlater = 2024-01-02\n[[ registry ]]\n\tnew = [1.5]\n\t\"location\"\t=\t\"r\" # two";
    let wrapped = with_contents(&url(format!("\u{feff}{untidy}")), "");
    for text in [untidy.to_owned(), machine_config(&wrapped), wrapped.replace(",\"", ",\n\t\"")] {
        let marked = format!("\u{feff}{text}");
        for bytes in [
            text.replace('\n', "\r\n").into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into_bytes(),
        ] {
            assert_eq!(load(bytes).unwrap(), Registries::parse(CONF).unwrap(), "{text}");
        }
    }
}

#[test]
fn a_config_without_the_file_is_an_empty_one() {
    for file in [
        "",
        "# nothing yet",
        "short-name-mode = 'enforcing'",
        &ignition(json!({"ignition": {"config": {"merge": [], "replace": {"verification": {}}}}})),
        &ignition(json!({"storage": {"files": [{"path": "/etc/motd"}]}})),
        &with_contents("data:,", ""),
        "kind: MachineConfig\nspec:\n  kernelArguments: [quiet]",
    ] {
        assert_eq!(load(file).unwrap(), Registries::default(), "{file}");
    }
}

#[test]
fn a_doubtful_registries_file_is_refused_bare_or_wrapped() {
    for (file, cause) in [
        ("[registries.search]\nregistries = ['a']", "v1 registries format"),
        ("\n[[registry]\n", "invalid TOML: line 2"),
        ("# old line ends\r[[registry]]\rlocation = 'r'", "invalid TOML"),
        ("[registry]\nlocation = 'r'", "registry must be a list"),
        ("registry = ['r']", "registry[0] must be a table"),
        ("[[registry]]\nblocked = true", "registry[0] must be given a prefix or a location"),
        ("registry = [{ location = 'r' }, { prefix = 'r' }]", "registry r is given more than once"),
        ("unqualified-search-registries = [1]", "unqualified-search-registries[0] must be a string"),
        (&format!("{CONF}Location = 's'"), "registry[0].location is given more than once"),
        (&format!("{CONF}blocked = 'true'"), "registry[0].blocked must be true or false"),
        (&format!("{CONF}[[registry.mirror]]"), "registry[0].mirror[0].location must be set"),
        (&format!("{CONF}mirror = [{{ location = 'm', pull-from-mirror = 'digest' }}]"), "pull-from-mirror must be"),
        (&format!("{CONF}mirror = [{{ location = 'm' }}, {{ location = 'm' }}]"), "mirror m of registry[0] is given"),
    ] {
        assert_refused(file, cause);
        assert_refused(with_contents(&url(file), ""), cause);
    }
}

#[test]
fn a_doubtful_ignition_config_is_refused_bare_or_wrapped() {
    let file = json!({"path": REGISTRIES_PATH, "contents": {"source": "data:,"}});
    let other = json!({"source": "data:,"});
    let stored = |storage| ignition(json!({"storage": storage}));
    for (config, cause) in [
        (ignition(json!({"ignition": {"version": "2.2.0"}})), r#"version "2.2.0" is not supported"#),
        (r#"{"ignition": {}}"#.to_owned(), "ignition.version must be set"),
        (ignition(json!({"ignition": {"config": {"merge": [other]}}})), "ignition.config.merge brings in"),
        (ignition(json!({"ignition": {"config": {"replace": other}}})), "ignition.config.replace brings in"),
        (stored(json!({"files": [{"path": REGISTRIES_PATH, "append": [other]}]})), "files[0].append brings in"),
        (stored(json!({"links": [{"path": REGISTRIES_PATH}]})), "storage.links[0] brings in"),
        (stored(json!({"files": [file, file]})), "registries.conf is given more than once"),
        (stored(json!({"files": file})), "storage.files must be a list"),
        (stored(json!({"files": [other]})), "files[0].path must be set"),
        (stored(json!({"files": [{"path": REGISTRIES_PATH}]})), "contents.source must be set"),
        (with_contents("https://example.invalid/r.conf", ""), "nothing is fetched"),
        (with_contents("data:text/plain", ""), "has no comma"),
        (with_contents("data:;base64,!", ""), "invalid base64"),
        (with_contents(&format!("data:,#{}", &url(CONF)[6..]), ""), "not percent-encoded"),
        (with_contents(&format!("data:,%23\n{CONF}"), ""), "not percent-encoded"),
        (with_contents(&url(CONF), "xz"), "compression must be"),
        (with_contents(&url(&gzip(CONF)[..20]), "gzip"), "invalid gzip"),
        (with_contents(&url(gzip(CONF)), ""), "not text"),
    ] {
        assert_refused(machine_config(&config), cause);
        assert_refused(config, cause);
    }
}

#[test]
fn other_documents_are_refused() {
    let unrelated = "not a registries.conf";
    let one = machine_config("{}");
    for (file, cause) in [
        ("{}", unrelated),
        ("404 page not found", unrelated),
        ("[package]\nname = 'a'", unrelated),
        ("kind: ConfigMap\nspec: {}", unrelated),
        ("variant: fcos\nversion: 1.5.0\nstorage: {}", unrelated),
        ("kind: MachineConfig", "spec must be set"),
        ("kind: List\nitems: []", "holds 0 objects"),
        ("kind: List\nitems: [{kind: MachineConfig}, {kind: MachineConfig}]", "holds 2 objects"),
        (&format!("{one}---\n{one}"), "holds 2 objects"),
        (&format!("{one}spec: {{}}"), "invalid YAML"),
        (r#"{"ignition": {"version": "3.0.0"}, "storage": {}, "storage": {}}"#, "storage is given more than once"),
        (r#"{"ignition": {"version": "3.0.0"}"#, "invalid JSON"),
        (&format!("a = {}", "[".repeat(100_000)), "invalid TOML"),
        (&format!("a: {}", "[".repeat(100_000)), "invalid YAML"),
        (&r#"{"a":"#.repeat(100_000), "invalid JSON"),
    ] {
        assert_refused(file, cause);
    }
}

#[test]
fn the_size_limit_is_exact_and_holds_after_decompression() {
    let mut bytes = vec![b'#'; 16 << 20];
    assert!(read_text(bytes.as_slice(), FileError::Io).is_ok());
    bytes.push(b'#');
    assert_refused(&bytes, "larger than 16 MiB");
    let bomb = gzip(&bytes[..1 << 20]).repeat(17);
    assert_refused(with_contents(&url(bomb), "gzip"), "registries.conf in it: it is larger than 16 MiB");
}
