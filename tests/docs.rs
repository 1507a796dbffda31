//! The manual: that its references are current, its manifests apply and its example runs.

use std::{fs, path::Path};

use decant_lab::{reference, repository};

use crate::support::*;

fn files(folder: &str, extension: &str) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

#[test]
fn the_references_are_what_the_code_generates() {
    for (path, generated) in reference::pages(Path::new(DECANT)).unwrap() {
        assert!(
            fs::read_to_string(repository().join(path)).unwrap() == generated,
            "{path} has drifted; run make generate"
        );
    }
}

#[test]
fn every_sample_and_every_manifest_in_the_docs_applies() {
    let s = Scene::own();
    let read = |path| fs::read_to_string(path).unwrap();
    let mut manifests: Vec<_> = files("config/samples", "yaml").into_iter().map(read).collect();
    for page in [files("docs", "md"), files("", "md")].concat().into_iter().map(read) {
        manifests.extend(page.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap().to_owned()));
    }
    assert!(manifests.len() >= 11);
    for manifest in manifests {
        let path = s.lab.sandbox.write("manifest.yaml", &manifest).unwrap();
        s.lab.kubectl(&["apply", "--validate=strict", "-f", path.to_str().unwrap()]).unwrap();
    }
    for policy in s.lab.api.list(POLICIES).unwrap() {
        s.until(&policy, |policy| policy.is("Valid"));
    }
}

#[test]
fn the_example_hook_owner_does_its_work_before_the_drain() {
    let s = Scene::shared();
    let node = s.node("a");
    let machine = s.machine(&node, annotated(&format!("pre-drain.hook.decant.dev/{}", s.id), ""));
    let script = s.lab.sandbox.write(&s.id, "kubectl label node \"$1\" backed-up=yes").unwrap();
    let mut command = s.lab.command(&repository().join("docs/examples/hook-owner.sh"), &s.lab.kubeconfig);
    command.env("PATH", format!("{}:/usr/bin:/bin", s.lab.bin.display())).args([&s.id, "sh"]).arg(script);
    let _owner = s.lab.sandbox.spawn("hook-owner", &mut command).unwrap();
    s.remove(&machine);
    assert!(
        s.first(&node, |node| node["metadata"]["labels"]["backed-up"] == "yes") < s.first(&node, Value::is_cordoned)
    );
}
