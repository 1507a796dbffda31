//! Parses a label selector in the syntax of `kubectl -l` into the structured form that a NodeRollout's
//! `spec.nodeSelector` needs.

use decant_api::{LabelOperator, LabelRequirement, LabelSelector};

pub fn parse(text: &str) -> Result<LabelSelector, String> {
    if text.trim().is_empty() {
        return Err("an empty selector would mean every node; say that with --all".to_owned());
    }
    let (mut selector, mut is_in_brackets) = (LabelSelector::default(), false);
    let ends_a_term = |c| {
        is_in_brackets = (is_in_brackets || c == '(') && c != ')';
        c == ',' && !is_in_brackets
    };
    for term in text.split(ends_a_term) {
        let requirement = requirement(term.trim()).ok_or("write it like pool=web, or zone in (a,b),!spot")?;
        // A single value goes into `matchLabels`, unless that map already has the key, since both terms must hold.
        match requirement {
            LabelRequirement { key, operator: LabelOperator::In, mut values }
                if values.len() == 1 && !selector.match_labels.contains_key(&key) =>
            {
                selector.match_labels.insert(key, values.remove(0));
            }
            other => selector.match_expressions.push(other),
        }
    }
    Ok(selector)
}

/// Parses one term of a selector. `=` and `!=` become `In` and `NotIn` with one value, and a bare key becomes `Exists`.
fn requirement(term: &str) -> Option<LabelRequirement> {
    let listed = |word: &str| {
        let (key, list) = term.split_once(word)?;
        Some((key, list.trim().strip_prefix('(')?.strip_suffix(')')?))
    };
    let ((key, values), operator) = (listed(" in").map(|parts| (parts, LabelOperator::In)))
        .or(listed(" notin").map(|parts| (parts, LabelOperator::NotIn)))
        .or(term.split_once("!=").map(|parts| (parts, LabelOperator::NotIn)))
        .or(term.split_once("==").or(term.split_once('=')).map(|parts| (parts, LabelOperator::In)))
        .or(term.strip_prefix('!').map(|key| ((key, ""), LabelOperator::DoesNotExist)))
        .unwrap_or(((term, ""), LabelOperator::Exists));
    let has_values = matches!(operator, LabelOperator::In | LabelOperator::NotIn);
    let values: Vec<_> = values.split(',').filter(|_| has_values).map(|value| value.trim().to_owned()).collect();
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let key = key.trim().to_owned();
    (!key.is_empty() && is_plain(&key) && values.iter().all(|value| is_plain(value))).then_some(LabelRequirement {
        key,
        operator,
        values,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_kubectl_does() {
        for (text, printed) in [
            ("pool=web", Some("pool=web")),
            ("pool == web, role=", Some("pool=web,role=")),
            ("a=1,a=2", Some("a=1,a in (2)")),
            ("zone in (a, b),!spot,gpu", Some("zone in (a,b),!spot,gpu")),
            ("zone notin (a),pool!=db", Some("zone notin (a),pool notin (db)")),
            ("", None),
            ("pool=web,", None),
            ("zone in (a", None),
            ("a b", None),
        ] {
            assert_eq!(parse(text).ok().map(|selector| selector.to_string()).as_deref(), printed, "{text}");
        }
    }
}
