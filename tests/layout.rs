//! Imports point one way, as docs/architecture.md says.

use std::{collections::BTreeSet, fs, path::Path};

/// A module may import those in later rows.
const LAYERS: [&[&str]; 9] = [
    &["cli"],
    &["drain", "machine", "protocols", "host_config"],
    &["request"],
    &["pods"],
    &["policy"],
    &["cluster"],
    &["api", "telemetry"],
    &["text"],
    &["fixtures"],
];

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} has no layer"))
}

fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// The first segment of each path that starts at the crate's root.
fn imports(source: &str) -> BTreeSet<String> {
    let mut modules = BTreeSet::new();
    for path in source.split("crate::").skip(1) {
        let mut depth = 0;
        let outermost = path.chars().map_while(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            (depth > 0).then_some(if depth == 1 && c != '{' { c } else { ' ' })
        });
        let list = if path.starts_with('{') { outermost.collect() } else { path.replace(',', " ") };
        let first_word =
            |item: &str| item.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect::<String>();
        modules.extend(list.split(',').map(first_word).filter(|module| !module.is_empty()));
    }
    modules
}

#[test]
fn imports_point_down_the_layers() {
    assert_eq!(Vec::from_iter(imports("use crate::{a::{x, y}, b}; crate::c::z(1, d)")), ["a", "b", "c"]);
    for entry in fs::read_dir(decant_lab::repository().join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !["lib", "main", "fixtures"].contains(&module) {
            for import in imports(&source(&path)) {
                assert!(import == module || layer(&import) > layer(module), "{module} imports {import}");
            }
        }
    }
}
