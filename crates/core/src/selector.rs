//! Kubernetes' label selector, with a schema that validates it and a function that evaluates it.
//!
//! The type appears in decant's CRDs, so the doc comments on it and on its fields are shown by `kubectl explain`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The pattern of a valid label key, for use in CRD schemas.
pub const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

/// A standard Kubernetes label selector. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    /// Labels that an object must have, all with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 32,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-validations" = [{
            "rule": format!("self.all(key, key.matches(r'{LABEL_KEY}'))"),
            "message": "keys must be valid label keys",
        }],
    ))]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that an object's labels must all meet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<LabelRequirement>,
}

/// A requirement on one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "fieldPath": ".values",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub struct LabelRequirement {
    /// The label's key.
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub key: String,
    /// In and NotIn compare the label's value with values. Exists and DoesNotExist test only whether the label is
    /// present.
    pub operator: LabelOperator,
    /// The values to compare with. Required for In and NotIn, and not allowed for the other operators.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 63), pattern(LABEL_VALUE)))]
    pub values: Vec<String>,
}

/// How a label relates to a requirement's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    /// Whether the selector has any requirement on the label `key`.
    pub fn mentions(&self, key: &str) -> bool {
        self.match_labels.contains_key(key) || self.match_expressions.iter().any(|requirement| requirement.key == key)
    }

    /// Whether the selector matches an object. `label` returns the value of the object's label with a given key.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| {
                let value = label(&requirement.key);
                let listed = value.is_some_and(|value| requirement.values.iter().any(|listed| listed == value));
                match requirement.operator {
                    LabelOperator::In => listed,
                    LabelOperator::NotIn => !listed,
                    LabelOperator::Exists => value.is_some(),
                    LabelOperator::DoesNotExist => value.is_none(),
                }
            })
    }
}

/// Prints the selector in the syntax of `kubectl -l` and of the API's `labelSelector` parameter.
impl std::fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions =
            self.match_expressions.iter().map(|LabelRequirement { key, operator, values }| match operator {
                LabelOperator::In => format!("{key} in ({})", values.join(",")),
                LabelOperator::NotIn => format!("{key} notin ({})", values.join(",")),
                LabelOperator::Exists => key.clone(),
                LabelOperator::DoesNotExist => format!("!{key}"),
            });
        f.write_str(&labels.chain(expressions).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn matches_and_prints_as_kubernetes_does() {
        let one = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for (selector, printed, matches) in [
            (json!({}), "", true),
            (json!({"matchLabels": {"app": "web"}}), "app=web", true),
            (json!({"matchLabels": {"app": "web", "tier": ""}}), "app=web,tier=", false),
            (one("app", "In", &["db", "web"]), "app in (db,web)", true),
            (one("tier", "In", &["web"]), "tier in (web)", false),
            (one("app", "NotIn", &["web"]), "app notin (web)", false),
            (one("tier", "NotIn", &["web"]), "tier notin (web)", true),
            (one("app", "Exists", &[]), "app", true),
            (one("app", "DoesNotExist", &[]), "!app", false),
        ] {
            let selector: LabelSelector = serde_json::from_value(selector).unwrap();
            assert_eq!(selector.to_string(), printed);
            assert_eq!(selector.matches(|key| (key == "app").then_some("web")), matches, "{printed}");
        }
    }
}
