use serde::Deserialize;

use crate::runtime::{BuiltinCondition, Cached, Identity, Meta};

#[derive(Clone, Debug, Deserialize)]
pub struct Job {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    pub spec: JobSpec,
    #[serde(default)]
    status: JobStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub suspend: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct JobStatus {
    conditions: Vec<BuiltinCondition>,
}

impl Job {
    pub fn is_complete(&self) -> bool {
        self.condition(&["Complete"]).is_some()
    }

    /// It has failed, though its pod may still be stopping.
    pub fn failure(&self) -> Option<&BuiltinCondition> {
        self.condition(&["Failed", "FailureTarget"])
    }

    fn condition(&self, types: &[&str]) -> Option<&BuiltinCondition> {
        let mut conditions = self.status.conditions.iter();
        conditions.find(|condition| condition.status == "True" && types.contains(&condition.r#type.as_str()))
    }
}

impl Cached for Job {
    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }
}
