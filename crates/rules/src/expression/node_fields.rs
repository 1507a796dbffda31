//! Works out which fields of the variable `node` a CEL expression reads.
//!
//! `flaws.rs` uses the paths to look for misspelt fields. `Expression::part_read_of` uses them to cut a Node down to
//! the part that the expression can read. Nodes for which that part is equal get the same result, and a change to any
//! other field, such as a heartbeat, cannot change the result.

use cel::{
    IdedExpr,
    common::ast::{Expr, LiteralValue, operators},
};
use serde_json::Value;

use super::limits::children;

/// Returns the field names if `expr` is only a path into the Node, such as `node.a['b'].c`.
pub fn fields_of(expr: &Expr) -> Option<Vec<String>> {
    match expr {
        Expr::Ident(name) => (name == "node").then(Vec::new),
        Expr::Select(select) => with_field(&select.operand, &select.field),
        Expr::Call(call) if call.func_name == operators::INDEX => match call.args.as_slice() {
            [operand, key] => with_field(operand, text_of(key)?),
            _ => None,
        },
        _ => None,
    }
}

fn with_field(operand: &IdedExpr, field: &str) -> Option<Vec<String>> {
    let mut fields = fields_of(&operand.expr)?;
    fields.push(field.to_owned());
    Some(fields)
}

fn text_of(literal: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &literal.expr { Some(text) } else { None }
}

/// Returns every path into the Node that the expression reads or tests with `in`. The tree is not changed, and is
/// `&mut` only because [`children`] requires that.
pub fn read_by(tree: &mut IdedExpr) -> Vec<Vec<String>> {
    // `'key' in node.a` depends only on that one key, so its path is `a.key` and not the whole of `a`.
    let asked_about = match &tree.expr {
        Expr::Call(call) if call.func_name == operators::IN => match call.args.as_slice() {
            [key, map] => text_of(key).and_then(|key| with_field(map, key)),
            _ => None,
        },
        _ => None,
    };
    match asked_about.or_else(|| fields_of(&tree.expr)) {
        Some(fields) => vec![fields],
        None => children(&mut tree.expr).into_iter().flat_map(read_by).collect(),
    }
}

/// Copies the value at the path `fields` from `from` into `to`, keeping what earlier calls have copied. If the path
/// reaches a list or a scalar before its end, as it does for `'f' in node.metadata.finalizers`, that value is copied
/// whole. Each enclosing map that `from` has is created in `to` without its other keys, and may stay empty. An
/// expression can then still tell a missing key from a missing map.
pub fn copy(fields: &[String], from: &Value, to: &mut Value) {
    let (Some((field, rest)), Value::Object(source)) = (fields.split_first(), from) else { return to.clone_from(from) };
    if !to.is_object() {
        *to = Value::Object(serde_json::Map::new());
    }
    if let Some(inner) = source.get(field) {
        copy(rest, inner, &mut to[field]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::expression::Expression;

    #[test]
    fn an_expression_sees_only_what_it_can_read_of_a_node() {
        let metadata = json!({"name": "n", "labels": {"zone": "a", "host": "n"}, "finalizers": ["f"]});
        let node = json!({"metadata": metadata, "spec": {}});
        for (source, part) in [
            ("node.metadata.labels['zone'] == 'a'", json!({"metadata": {"labels": {"zone": "a"}}})),
            ("'gpu' in node.metadata.labels || has(node.spec.taints)", json!({"metadata": {"labels": {}}, "spec": {}})),
            ("'f' in node.metadata.finalizers", json!({"metadata": {"finalizers": ["f"]}})),
            ("node.metadata.labels[object.kind] == 'a'", json!({"metadata": {"labels": metadata["labels"]}})),
            ("size(node.metadata) > 0 && node.metadata.name != ''", json!({"metadata": metadata})),
            ("[node].all(one, one.metadata.name != '')", node.clone()),
        ] {
            assert_eq!(Expression::compile(source, &["node", "object"]).unwrap().part_read_of(&node), part, "{source}");
        }
    }
}
