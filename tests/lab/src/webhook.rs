//! Serves real admission webhooks on loopback and registers them with the lab's API server, so that a test can deny,
//! change or delay requests.

use std::{net::TcpListener, time::Duration};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{
    Lab,
    api::block_on,
    https::Server,
    objects::{self, Object},
    wait,
};

const PROBE: &str = "lab-probe";

pub enum Reply {
    Allow,
    Deny(u16, String),
    /// The webhook allows the request and sets the field at this JSON pointer. This reply works for writes to objects,
    /// and not for evictions, whose webhook is a validating webhook.
    Set(&'static str, Value),
    /// The webhook responds with an HTTP error, as a webhook that is down would.
    Fail,
}

pub trait Judge: Fn(&str) -> Reply + Send + Sync + 'static {}

impl<F: Fn(&str) -> Reply + Send + Sync + 'static> Judge for F {}

/// An admission webhook that is served until this value is dropped.
pub struct Webhook(#[expect(dead_code, reason = "held for its drop")] Server);

impl Lab {
    /// Registers a validating webhook for the evictions in `namespace`. `judge` receives the pod's name and decides the
    /// reply. Returns once the API server is calling the webhook.
    pub fn eviction_webhook(&self, namespace: &str, judge: impl Judge) -> Result<Webhook> {
        let (scope, path, probe) = evictions_of(namespace);
        self.webhook("Validating", namespace, scope, &path, &probe, judge)
    }

    /// Registers a validating webhook for the status updates of the ReplicaSets in `namespace`. `judge` receives the
    /// ReplicaSet's name and decides the reply. Returns once the API server is calling the webhook.
    pub fn replica_set_status_webhook(&self, namespace: &str, judge: impl Judge) -> Result<Webhook> {
        // A status cannot be updated before its object exists, so the probe is the creation of a ResourceQuota.
        let scope = json!({
            "rules": [
                {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["replicasets/status"], "operations": ["UPDATE"]},
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["resourcequotas"], "operations": ["CREATE"]},
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        });
        let path = format!("/api/v1/namespaces/{namespace}/resourcequotas?dryRun=All");
        let probe = objects::object("v1", "ResourceQuota", namespace, PROBE);
        self.webhook("Validating", namespace, scope, &path, &probe, judge)
    }

    /// Registers a webhook as [`Lab::eviction_webhook`] does, but this webhook never responds. Evictions hang for as
    /// long as the caller keeps the returned listener.
    pub fn hanging_eviction_webhook(&self, namespace: &str) -> Result<TcpListener> {
        let (listener, (scope, path, probe)) = (TcpListener::bind("127.0.0.1:0")?, evictions_of(namespace));
        let scope = scope.with(json!({"timeoutSeconds": 30}));
        self.register_webhook("Validating", namespace, scope, &format!("https://{}", listener.local_addr()?))?;
        let hangs =
            async || tokio::time::timeout(Duration::from_secs(1), self.api.send("POST", &path, &probe)).await.is_err();
        wait::until("the webhook to be in force", || Ok(block_on(hangs()).then_some(())))?;
        Ok(listener)
    }

    /// Registers a mutating webhook for creates and updates of the objects that have the same kind as `example`, and
    /// whose label `scene` has the given value. `judge` receives the object's name and decides the reply. Returns once
    /// the API server is calling the webhook.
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
        self.register_webhook(kind, name, scope, &server.url)?;
        let is_denied = || {
            self.api
                .call("POST", probe_path, probe)
                .is_err_and(|error| error.to_string().contains("denied the request"))
        };
        wait::until("the webhook to be in force", || Ok(is_denied().then_some(())))?;
        Ok(Webhook(server))
    }

    fn register_webhook(&self, kind: &str, name: &str, scope: Value, url: &str) -> Result<()> {
        let configuration =
            objects::object("admissionregistration.k8s.io/v1", &format!("{kind}WebhookConfiguration"), "", name);
        let webhook = scope.with(json!({
            "name": "guard.example.com",
            "clientConfig": {"url": url, "caBundle": self.tls.authority_base64()},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }));
        self.api.create(&configuration.with(json!({"webhooks": [webhook]}))).map(drop)
    }
}

/// Returns the rules and the selector of a webhook for the evictions in `namespace`, followed by the path and the body
/// of a probe request that they match.
fn evictions_of(namespace: &str) -> (Value, String, Value) {
    let scope = json!({
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
    });
    let path = format!("/api/v1/namespaces/{namespace}/pods/{PROBE}/eviction");
    (scope, path, objects::object("policy/v1", "Eviction", namespace, PROBE))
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
