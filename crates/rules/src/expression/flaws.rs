//! Finds mistakes in a CEL expression about a Node, such as a misspelt field, before the Node satisfies the expression.
//!
//! A NodeRollout's `spec.expect` is normally false until the work on a node is done, so a false result does not reveal
//! a mistake. These functions tell an expression that is not true yet from one that can never be evaluated.
//!
//! CEL's `has(a.b)` tests whether a field exists. The parser represents it as the selection `a.b` with `select.test`
//! set.
//!
//! No function here changes the expression. They take it as `&mut` only because they walk it with [`children`], which
//! returns mutable references so that `limits.rs` can rewrite the tree.

use cel::{
    Context, ExecutionError, IdedExpr,
    common::ast::{Expr, LiteralValue, operators},
};
use decant_core::text;
use serde_json::Value;

use super::{
    limits::children,
    node_fields::{fields_of, read_by},
};

/// The maps of a Node whose keys are chosen by its users.
const FREE_MAPS: [&str; 4] = ["labels", "annotations", "capacity", "allocatable"];

/// The fields that a Node may lack. Each entry is a parent field and a space-separated list of its optional fields.
const OPTIONAL_FIELDS: [(&str, &str); 5] = [
    (
        "metadata",
        "annotations deletionGracePeriodSeconds deletionTimestamp finalizers generation labels ownerReferences",
    ),
    ("spec", "configSource externalID podCIDR podCIDRs providerID taints unschedulable"),
    (
        "status",
        "addresses allocatable capacity conditions config declaredFeatures features images phase runtimeHandlers \
         volumesAttached volumesInUse",
    ),
    ("nodeInfo", "swap"),
    ("features", "supplementalGroupsPolicy"),
];

/// The fields that an entry of one of a Node's lists may lack.
const OPTIONAL_IN_ENTRIES: &str = "blockOwnerDeletion controller features lastHeartbeatTime lastTransitionTime message \
                                   names reason recursiveReadOnlyMounts sizeBytes timeAdded userNamespaces value";

/// Describes the first field of `node` that the expression reads although no Node has such a field.
///
/// A field that the expression tests with `has()` is not reported, because the expression allows for its absence. Such
/// a field may belong to a later version of Kubernetes.
pub fn unknown_field(tree: &mut IdedExpr, node: &Value) -> Option<String> {
    let tested = paths_tested_with_has(tree);
    unknown_field_outside(&tested, tree, node)
}

fn paths_tested_with_has(tree: &mut IdedExpr) -> Vec<Vec<String>> {
    if matches!(&tree.expr, Expr::Select(select) if select.test) {
        return Vec::from_iter(fields_of(&tree.expr));
    }
    children(&mut tree.expr).into_iter().flat_map(paths_tested_with_has).collect()
}

fn unknown_field_outside(tested: &[Vec<String>], tree: &mut IdedExpr, node: &Value) -> Option<String> {
    if let Some(field) = unknown_field_of_entries(tree, node) {
        return Some(format!("the entries of a list that the expression loops over have no field {field}"));
    }
    match fields_of(&tree.expr) {
        Some(fields) if tested.iter().any(|path| fields.starts_with(path)) => None,
        Some(fields) => why_unknown(&fields, node),
        None => children(&mut tree.expr).into_iter().find_map(|child| unknown_field_outside(tested, child, node)),
    }
}

/// If `tree` is a loop over one of the Node's lists, returns a field that the loop reads and that no entry can have.
fn unknown_field_of_entries(tree: &mut IdedExpr, node: &Value) -> Option<String> {
    let Expr::Comprehension(fold) = &mut tree.expr else { return None };
    let list = fields_of(&fold.iter_range.expr)?.iter().try_fold(node, |value, field| value.get(field))?;
    // The first entry shows which fields the entries have, so nothing is reported for an empty list.
    let example = list.get(0)?.as_object()?;
    let mut read = fields_read_of(&fold.iter_var, &mut fold.loop_step).into_iter();
    read.find(|field| !example.contains_key(field) && !is_listed(OPTIONAL_IN_ENTRIES, field))
}

