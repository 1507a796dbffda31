//! Which Nodes a pod may run on.

use serde::Deserialize;

use super::{Node, Pod};
use crate::api::names;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeTerms>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerms {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Vec<NodeRequirement>,
    match_fields: Vec<NodeRequirement>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeRequirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl NodeRequirement {
    fn allows(&self, value: Option<&str>) -> bool {
        let listed = self.values.iter().any(|listed| Some(listed.as_str()) == value);
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        (self.effect.is_empty() || self.effect == effect)
            && (self.key.is_empty() || self.key == key)
            && (self.operator == "Exists" || self.value == value)
    }
}

impl Pod {
    pub fn tolerates_a_cordon(&self) -> bool {
        ["node.kubernetes.io/unschedulable", names::CORDON_TAINT]
            .iter()
            .any(|taint| self.tolerates(taint, "", "NoSchedule"))
    }

    /// Whether a pod like this one can come to a cordoned node: by a toleration, or by naming the node in its spec.
    pub fn gets_past_a_cordon(&self) -> bool {
        self.tolerates_a_cordon() || self.names_its_node()
    }

    pub fn names_its_node(&self) -> bool {
        self.meta.has_written_node_name
    }

    fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        self.spec.tolerations.iter().any(|toleration| toleration.tolerates(key, value, effect))
    }

    /// Whether the node's state, labels and taints would let a copy of this pod run there. Capacity is not considered.
    pub fn could_run_on(&self, node: &Node) -> bool {
        let allows = |term: &NodeTerm| {
            term.match_expressions.iter().all(|wanted| wanted.allows(node.meta.labels.get(&wanted.key)))
                && term.match_fields.iter().all(|wanted| wanted.allows(Some(node.name())))
        };
        let required = self.spec.affinity.node_affinity.required.as_ref();
        let mut taints = node.spec.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
        node.is_ready()
            && !node.is_cordoned()
            && node.meta.labels.includes(&self.spec.node_selector)
            && required.is_none_or(|required| required.node_selector_terms.iter().any(allows))
            && taints.all(|taint| self.tolerates(&taint.key, &taint.value, &taint.effect))
    }
}
