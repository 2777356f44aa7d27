//! Label selectors as text, as a scale gives them and a metrics API takes them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use model::{Operator, Requirement, Selector};

pub(crate) fn parse(text: &str) -> Result<Selector, String> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    });
    let requirement = |term: &str| parse_term(term.trim()).ok_or_else(|| format!("{term:?} is not a requirement"));
    terms.map(requirement).collect::<Result<_, _>>().map(Selector::All)
}

fn parse_term(term: &str) -> Option<Requirement> {
    if let Some(key) = term.strip_prefix('!').map(str::trim) {
        return is_key(key).then(|| Requirement { key: key.into(), operator: Operator::DoesNotExist });
    }
    let (key, rest) = term.split_at(term.find(|c| !is_name_char(c) && c != '/').unwrap_or(term.len()));
    let rest = rest.trim();
    let signs = [("==", "In"), ("=", "In"), ("!=", "NotIn"), (">", "Gt"), ("<", "Lt")];
    let signed = signs.iter().find_map(|(sign, operator)| Some((*operator, vec![rest.strip_prefix(sign)?.trim()])));
    let (operator, values) = match signed {
        Some(signed) => signed,
        None if rest.is_empty() => ("Exists", Vec::new()),
        None => {
            let (word, values) = rest.strip_suffix(')')?.split_once('(')?;
            let (_, operator) = [("in", "In"), ("notin", "NotIn")].into_iter().find(|(it, _)| *it == word.trim())?;
            (operator, values.split(',').map(str::trim).collect())
        }
    };
    let is_valid = is_key(key) && values.iter().all(|value| is_value(value));
    Requirement::parse(key, operator, &values).ok().filter(|_| is_valid)
}

/// The server does not validate a metric's selector, and a comma in a value would change its meaning.
pub(crate) fn format(selector: Option<&LabelSelector>) -> Result<String, String> {
    let Some(LabelSelector { match_labels, match_expressions }) = selector else { return Ok(String::new()) };
    let labels = match_labels.iter().flatten().map(|(key, value)| (key, "=", std::slice::from_ref(value)));
    let expressions = match_expressions.iter().flatten();
    let expressions = expressions.map(|it| (&it.key, &*it.operator, it.values.as_deref().unwrap_or_default()));
    let terms = labels.chain(expressions).map(|(key, operator, values)| {
        let term = match (operator, values) {
            ("=", [value]) => Some(format!("{key}={value}")),
            ("In", [_, ..]) => Some(format!("{key} in ({})", values.join(","))),
            ("NotIn", [_, ..]) => Some(format!("{key} notin ({})", values.join(","))),
            ("Exists", []) => Some(key.clone()),
            ("DoesNotExist", []) => Some(format!("!{key}")),
            _ => None,
        };
        let term = term.filter(|_| is_key(key) && values.iter().all(|value| is_value(value)));
        term.ok_or_else(|| format!("the metric's selector has an invalid requirement on {key:?}"))
    });
    Ok(terms.collect::<Result<Vec<_>, _>>()?.join(","))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

fn is_key(key: &str) -> bool {
    key.splitn(2, '/').all(|part| !part.is_empty() && is_value(part))
}

fn is_value(value: &str) -> bool {
    value.chars().all(is_name_char)
}

#[cfg(test)]
mod tests {
    use model::Labels;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_operator_is_read_and_nonsense_is_refused() {
        let labels = Labels::from_iter([("a.io/app", "web"), ("size", "4"), ("empty", "")]);
        let matches = |text| parse(text).ok().map(|selector| selector.matches(&labels));
        for text in ["a.io/app=web", "a.io/app == web, size", "size in (3, 4),! zone,empty=", "size>3,size<5,size!=3"] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["size notin(4,5)", "size,zone", "!size", "size=5"] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["", "a,", "=b", "a=b=c", "a in b", "a in (b", "a b", "a=é", "!a=b", "a/b/c", r#"{"a":"b"}"#] {
            assert_eq!(matches(text), None, "{text}");
        }
    }

    #[test]
    fn a_metrics_selector_is_written_as_it_means() {
        let format = |selector| format(Some(&serde_json::from_value(selector).unwrap()));
        let expressions =
            json!([{"key": "b", "operator": "NotIn", "values": ["1", "2"]}, {"key": "c", "operator": "DoesNotExist"}]);
        assert_eq!(
            format(json!({"matchLabels": {"a": "0"}, "matchExpressions": expressions})).unwrap(),
            "a=0,b notin (1,2),!c"
        );
        assert!(format(json!({"matchLabels": {"a": "0,b=1"}})).is_err());
        assert!(format(json!({"matchExpressions": [{"key": "a", "operator": "In"}]})).is_err());
    }
}
