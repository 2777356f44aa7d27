//! The node affinity that a profile adds to every pod. No API server has validated it, so that is done here.

use anyhow::Result;
use model::{NodeSelector, NodeTerm, PreferredNodeTerm, Requirement};
use placement::Profile;

use super::field::{Field, is_default, section};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

section! {
    pub(super) struct AddedAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", skip_serializing_if = "is_default")]
        required: Option<Terms>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", skip_serializing_if = "is_default")]
        preferred: Vec<Preferred>,
    }

    struct Terms {
        node_selector_terms: Vec<Term>,
    }

    struct Preferred {
        weight: i32,
        preference: Term,
    }

    struct Term {
        #[serde(skip_serializing_if = "is_default")]
        match_expressions: Vec<Expression>,
        #[serde(skip_serializing_if = "is_default")]
        match_fields: Vec<Expression>,
    }

    struct Expression {
        key: String,
        operator: String,
        #[serde(skip_serializing_if = "is_default")]
        values: Vec<String>,
    }
}

impl AddedAffinity {
    pub(super) fn apply(&self, field: &Field, profile: &mut Profile) -> Result<()> {
        if let Some(required) = &self.required {
            let terms = field.child(REQUIRED).child("nodeSelectorTerms").items(&required.node_selector_terms);
            let terms = terms.map(|(field, term)| term.check(&field)).collect::<Result<_>>()?;
            profile.added_required_affinity = Some(NodeSelector { terms });
        }
        for (field, preferred) in field.child(PREFERRED).items(&self.preferred) {
            let weight = field.child("weight").at_least(preferred.weight, 0)?;
            let term = preferred.preference.check(&field.child("preference"))?;
            if weight > 0 && !term.is_empty() {
                profile.added_preferred_affinity.push(PreferredNodeTerm { weight, term });
            }
        }
        Ok(())
    }
}

impl Term {
    fn check(&self, field: &Field) -> Result<NodeTerm> {
        let labels = field.child("matchExpressions").items(&self.match_expressions);
        let names = field.child("matchFields").items(&self.match_fields);
        Ok(NodeTerm {
            labels: labels.map(|(field, expression)| expression.on_label(&field)).collect::<Result<_>>()?,
            names: names.map(|(field, expression)| expression.on_name(&field)).collect::<Result<_>>()?,
        })
    }
}

impl Expression {
    fn on_label(&self, field: &Field) -> Result<Requirement> {
        field.child("key").qualified_name(&self.key)?;
        let (suits, expected) = match self.operator.as_str() {
            "In" | "NotIn" => (!self.values.is_empty(), "at least one value"),
            "Exists" | "DoesNotExist" => (self.values.is_empty(), "no values"),
            "Gt" | "Lt" => (matches!(&self.values[..], [bound] if bound.parse::<i64>().is_ok()), "one whole number"),
            other => {
                let expected = "In, NotIn, Exists, DoesNotExist, Gt or Lt";
                return Err(field.child("operator").unexpected(expected, format_args!("{other:?}")));
            }
        };
        field.child("values").expect(suits, expected, format_args!("{:?}", self.values))?;
        field.child("values").items(&self.values).try_for_each(|(field, value)| field.label_value(value))?;
        Ok(Requirement::parse(&self.key, &self.operator, &self.values)?)
    }

    fn on_name(&self, field: &Field) -> Result<Requirement> {
        let Self { key, operator, values } = self;
        field.child("key").expect(key == "metadata.name", "metadata.name", format_args!("{key:?}"))?;
        let compares = matches!(operator.as_str(), "In" | "NotIn");
        field.child("operator").expect(compares, "In or NotIn", format_args!("{operator:?}"))?;
        field.child("values").expect(values.len() == 1, "one node name", format_args!("{values:?}"))?;
        Ok(Requirement::parse(key, operator, values)?)
    }
}