/// Returns the fields that the expression selects from `variable`, or nothing if it tests any of them with `has()`.
fn fields_read_of(variable: &str, tree: &mut IdedExpr) -> Vec<String> {
    let (mut fields, mut pending) = (Vec::new(), vec![tree]);
    while let Some(tree) = pending.pop() {
        match &tree.expr {
            Expr::Select(select) if matches!(&select.operand.expr, Expr::Ident(name) if name == variable) => {
                if select.test {
                    return Vec::new();
                }
                fields.push(select.field.clone());
            }
            // An inner loop with a variable of the same name reads other entries.
            Expr::Comprehension(fold) if fold.iter_var == variable => {}
            _ => pending.extend(children(&mut tree.expr)),
        }
    }
    fields
}

/// Returns a copy of `node` with a dummy value for each label, annotation and resource that the expression reads and
/// that the Node lacks. Without those values, evaluation would stop at the missing key and not reach a later mistake.
pub fn with_every_key(tree: &mut IdedExpr, node: &Value) -> Value {
    let mut node = node.clone();
    for fields in read_by(tree) {
        if let [section, map, key] = fields.as_slice()
            && FREE_MAPS.contains(&map.as_str())
            && let Some(section) = node.get_mut(section).and_then(Value::as_object_mut)
            && let Some(map) = section.entry(map).or_insert_with(|| serde_json::json!({})).as_object_mut()
        {
            // The values of all these maps are text. "1" also converts to a number, so an `int()` around the value does
            // not stop the evaluation either.
            map.entry(key).or_insert_with(|| "1".into());
        }
    }
    node
}

/// Whether the expression tests some text for equality with a number or a boolean, which CEL answers with false.
fn compares_text_with_another_type(tree: &IdedExpr, scope: &Context) -> bool {
    let Expr::Call(call) = &tree.expr else { return false };
    let is_not_text = |operand: &IdedExpr| matches!(&operand.expr, Expr::Literal(value) if !matches!(value, LiteralValue::String(_) | LiteralValue::Null));
    [operators::EQUALS, operators::NOT_EQUALS].contains(&call.func_name.as_str())
        && call.args.iter().any(is_not_text)
        && call.args.iter().any(|operand| matches!(scope.resolve(operand), Ok(cel::Value::String(_))))
}

/// Follows the path `fields` into `node`, and describes the first field that is missing. Returns `None` if there is no
/// such field, or if a Node may lack it, as it may lack a label.
fn why_unknown(fields: &[String], node: &Value) -> Option<String> {
    let (mut value, mut path, mut parent) = (node, "node".to_owned(), "");
    for field in fields {
        let Some(inner) = value.get(field) else {
            let is_optional = |(of, optional): &(&str, &str)| *of == parent && is_listed(optional, field);
            if FREE_MAPS.contains(&parent) || OPTIONAL_FIELDS.iter().any(is_optional) {
                return None;
            }
            let mut present = value.as_object().into_iter().flat_map(|fields| fields.keys());
            let alike = present.find(|other| other.eq_ignore_ascii_case(field));
            let hint = alike.map(|alike| format!("; did you mean {alike}?")).unwrap_or_default();
            return Some(format!("{path} has no field {}{hint}", text::shorten(&text::one_line(field), 100)));
        };
        (value, path, parent) = (inner, format!("{path}.{field}"), field);
    }
    None
}

