//! The server's OpenAPI v3 schemas, as far as they give types.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::types::Type;

/// References can form a ring.
const MAX_STEPS: usize = 16;
const ESCAPES: [(&str, &str); 4] = [("dot", "."), ("dash", "-"), ("slash", "/"), ("underscores", "__")];

/// That of one version of a group.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Document {
    components: Components,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Components {
    schemas: BTreeMap<String, Schema>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub(super) struct GroupVersionKind {
    pub(super) group: String,
    pub(super) version: String,
    pub(super) kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Schema {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    all_of: Vec<Schema>,
    #[serde(rename = "type")]
    kind: String,
    format: String,
    items: Option<Box<Schema>>,
    properties: BTreeMap<String, Schema>,
    additional_properties: Option<Additional>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    is_embedded_resource: bool,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<GroupVersionKind>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Additional {
    Schema(Box<Schema>),
    /// `true` or `false`.
    Switch(IgnoredAny),
}

/// An object with named fields. Their types are worked out when they are used.
#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    document: &'a Document,
    schema: &'a Schema,
}

impl Document {
    pub(super) fn type_of_kind(&self, kind: &GroupVersionKind) -> Option<Type<'_>> {
        let schema = self.components.schemas.values().find(|schema| schema.kinds.contains(kind))?;
        Some(self.type_of(schema, MAX_STEPS))
    }

    fn type_of<'a>(&'a self, schema: &'a Schema, steps: usize) -> Type<'a> {
        let Some(steps) = steps.checked_sub(1) else { return Type::Dyn };
        let inner = |schema: Option<&'a Schema>| schema.map_or(Type::Dyn, |schema| self.type_of(schema, steps));
        if let Some(reference) = &schema.reference {
            return inner(reference.rsplit('/').next().and_then(|name| self.components.schemas.get(name)));
        }
        match (schema.kind.as_str(), &schema.additional_properties) {
            ("", _) => inner(schema.all_of.first()),
            ("boolean", _) => Type::Bool,
            ("integer", _) => Type::Int,
            ("number", _) => Type::Double,
            // Kubernetes declares these as other types than they have when a policy runs.
            ("string", _)
                if matches!(&*schema.format, "byte" | "date" | "date-time" | "duration" | "int-or-string") =>
            {
                Type::Dyn
            }
            ("string", _) => Type::String,
            ("array", _) => Type::list(inner(schema.items.as_deref())),
            ("object", Some(Additional::Schema(values))) => Type::map(Type::String, inner(Some(values))),
            ("object", None) if !schema.properties.is_empty() => Type::Object(Object { document: self, schema }),
            _ => Type::Dyn,
        }
    }
}

impl<'a> Object<'a> {
    /// `None` if no such object can have the field.
    pub(super) fn field(self, name: &str) -> Option<Type<'a>> {
        let Self { document, schema } = self;
        let is_resource = schema.is_embedded_resource || !schema.kinds.is_empty();
        match schema.properties.get(name).or_else(|| schema.properties.get(&unescape(name))) {
            // A CRD may describe less of its metadata than there is.
            Some(field) if is_resource && name == "metadata" && field.kind == "object" => Some(Type::Dyn),
            Some(field) => Some(document.type_of(field, MAX_STEPS)),
            None if is_resource && matches!(name, "apiVersion" | "kind" | "metadata") => Some(Type::Dyn),
            None => schema.preserves_unknown_fields.then_some(Type::Dyn),
        }
    }

    pub(super) fn is(self, other: Self) -> bool {
        std::ptr::eq(self.schema, other.schema)
    }
}

/// An expression spells `a-b` as `a__dash__b`, and a reserved word such as `if` as `__if__`.
fn unescape(name: &str) -> String {
    let escaped = |word| ESCAPES.iter().find(|(known, _)| *known == word).map_or(word, |(_, text)| *text);
    name.split("__").enumerate().map(|(index, piece)| if index % 2 == 1 { escaped(piece) } else { piece }).collect()
}
