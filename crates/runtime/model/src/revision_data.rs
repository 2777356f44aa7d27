//! A pod template in the form that a ControllerRevision stores. Kubernetes compares and hashes these very bytes.

use serde_json::{Map, Value, json};

use crate::Shared;

/// Go escapes these too. In JSON they occur only inside strings.
const ESCAPES: [(char, &str); 5] =
    [('<', r"\u003c"), ('>', r"\u003e"), ('&', r"\u0026"), ('\u{2028}', r"\u2028"), ('\u{2029}', r"\u2029")];

/// Interned, so a workload and its revision hold one copy and compare by pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RevisionData(Shared<Vec<u8>>);

impl RevisionData {
    /// `template` is as the server sends it in JSON.
    pub fn of_template(mut template: Map<String, Value>) -> Self {
        template.insert("$patch".into(), "replace".into());
        let mut data = json!({"spec": {}});
        data["spec"]["template"] = template.into();
        data.sort_all_objects();
        let mut text = data.to_string();
        for (character, escape) in ESCAPES {
            if text.contains(character) {
                text = text.replace(character, escape);
            }
        }
        Self::from(text.into_bytes())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// `None` if the data is of another form, as it may be in a revision that someone else wrote.
    pub fn template(&self) -> Option<Map<String, Value>> {
        let mut data: Value = serde_json::from_slice(&self.0).ok()?;
        let Value::Object(mut template) = data.pointer_mut("/spec/template")?.take() else { return None };
        template.remove("$patch");
        Some(template)
    }
}

impl From<Vec<u8>> for RevisionData {
    fn from(mut bytes: Vec<u8>) -> Self {
        bytes.shrink_to_fit();
        Self(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_those_that_go_writes() {
        let template =
            r#"{"spec": {"b": [{"z": 1000000000000, "Z": {}}], "a": "<&> é\u2028\u2029\u007f\b\f\u001f\\u003c"}}"#;
        let template: Map<_, _> = serde_json::from_str(template).unwrap();
        let data = RevisionData::of_template(template.clone());
        let expected = concat!(
            r#"{"spec":{"template":{"$patch":"replace","spec":{"a":"\u003c\u0026\u003e é\u2028\u2029"#,
            "\x7f",
            r#"\b\f\u001f\\u003c","b":[{"Z":{},"z":1000000000000}]}}}}"#
        );
        assert_eq!(str::from_utf8(data.as_bytes()), Ok(expected));
        assert_eq!(data.template(), Some(template));
    }
}
