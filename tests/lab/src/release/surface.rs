//! Lists the names that other programs rely on, such as CRD fields, flags, metrics and the fields of JSON output. The
//! list has one name on each line, and shows what a build exposes on the cluster that [`super::record`] sets up.
//!
//! A later build must still produce every line of a release, except for the lines that begin with `limit`. Those lines
//! describe validation: a later build may drop a limit, but must not add a limit to a released field.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use serde_json::Value;

use crate::{Lab, controller::Controller, objects::Object};

pub fn surface(lab: &Lab, decant: &Path, controller: &Controller) -> Result<BTreeSet<String>> {
    let run = |arguments: &str| {
        Ok(String::from_utf8(lab.command(decant, &lab.kubeconfig).args(arguments.split(' ')).output()?.stdout)?)
    };
    let mut names = BTreeSet::new();
    for crd in serde_saphyr::from_multiple::<Value>(&run("crds")?)? {
        kind(&mut names, &crd);
    }
    commands(&mut names, "", &run("-h")?, &run)?;
    metrics(&mut names, &controller.get("/metrics")?.1);
    for arguments in
        ["status", "history", "plan blocked", "adopt third --dry-run --protect", "needs-drain --action none"]
    {
        let command = arguments.split(' ').next().unwrap_or_default();
        json(&mut names, &format!("json {command} "), &serde_json::from_str(&run(&format!("{arguments} -o json"))?)?);
    }
    Ok(names)
}

fn kind(names: &mut BTreeSet<String>, crd: &Value) {
    let kind = crd.text("/spec/names/kind");
    names.insert(format!("kind {kind} {} {}", crd.name(), crd.text("/spec/scope")));
    let aliases = [crd.each("/spec/names/shortNames"), crd.each("/spec/names/categories")].concat();
    names.extend(aliases.iter().map(|alias| format!("alias {kind} {alias}")));
    for version in crd.each("/spec/versions") {
        let kind = format!("{kind}.{}", version.text("/name"));
        names.extend(
            version
                .each("/additionalPrinterColumns")
                .iter()
                .map(|column| format!("column {kind} {}", column.text("/name"))),
        );
        schema(names, &kind, &version["schema"]["openAPIV3Schema"]);
    }
}

fn schema(names: &mut BTreeSet<String>, path: &str, field: &Value) {
    names.insert(format!("field {path} {}", field.text("/type")).trim_end().to_owned());
    names.extend(field.each("/enum").iter().filter_map(Value::as_str).map(|value| format!("value {path} {value}")));
    names.extend(field.get("default").map(|default| format!("default {path} {default}")));
    names.extend(field.each("/required").iter().map(|required| format!("limit {path} required {required}")));
    names.extend(
        field.each("/x-kubernetes-validations").iter().map(|rule| format!("limit {path} rule {}", rule.text("/rule"))),
    );
    for (key, value) in field.as_object().into_iter().flatten() {
        if key == "pattern" || key.starts_with("min") || key.starts_with("max") {
            names.insert(format!("limit {path} {key} {value}"));
        }
    }
    for (name, inner) in field["properties"].as_object().into_iter().flatten() {
        schema(names, &format!("{path}.{name}"), inner);
    }
    if let Some(items) = field.get("items") {
        schema(names, &format!("{path}[]"), items);
    }
}

/// Adds to `names` the flags of each subcommand that `help` lists, and recursively the flags of nested subcommands.
/// `help` is the help text of the command `parent`.
fn commands(
    names: &mut BTreeSet<String>,
    parent: &str,
    help: &str,
    run: &impl Fn(&str) -> Result<String>,
) -> Result<()> {
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in listed.filter_map(|line| line.split_whitespace().next()).filter(|command| *command != "help") {
        let command = format!("{parent}{command}");
        let help = run(&format!("{command} -h"))?;
        commands(names, &format!("{command} "), &help, run)?;
        // In the help text, an option's entry starts within the first few columns, and the option's description is
        // indented further.
        for entry in help.replace("\n      --", "\n  --").split("\n  -").skip(1) {
            let entry = format!(
                "-{}",
                entry.split("\n\n").next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
            );
            // The value is cut off, because a flag that gains an optional value, as in `--flag[=<VALUE>]`, is still the
            // same flag.
            let flags: Vec<_> = entry
                .split(' ')
                .take_while(|word| word.starts_with('-'))
                .filter_map(|flag| flag.split([',', '[', '=']).next())
                .collect();
            names.extend(flags.iter().map(|flag| format!("flag {command} {flag}")));
            for aspect in ["env", "default", "possible values"] {
                let values = entry.split_once(&format!("[{aspect}: ")).and_then(|(_, rest)| rest.split(']').next());
                let values = values.into_iter().flat_map(|values| values.split(", "));
                names.extend(values.map(|value| format!("flag {command} {} {aspect} {value}", flags[flags.len() - 1])));
            }
        }
    }
    Ok(())
}

fn metrics(names: &mut BTreeSet<String>, exposed: &str) {
    for line in exposed.lines() {
        if let Some(family) = line.strip_prefix("# TYPE ") {
            names.insert(format!("metric {family}"));
        } else if let Some((series, labels)) = line.split_once('{').filter(|_| !line.starts_with('#')) {
            let labels = labels.split(',').filter_map(|label| Some(label.split_once('=')?.0));
            names.extend(labels.map(|label| format!("label {series} {label}")));
        }
    }
}

fn json(names: &mut BTreeSet<String>, path: &str, value: &Value) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| json(names, &format!("{path}[]"), item)),
        Value::Object(fields) => {
            for (name, field) in fields {
                let path = format!("{path}.{name}");
                json(names, &path, field);
                names.insert(path);
            }
        }
        _ => {}
    }
}
