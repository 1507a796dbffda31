//! The part of `decant status` about assist: the drains that other tools are making, and whether their evictions reach
//! decant's webhook.

use std::sync::Arc;

use decant_api::{AssistedDrain, Blocker, Time, names};
use decant_core::{Custom, text};
use decant_rules::model::{WebhookConfiguration, kinds};
use decant_runtime::Client;
use serde::Serialize;

use crate::cli::{output, remedy::Place};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AssistedDrainView {
    pub node: String,
    /// The users who are evicting, as the API server named them.
    users: Vec<String>,
    /// How many pods have left the node.
    gone: usize,
    /// How many running pods have had their eviction requested.
    requested: usize,
    blockers: Vec<Blocker>,
    started_at: Time,
    #[serde(skip)]
    pub object: Arc<AssistedDrain>,
}

impl AssistedDrainView {
    pub fn new(drain: &Arc<AssistedDrain>) -> Self {
        let spec = drain.spec.clone();
        Self {
            node: drain.name().to_owned(),
            users: spec.users,
            gone: spec.recorded_pods.len(),
            requested: spec.requests.len(),
            blockers: spec.blockers,
            started_at: spec.started_at,
            object: drain.clone(),
        }
    }

    /// Returns the drain's row in the table of NodeDrains.
    pub fn row(&self, now: Time) -> [String; 6] {
        let (users, pods) = (text::list(&self.users, 2), format!("{}/{}", self.gone, self.gone + self.requested));
        [
            self.node.clone(),
            "another tool".to_owned(),
            users,
            "Assisted".to_owned(),
            pods,
            output::age(self.started_at, now),
        ]
    }

    /// Describes what the drain waits for, if anything.
    pub fn details(&self) -> Option<String> {
        let heading = format!("Node {}, whose pods {} is evicting, waits for:", self.node, text::list(&self.users, 5));
        let blockers = output::blockers(2, &self.blockers) + &Place::Here.of_blockers(2, &self.blockers);
        (!self.blockers.is_empty()).then(|| output::paragraph(0, &heading) + &blockers)
    }
}

/// Returns why evictions are not assisted although the webhook is installed, if that is so and the user may see it.
pub async fn problem(client: &Client) -> Option<String> {
    let query = kinds::webhook_configurations();
    let configuration = client.get::<WebhookConfiguration>(&query, names::ASSIST_WEBHOOK).await.ok()??;
    let has_no_server = configuration.ca_bundle().is_empty();
    let unserved = has_no_server.then_some("no controller has set up the webhook; run decant with --assist");
    Some(format!("Other tools' evictions are not assisted: {}", configuration.problem().or(unserved)?))
}
