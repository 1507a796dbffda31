//! The shipped install, and the few changes that a node with no pod network forces on it.

use anyhow::{Context, Result};
use decant_lab::{Lab, objects::Object, wait};
use serde_json::json;

use super::check;

pub const PODS: &str = "/api/v1/namespaces/decant-system/pods";

/// Returns the image that it names. No node may exist yet, so that no pod runs before the changes.
pub fn apply(lab: &Lab) -> Result<String> {
    lab.kubectl(&["apply", "--warnings-as-errors", "-k", "config/"])?;
    lab.await_crds()?;
    let pods = wait::until("two pods to be admitted", || Ok(Some(lab.api.list(PODS)?).filter(|pods| pods.len() == 2)))?;
    let namespace = lab.api.get("/api/v1/namespaces/decant-system")?.context("no namespace")?;
    check(
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted",
        "the pods, as shipped, are admitted at the restricted Pod Security level",
    )?;

    // A rolling update would keep the old pods until the new ones are ready.
    lab.kubectl(&["-n", "decant-system", "scale", "deployment/decant", "--replicas=0"])?;
    wait::until("those pods to go", || Ok(lab.api.list(PODS)?.is_empty().then_some(())))?;

    // Four changes. The pod uses the host's network, which only the privileged level allows. Two replicas would want
    // the same port, so there is one. And nothing routes Service addresses, so it is given the API server's own.
    let level = "pod-security.kubernetes.io/enforce=privileged";
    lab.kubectl(&["label", "--overwrite", "namespace/decant-system", level])?;
    let (host, port) = lab.server.trim_start_matches("https://").split_once(':').context("no port")?;
    let env =
        json!([{"name": "KUBERNETES_SERVICE_HOST", "value": host}, {"name": "KUBERNETES_SERVICE_PORT", "value": port}]);
    let pod = json!({"hostNetwork": true, "containers": [{"name": "decant", "env": env}]});
    let patch = json!({"spec": {"replicas": 1, "template": {"spec": pod}}}).to_string();
    lab.kubectl(&["-n", "decant-system", "patch", "deployment/decant", "--patch", &patch])?;
    Ok(pods[0].text("/spec/containers/0/image").to_owned())
}
