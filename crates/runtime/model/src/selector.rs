//! Label selectors.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{DecodeError, Labels, Text, wire};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    In(Vec<Text>),
    NotIn(Vec<Text>),
    Exists,
    DoesNotExist,
    Gt(i64),
    Lt(i64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Text,
    pub operator: Operator,
}

impl Requirement {
    pub fn equals(key: &Text, value: &Text) -> Self {
        Self { key: key.clone(), operator: Operator::In(vec![value.clone()]) }
    }

    pub fn parse(key: &str, operator: &str, values: &[impl AsRef<str>]) -> Result<Self, DecodeError> {
        let texts = || values.iter().map(|value| value.as_ref().into()).collect();
        // The API accepts a bound that is not a number, and nothing then matches.
        let bound = |operator: fn(i64) -> Operator| match values {
            [value] => value.as_ref().parse().map_or(Operator::In(Vec::new()), operator),
            _ => Operator::In(Vec::new()),
        };
        let operator = match operator {
            "In" => Operator::In(texts()),
            "NotIn" => Operator::NotIn(texts()),
            "Exists" => Operator::Exists,
            "DoesNotExist" => Operator::DoesNotExist,
            "Gt" => bound(Operator::Gt),
            "Lt" => bound(Operator::Lt),
            _ => return Err(DecodeError::Invalid(format!("{operator:?} is not a selector operator"))),
        };
        Ok(Self { key: key.into(), operator })
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }

    /// Whether the key having this value, or none, meets the requirement.
    pub fn accepts(&self, value: Option<&Text>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match &self.operator {
            Operator::In(values) => value.is_some_and(|value| values.contains(value)),
            Operator::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt(bound) => number().is_some_and(|number| number > *bound),
            Operator::Lt(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    /// An absent selector.
    Nothing,
    /// Every requirement must hold, so an empty list selects everything.
    All(Vec<Requirement>),
}

impl Selector {
    pub const EVERYTHING: Self = Self::All(Vec::new());

    /// Selects objects that carry all of these labels.
    pub fn of_labels(labels: &Labels) -> Self {
        Self::All(labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect())
    }

    pub fn from_api(selector: Option<&LabelSelector>) -> Result<Self, DecodeError> {
        let Some(selector) = selector else { return Ok(Self::Nothing) };
        let expressions = selector.match_expressions.iter().flatten();
        Self::of_parts(
            selector.match_labels.iter().flatten(),
            expressions.map(|e| Requirement::parse(&e.key, &e.operator, e.values.as_deref().unwrap_or_default())),
        )
    }

    /// From the [`verbatim`](crate::verbatim) piece of an object that holds a `LabelSelector`.
    pub fn decode(encoding: crate::Encoding, selector: &[u8]) -> Result<Self, DecodeError> {
        Self::from_wire(Some(&wire::decode_piece(encoding, selector)?))
    }

    pub(crate) fn from_wire(selector: Option<&wire::LabelSelector>) -> Result<Self, DecodeError> {
        let Some(selector) = selector else { return Ok(Self::Nothing) };
        Self::of_parts(&selector.match_labels, selector.match_expressions.iter().map(wire::Requirement::parse))
    }

    fn of_parts<S: Into<Text>>(
        labels: impl IntoIterator<Item = (S, S)>,
        expressions: impl Iterator<Item = Result<Requirement, DecodeError>>,
    ) -> Result<Self, DecodeError> {
        let labels = labels.into_iter().map(|(key, value)| Ok(Requirement::equals(&key.into(), &value.into())));
        labels.chain(expressions).collect::<Result<_, _>>().map(Self::All)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        match self {
            Self::Nothing => false,
            Self::All(requirements) => requirements.iter().all(|requirement| requirement.matches(labels)),
        }
    }

    pub fn selects_everything(&self) -> bool {
        *self == Self::EVERYTHING
    }

    pub fn requirements(&self) -> &[Requirement] {
        match self {
            Self::Nothing => &[],
            Self::All(requirements) => requirements,
        }
    }

    /// Narrows the selector, leaving out requirements that it already has.
    pub fn and(mut self, more: impl IntoIterator<Item = Requirement>) -> Self {
        if let Self::All(requirements) = &mut self {
            for requirement in more {
                if !requirements.contains(&requirement) {
                    requirements.push(requirement);
                }
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_treat_missing_and_unparsable_values_as_kubernetes_does() {
        let labels = Labels::from_iter([("disk", "ssd"), ("generation", "4")]);
        for (key, operator, value, expected) in [
            ("disk", "In", "ssd", true),
            ("zone", "In", "", false),
            ("disk", "NotIn", "ssd", false),
            ("zone", "NotIn", "a", true),
            ("disk", "Exists", "", true),
            ("disk", "DoesNotExist", "", false),
            ("generation", "Gt", "3", true),
            ("generation", "Lt", "4", false),
            ("generation", "Gt", "three", false),
            ("disk", "Lt", "9", false),
        ] {
            let requirement = Requirement::parse(key, operator, &[value]).unwrap();
            assert_eq!(requirement.matches(&labels), expected, "{key} {operator} {value}");
        }
        assert!(Requirement::parse("disk", "Like", &["ssd"]).is_err());
    }

    #[test]
    fn an_absent_selector_is_not_an_empty_one() {
        assert!(!Selector::from_api(None).unwrap().matches(&Labels::default()));
        assert!(Selector::from_api(Some(&LabelSelector::default())).unwrap().matches(&Labels::default()));
    }
}
