//! A real admission webhook, on loopback.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{
    Lab,
    https::Server,
    objects::{self, Object},
    wait,
};

const PROBE: &str = "lab-probe";

pub enum Reply {
    Allow,
    Deny(u16, String),
    /// Sets the field at this JSON pointer. For writes, not evictions.
    Set(&'static str, Value),
    /// Answers with an HTTP error, as a webhook that is down would.
    Fail,
}

pub trait Judge: Fn(&str) -> Reply + Send + Sync + 'static {}

impl<F: Fn(&str) -> Reply + Send + Sync + 'static> Judge for F {}

/// Serves until it is dropped.
pub struct Webhook(#[expect(dead_code, reason = "held for its drop")] Server);

impl Lab {
    /// Puts `judge`, which gets the pod's name, before the evictions of a namespace. Returns once it is in force.
    pub fn eviction_webhook(&self, namespace: &str, judge: impl Judge) -> Result<Webhook> {
        let scope = json!({
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"], "operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{PROBE}/eviction");
        self.webhook(
            "Validating",
            namespace,
            scope,
            &path,
            &objects::object("policy/v1", "Eviction", namespace, PROBE),
            judge,
        )
    }

    /// The same for writes to objects of the kind of `example` that have the label `scene` with this value.
    pub fn write_webhook(&self, example: &Value, scene: &str, judge: impl Judge) -> Result<Webhook> {
        let collection = objects::collection_of(example);
        let scope = json!({
            "rules": [{"apiGroups": ["*"], "apiVersions": ["v1"], "resources": [collection.rsplit('/').next()], "operations": ["CREATE", "UPDATE"]}],
            "objectSelector": {"matchLabels": {"scene": scene}},
        });
        let probe = example.clone().with(json!({"metadata": {"name": PROBE, "labels": {"scene": scene}}}));
        self.webhook("Mutating", scene, scope, &format!("{collection}?dryRun=All"), &probe, judge)
    }

    fn webhook(
        &self,
        kind: &str,
        name: &str,
        scope: Value,
        probe_path: &str,
        probe: &Value,
        judge: impl Judge,
    ) -> Result<Webhook> {
        let server = self.serve_https(move |request| review(request.body(), &judge))?;
        let configuration =
            objects::object("admissionregistration.k8s.io/v1", &format!("{kind}WebhookConfiguration"), "", name);
        let webhook = scope.with(json!({
            "name": "guard.example.com",
            "clientConfig": {"url": server.url, "caBundle": self.tls.authority_base64()},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }));
        self.api.create(&configuration.with(json!({"webhooks": [webhook]})))?;
        let is_denied = || {
            self.api
                .call("POST", probe_path, probe)
                .is_err_and(|error| error.to_string().contains("denied the request"))
        };
        wait::until("the webhook to be in force", || Ok(is_denied().then_some(())))?;
        Ok(Webhook(server))
    }
}

fn review(body: &[u8], judge: &impl Fn(&str) -> Reply) -> Option<Value> {
    let review: Value = serde_json::from_slice(body).ok()?;
    let pod = review.text("/request/name");
    let verdict = match if pod == PROBE { Reply::Deny(400, String::new()) } else { judge(pod) } {
        Reply::Allow => json!({"allowed": true}),
        Reply::Deny(code, message) => json!({"allowed": false, "status": {"code": code, "message": message}}),
        Reply::Set(path, value) => {
            let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)})
        }
        Reply::Fail => return None,
    };
    let response = verdict.with(json!({"uid": review["request"]["uid"]}));
    Some(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}
