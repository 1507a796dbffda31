//! The Helm chart, `decant manifests` and a release's files, which all install what kustomize does.

use std::{collections::BTreeMap, fs, path::Path};

use decant_lab::{binaries::Package, repository};

use crate::support::*;

fn shell(s: &Scene, script: &str) -> Ran {
    s.shell(&format!("PATH={}:$PATH; {script}", Package::Helm.find().unwrap().display())).output().unwrap().into()
}

/// By kind, namespace and name, without what only Helm has or lacks.
fn objects_of(s: &Scene, script: &str) -> BTreeMap<String, Value> {
    let all: Vec<Value> = serde_saphyr::from_multiple(&shell(s, script).ok()).unwrap();
    let all = all.into_iter().filter(|object| object["kind"] != "Namespace" || object.name() == "decant-jobs");
    let plain = |object: Value| match object.text("/kind") {
        "CustomResourceDefinition" => object.with(json!({"metadata": {"annotations": null}})),
        _ => object,
    };
    all.map(|object| (object.path(), plain(object))).collect()
}

#[track_caller]
fn assert_same(a: &BTreeMap<String, Value>, b: &BTreeMap<String, Value>) {
    assert_eq!(a.keys().collect::<Vec<_>>(), b.keys().collect::<Vec<_>>());
    for (path, object) in a {
        // One writes 1.0 where another writes 1.
        let changes = json!(json_patch::diff(object, &b[path]));
        let is_real = |change: &&Value| {
            change["value"]
                .as_f64()
                .is_none_or(|new| object.pointer(change.text("/path")).and_then(Value::as_f64) != Some(new))
        };
        assert_eq!(changes.each("").iter().find(is_real), None, "{path}");
    }
}

#[test]
fn the_chart_and_the_binary_have_the_objects_of_each_overlay() {
    let s = Scene::shared();
    for (folders, values, flags) in [
        (".", "surge=false", ""),
        (". surge rollouts monitoring", "surge=true,rollouts=true,monitoring=true", "--surge --rollouts --monitoring"),
        ("assist", "assist=true,surge=true", "--assist"),
        ("cluster-api", "clusterAPI=true", "--cluster-api"),
        ("openshift", "openshift=true", "--openshift"),
    ] {
        let by_kustomize =
            objects_of(&s, &format!("for each in {folders}; do kubectl kustomize config/$each; echo ---; done"));
        assert_same(
            &by_kustomize,
            &objects_of(&s, &format!("helm template decant config/chart -n decant-system --set {values}")),
        );
        assert_same(&by_kustomize, &objects_of(&s, &format!("decant manifests {flags}")));
    }
    let values = "image=a/b:1,machineCRD=false,clusterAPI=true,monitoring=true,rollouts=true,assist=true";
    let elsewhere = objects_of(
        &s,
        "decant manifests -n 123 --image a/b:1 --no-machine-crd --cluster-api --monitoring --rollouts --assist",
    );
    assert_same(&elsewhere, &objects_of(&s, &format!("helm template decant config/chart -n 123 --set {values}")));
    assert!(
        !json!(elsewhere).to_string().contains("decant-system")
            && !json!(elsewhere.keys().collect::<Vec<_>>()).to_string().contains("machines.")
    );
    for script in ["decant manifests -n kube-system", "helm template decant config/chart -n kube-system"] {
        let printed = shell(&s, script).ok();
        assert!(!printed.contains("kind: ResourceQuota") && !printed.contains("kind: Namespace\n"), "{script}");
    }
    assert_contains(&shell(&s, "helm template decant config/chart --set surg=true").stderr, "surg");
    snapshot!("manifests", s.decant(&["manifests", "--surge", "--only-overlays", "-n", "ops"]).ok());
}

