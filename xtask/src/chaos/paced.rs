//! This module adds a pool of nodes to a chaos round whose DrainPolicy has `maxUnavailable: 1`. Every node of the pool
//! has a NodeDrain, so all but one of the drains stay queued while the faults are injected.

use anyhow::Result;
use decant_lab::{
    Lab,
    history::History,
    objects::{self, DRAINS, Object},
    promises,
    wait::{self, Progress},
};
use serde_json::{Value, json};

const NODES: usize = 4;
pub const LABEL: &str = "paced";

pub struct PacedPool<'a> {
    lab: &'a Lab,
    policy: Value,
}

impl<'a> PacedPool<'a> {
    pub fn prepare(lab: &'a Lab, round: &str) -> Result<Self> {
        let (api, labels) = (&lab.api, json!({LABEL: round}));
        let spec = json!({"nodeSelector": {"matchLabels": labels}, "maxUnavailable": 1});
        let policy =
            api.create(&objects::object("decant.dev/v1", "DrainPolicy", "", round).with(json!({"spec": spec})))?;
        let labelled = |object: Value| object.with(json!({"metadata": {"labels": labels}}));
        let names: Vec<_> = (0..NODES).map(|n| format!("{round}-paced-{n}")).collect();
        api.create_all(names.iter().map(|name| labelled(objects::node(name))))?;
        wait::until("the policy", || Ok(api.get(&policy.path())?.filter(|policy| policy["status"]["nodes"] == NODES)))?;
        api.create_all(names.iter().map(|name| labelled(objects::drain(name, name))))?;
        Ok(Self { lab, policy })
    }

    /// Deletes each NodeDrain once it reports `Drained`, which lets decant admit the next drain. Then checks that
    /// decant never had more than one of the pool's nodes out of service at a time, and deletes the DrainPolicy.
    pub fn finish(&self, history: &History) -> Result<()> {
        let (api, round) = (&self.lab.api, self.policy.name());
        wait::while_it_advances("each node of the paced pool to have had its turn", || {
            let drains = api.list(&format!("{DRAINS}?labelSelector={LABEL}={round}"))?;
            drains
                .iter()
                .filter(|drain| drain.is("Drained") && drain["metadata"]["deletionTimestamp"].is_null())
                .try_for_each(|drain| api.delete(&drain.path()).map(drop))?;
            Ok(if drains.is_empty() {
                Progress::Ended(())
            } else {
                Progress::Reached(NODES.saturating_sub(drains.len()))
            })
        })?;
        promises::check_pace(history, (LABEL, round), 1)?;
        api.delete(&self.policy.path()).map(drop)
    }
}