/// Returns a mistake that shows when the expression is evaluated. Each operand of a logical operator is evaluated
/// separately, because an operand that is false would hide the errors of the others.
pub fn in_evaluation(tree: &mut IdedExpr, scope: &Context) -> Option<String> {
    let logical = [operators::LOGICAL_AND, operators::LOGICAL_OR, operators::LOGICAL_NOT, operators::CONDITIONAL];
    if matches!(&tree.expr, Expr::Call(call) if logical.contains(&call.func_name.as_str())) {
        return children(&mut tree.expr).into_iter().find_map(|operand| in_evaluation(operand, scope));
    }
    match scope.resolve(tree) {
        Ok(_) if compares_text_with_another_type(tree, scope) => {
            Some("it compares text with a value that is not in quotes".to_owned())
        }
        Ok(cel::Value::Bool(_)) => None,
        Ok(_) => Some("it gives neither true nor false".to_owned()),
        Err(ExecutionError::FunctionError { function, message }) if function == "matches" => {
            Some(format!("its regular expression cannot be used: {}", text::shorten(&text::one_line(&message), 200)))
        }
        Err(
            error @ (ExecutionError::UndeclaredReference(_)
            | ExecutionError::NoSuchOverload(_)
            | ExecutionError::InvalidArgumentCount { .. }
            | ExecutionError::NotSupportedAsMethod { .. }
            | ExecutionError::UnexpectedType { .. }
            | ExecutionError::ValuesNotComparable(..)
            | ExecutionError::UnsupportedBinaryOperator(..)),
        ) => Some(text::shorten(&text::one_line(&error.to_string()), 200)),
        // Other errors may depend on the Node's current values, as when a label cannot be converted to a number.
        Err(_) => None,
    }
}

fn is_listed(fields: &str, field: &str) -> bool {
    fields.split_whitespace().any(|listed| listed == field)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use crate::expression::Expression;

    #[test]
    fn a_mistake_is_a_flaw_and_what_the_work_may_yet_add_is_not() {
        let status = json!({"nodeInfo": {"kernelVersion": "6.1"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"name": "n", "labels": {"os": "debian"}}, "spec": {}, "status": status});
        for (source, flaw) in [
            ("node.status.nodeInfo.kernelVersion.startsWith('6.12')", None),
            ("node.metadata.labels['example.com/patched'] == 'yes'", None),
            ("node.metadata.annotations.patched == 'yes' && int(node.metadata.labels.os) > 1", None),
            ("node.status.allocatable['nvidia.com/gpu'] == '8' && !node.spec.unschedulable", None),
            ("node.status.conditions.filter(c, c.type == 'Patched')[0].status == 'True'", None),
            ("node.status.conditions.exists(c, c.reason == 'Patched')", None),
            ("!has(node.status.ofTheFuture) || node.status.ofTheFuture.enabled", None),
            ("has(node.status.ofTheFuture) && node.status.ofTheFuture.enabled", None),
            (
                "node.status.nodeinfo.kernelVersion == '6.12'",
                Some("node.status has no field nodeinfo; did you mean nodeInfo?"),
            ),
            ("node.status['nodeInfo'].kernel == '6.12'", Some("node.status.nodeInfo has no field kernel")),
            ("false && node.metadata.label.patched == 'yes'", Some("node.metadata has no field label")),
            ("false && node.status.nodeInfo.kernelVersion.startswith('6')", Some("startswith")),
            ("node.status.conditions.exists(c, c.typ == 'Ready')", Some("no field typ")),
            ("node.status.conditions.exists(c, c.type == 'Patched' && c.Status == 'True')", Some("no field Status")),
            ("node.metadata.annotations['x/v'].startswith('a')", Some("startswith")),
            ("node.metadata.labels['x/v']", Some("neither true nor false")),
            ("node.status.allocatable['nvidia.com/gpu'] > 0", Some("")),
            ("node.status.nodeInfo.kernelVersion.matches('^6.(12')", Some("regular expression")),
            ("node.status.nodeInfo.kernelVersion == 6.12", Some("not in quotes")),
            ("node.status.nodeInfo.kernelVersion > 6", Some("")),
            ("node.status.nodeInfo.kernelVersion", Some("neither true nor false")),
        ] {
            let found = Expression::compile(source, &["node"]).unwrap().flaw(&node, Arc::new(|| false));
            assert_eq!(found.is_some(), flaw.is_some(), "{source}: {found:?}");
            assert!(found.clone().unwrap_or_default().contains(flaw.unwrap_or_default()), "{source}: {found:?}");
        }
    }
}