#[test]
fn the_charts_common_values_reach_the_controller_and_cannot_break_its_selector() {
    let s = Scene::shared();
    let values = json!({
        "env": [{"name": "DECANT_LISTEN", "value": "[::]:8080"}, {"name": "TZ", "value": "UTC"}],
        "podLabels": {"team": "ops", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"example.com/scrape": "true"},
        "priorityClassName": "high",
        "affinity": {"podAffinity": {}},
        "serviceAccount": {"annotations": {"example.com/role": "reader"}},
        "extraVolumes": [{"name": "token", "secret": {"secretName": "prometheus"}}],
        "extraVolumeMounts": [{"name": "token", "mountPath": "/token"}],
    });
    let objects = objects_of(&s, &format!("echo '{values}' | helm template decant config/chart -n ops -f -"));
    let of_kind = |kind: &str| objects.values().find(|object| object["kind"] == kind).unwrap();
    let pod = &of_kind("Deployment")["spec"]["template"];
    let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    let variables: Vec<_> = container.each("/env").iter().map(|variable| variable.text("/name")).collect();
    assert_eq!(variables, ["DECANT_NAMESPACE", "DECANT_LOG_FORMAT", "DECANT_LISTEN", "TZ"]);
    assert_eq!(pod["metadata"]["labels"], json!({"team": "ops", "app.kubernetes.io/name": "decant"}));
    assert!(spec["affinity"]["podAntiAffinity"].is_object() && spec["affinity"]["podAffinity"].is_object());
    for (found, key) in [
        (&container["env"][2], "/env/0"),
        (&pod["metadata"]["annotations"], "/podAnnotations"),
        (&spec["priorityClassName"], "/priorityClassName"),
        (&spec["volumes"], "/extraVolumes"),
        (&container["volumeMounts"], "/extraVolumeMounts"),
        (&of_kind("ServiceAccount")["metadata"]["annotations"], "/serviceAccount/annotations"),
    ] {
        assert_eq!(Some(found), values.pointer(key));
    }

    let values = values.clone().with(json!({"notifications": {"secretName": "chat", "secretKey": "hook"}}));
    let objects = objects_of(&s, &format!("echo '{values}' | helm template decant config/chart -n ops -f -"));
    let spec = &objects.values().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"];
    let (volume, mount) = (&spec["volumes"][1], &spec["containers"][0]["volumeMounts"][1]);
    assert_eq!(volume["secret"], json!({"secretName": "chat", "items": [{"key": "hook", "path": "url"}]}));
    assert_eq!(mount["name"], volume["name"]);
    assert_eq!(spec["containers"][0]["args"][1], format!("--notify-url-file={}/url", mount.text("/mountPath")));
}

#[test]
fn helm_installs_upgrades_and_uninstalls_without_deleting_a_crd_or_draining() {
    let s = Scene::without_install();
    let (idle, removed) = (s.node("a"), s.node("b"));
    // An earlier chart, whose NodeDrain has no rules.
    let earlier = s.lab.sandbox.path("earlier");
    shell(&s, &format!("cp -RL config/chart {}", earlier.display())).ok();
    let (file, rules) = (
        earlier.join("files/crds/nodedrains.yaml"),
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties",
    );
    let mut crd: Value = serde_saphyr::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
    crd.pointer_mut(rules).unwrap().as_object_mut().unwrap().remove("rules").unwrap();
    fs::write(&file, crd.to_string()).unwrap();
    let has_rules = || s.lab.api.get(&crd.path()).unwrap().unwrap().pointer(rules).unwrap()["rules"].is_object();
    shell(&s, &format!("helm install decant {} -n ops --create-namespace --wait", earlier.display())).ok();
    assert!(!has_rules());

    let kubeconfig = s.lab.kubeconfig_for(&s.lab.server, &s.lab.account_token("ops", "decant").unwrap()).unwrap();
    let mut run = s.lab.command(Path::new(DECANT), &kubeconfig);
    let controller = s.lab.sandbox.spawn("decant", run.args(["run", "-n", "ops", "--listen=127.0.0.1:0"])).unwrap();
    let machine = s.machine(&idle, none());
    shell(&s, "helm upgrade decant config/chart -n ops --wait --set surge=true,resources.requests.cpu=20m,args={--log-level=debug}").ok();
    let container = &s.lab.api.get("/apis/apps/v1/namespaces/ops/deployments/decant").unwrap().unwrap()["spec"]["template"]
        ["spec"]["containers"][0];
    assert_eq!(
        json!([container["args"], container["resources"]["requests"]]),
        json!([["run", "--log-level=debug"], {"cpu": "20m", "memory": "48Mi"}])
    );
    assert!(has_rules());
    s.decant(&["remove", "-n", "ops", "-y", removed.name()]).ok();
    assert_contains(&s.decant(&["history"]).ok(), removed.name());

    shell(&s, "helm uninstall decant -n ops").ok();
    s.wait("the controller to lose its rights", || controller.log().contains("no longer leading").then_some(()));
    assert_eq!(s.lab.kubectl(&["get", "crds", "-o=name"]).unwrap().lines().count(), 7);
    assert!(s.is_untouched(&machine) && s.versions(&idle).len() == 1);
}

