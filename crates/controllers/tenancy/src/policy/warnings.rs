//! Checks a policy's expressions against each kind that it matches.
//!
//! The rules are those of `k8s.io/apiserver/pkg/admission/plugin/policy/validating/typechecking.go`.

use std::{collections::BTreeMap, fmt::Write};

use controller::Discovery;
use serde_json::{Value, json};

use super::{
    checker::{Checker, parse},
    record::{ResourceRule, Spec},
    schema::{Document, GroupVersionKind},
    types::Type,
};

const MAX_KINDS: usize = 10;
/// So that the status always fits in the object.
const MAX_WARNINGS: usize = 50;

/// The kinds whose schemas a policy needs, and the documents that have been fetched for them.
pub(super) struct Schemas {
    objects: Vec<GroupVersionKind>,
    params: Option<GroupVersionKind>,
    /// By group and version.
    pub(super) documents: BTreeMap<(String, String), Document>,
}

impl ResourceRule {
    /// A wildcard among the groups or versions leaves the whole rule unchecked.
    fn names(&self, group: &str, version: &str) -> bool {
        let has =
            |list: &[String], wanted| list.iter().any(|it| it == wanted) && !list.iter().any(|it| it.contains('*'));
        has(&self.api_groups, group) && has(&self.api_versions, version)
    }
}

impl Schemas {
    /// `None` while an API that the policy names is unavailable.
    pub(super) fn needed_by(spec: &Spec, served: &Discovery) -> Option<Self> {
        let rules = &spec.match_constraints.resource_rules;
        if served.failed.iter().any(|(group, version)| rules.iter().any(|rule| rule.names(group, version))) {
            return None;
        }
        let matched = served.resources.iter().filter(|it| {
            rules
                .iter()
                .any(|rule| rule.names(&it.group, &it.version) && rule.resources.iter().any(|name| it.plural == **name))
        });
        let kind = |group: &str, version: &str, kind: &str| GroupVersionKind {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
        };
        let mut objects: Vec<_> = matched.map(|it| kind(&it.group, &it.version, &it.kind)).collect();
        objects.sort();
        objects.dedup();
        objects.truncate(MAX_KINDS);
        let params = spec.param_kind.as_ref().filter(|_| !objects.is_empty()).map(|params| {
            let (group, version) = params.api_version.split_once('/').unwrap_or(("", &params.api_version));
            kind(group, version, &params.kind)
        });
        let documents =
            objects.iter().chain(&params).map(|it| ((it.group.clone(), it.version.clone()), Document::default()));
        Some(Self { documents: documents.collect(), objects, params })
    }

    /// The entries of `status.typeChecking.expressionWarnings`. It needs a large stack.
    pub(super) fn warnings(&self, spec: &Spec) -> Vec<Value> {
        let params = self.params.as_ref().and_then(|kind| self.type_of(kind)).unwrap_or(Type::Dyn);
        let checker = |kind| Some((kind, Checker::new(self.type_of(kind)?, params.clone())));
        let mut checkers: Vec<_> = self.objects.iter().filter_map(checker).collect();
        if checkers.is_empty() {
            return Vec::new();
        }
        for (name, tree) in spec.variables.iter().filter_map(|it| Some((&it.name, parse(&it.expression)?))) {
            checkers.iter_mut().for_each(|(_, checker)| checker.define(name, &tree));
        }
        let expressions = spec.validations.iter().enumerate().flat_map(|(index, it)| {
            [(index, "expression", &it.expression), (index, "messageExpression", &it.message_expression)]
        });
        let warnings = expressions.filter(|(.., source)| !source.is_empty()).filter_map(|(index, field, source)| {
            let (tree, mut warning) = (parse(source)?, String::new());
            for (GroupVersionKind { group, version, kind }, checker) in &mut checkers {
                for issue in checker.issues(&tree) {
                    let _ = writeln!(warning, "{group}/{version}, Kind={kind}: ERROR: {issue}");
                }
            }
            (!warning.is_empty())
                .then(|| json!({"fieldRef": format!("spec.validations[{index}].{field}"), "warning": warning}))
        });
        warnings.take(MAX_WARNINGS).collect()
    }

    fn type_of(&self, kind: &GroupVersionKind) -> Option<Type<'_>> {
        self.documents.get(&(kind.group.clone(), kind.version.clone()))?.type_of_kind(kind)
    }
}