#[test]
fn a_releases_files_install_its_image_and_match_their_checksums() {
    let s = Scene::without_install_on(decant_lab::Options { bare: true, ..Default::default() });
    let (dist, image, version) =
        (s.lab.sandbox.path("dist"), "registry.example.com/decant:v1", env!("CARGO_PKG_VERSION"));
    // Packing the real binary would take most of this test's time.
    let stand_in = s.lab.sandbox.write("decant", "").unwrap();
    let make = |words: &str| shell(&s, &format!("make {words} DIST={} IMAGE={image}", dist.display()));
    make(&format!("dist-check dist-install dist-chart TAG=v{version} DECANT={DECANT}")).ok();
    make(&format!("dist-archive TRIPLE=aarch64-apple-darwin DECANT={}", stand_in.display())).ok();
    make("dist-krew dist-checksums HOMEPAGE=https://example.com DOWNLOADS=https://example.com/files").ok();
    assert_contains(&make("dist-check TAG=v99").stderr, "the tag is v99");

    let in_dist = |script: &str| format!("cd {} && {script}", dist.display());
    assert_eq!(shell(&s, &in_dist("sha256sum -c SHA256SUMS")).ok().lines().count(), 4);
    let krew: Value = serde_saphyr::from_str(&fs::read_to_string(dist.join("decant.yaml")).unwrap()).unwrap();
    let platform = &krew["spec"]["platforms"][0];
    assert_eq!(platform["selector"]["matchLabels"], json!({"os": "darwin", "arch": "arm64"}));
    let line = format!(
        "{}  {}",
        platform.text("/sha256"),
        platform.text("/uri").trim_start_matches("https://example.com/files/")
    );
    assert_contains(&fs::read_to_string(dist.join("SHA256SUMS")).unwrap(), &line);
    assert_same(
        &objects_of(&s, &in_dist("cat install.yaml")),
        &objects_of(&s, &in_dist("helm template decant decant-*.tgz -n decant-system")),
    );
    assert_eq!(shell(&s, &in_dist("kubectl apply --validate=strict -f install.yaml")).stderr, "");
    assert_contains(&s.lab.kubectl(&["-n", "decant-system", "get", "deployment", "-o=wide"]).unwrap(), image);
}

#[test]
fn the_crate_has_every_file_that_the_binary_builds_in() {
    let listed = std::process::Command::new(env!("CARGO"))
        .current_dir(repository())
        .args(["package", "--list", "--allow-dirty", "--offline", "-p", "kube-decant"])
        .output();
    let (listed, source) =
        (Ran::from(listed.unwrap()).ok(), fs::read_to_string(repository().join("src/cli/manifests.rs")).unwrap());
    let built_in: Vec<_> = source
        .split('"')
        .filter(|word| word.contains('/') && repository().join("config").join(word).is_file())
        .collect();
    assert!(built_in.len() > 10);
    for file in built_in {
        assert_contains(&listed, &format!("config/{}\n", file.trim_start_matches("../../config/")));
    }
}

#[test]
fn the_image_has_the_root_certificates_that_the_help_gives_as_the_default() {
    let read = |path| std::fs::read_to_string(decant_lab::repository().join(path)).unwrap();
    let mut make = std::process::Command::new("make");
    make.args(["--dry-run", "image", "BUILDER=buildah", "CA_BUNDLE=roots.pem"]).current_dir(decant_lab::repository());
    assert_contains(&Ran::from(make.output().unwrap()).ok(), "/image/ca-certificates.crt");
    assert_contains(&read("config/image/Dockerfile"), "COPY ca-certificates.crt /etc/ssl/certs/");
}
