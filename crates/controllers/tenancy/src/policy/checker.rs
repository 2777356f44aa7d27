//! Finds what is certainly wrong in an expression. Whatever it does not know is dynamic.
//!
//! The API server has compiled the expression with `object` and `params` dynamic, so its syntax, its names and its uses
//! of `request` are right.

use std::collections::HashMap;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
    parser::Parser,
};

use super::{functions, types::Type};

const MAX_LENGTH: usize = 10 * 1024;
const MAX_NESTING: u16 = 100;
const MAX_ISSUES: usize = 3;
const MAX_ISSUE_LENGTH: usize = 200;

/// The parser recurses with large frames. `None` if the expression is beyond it, or beyond the limits.
pub(super) fn parse(source: &str) -> Option<IdedExpr> {
    let parser = Parser::new().enable_optional_syntax(true).enable_ident_escape_syntax(true);
    parser.max_recursion_depth(MAX_NESTING).parse(Some(source).filter(|it| it.len() <= MAX_LENGTH)?).ok()
}

/// Checks the expressions of one policy against one kind.
pub(super) struct Checker<'a> {
    /// The innermost comes last.
    bound: Vec<(String, Type<'a>)>,
    variables: HashMap<String, Type<'a>>,
    issues: Vec<String>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(object: Type<'a>, params: Type<'a>) -> Self {
        let bound = vec![("oldObject".into(), object.clone()), ("object".into(), object), ("params".into(), params)];
        Self { bound, variables: HashMap::new(), issues: Vec::new() }
    }

    /// As in Kubernetes, what is wrong in a variable is not reported.
    pub(super) fn define(&mut self, variable: &str, expression: &IdedExpr) {
        let found = self.type_of(expression);
        self.issues.clear();
        self.variables.insert(variable.into(), found);
    }

    pub(super) fn issues(&mut self, expression: &IdedExpr) -> Vec<String> {
        self.type_of(expression);
        std::mem::take(&mut self.issues)
    }

    fn type_of(&mut self, expression: &IdedExpr) -> Type<'a> {
        match &expression.expr {
            Expr::Literal(LiteralValue::Boolean(_)) => Type::Bool,
            Expr::Literal(LiteralValue::Int(_)) => Type::Int,
            Expr::Literal(LiteralValue::UInt(_)) => Type::Uint,
            Expr::Literal(LiteralValue::Double(_)) => Type::Double,
            Expr::Literal(LiteralValue::String(_)) => Type::String,
            Expr::Literal(LiteralValue::Bytes(_)) => Type::Bytes,
            Expr::Literal(LiteralValue::Null) | Expr::Struct(_) | Expr::Unspecified => Type::Dyn,
            Expr::Ident(name) => self.look_up(name).cloned().unwrap_or(Type::Dyn),
            Expr::Select(select) => {
                let field = self.select(&select.operand, &select.field);
                if select.test { Type::Bool } else { field }
            }
            Expr::List(list) => {
                let element = self.common_type(list.elements.iter());
                Type::list(if list.optional_indices.is_empty() { element } else { Type::Dyn })
            }
            Expr::Map(map) => {
                let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Some(entry),
                    EntryExpr::StructField(_) => None,
                });
                let key = self.common_type(entries.clone().map(|entry| &entry.key));
                let value = self.common_type(entries.clone().map(|entry| &entry.value));
                Type::map(key, if entries.clone().any(|entry| entry.optional) { Type::Dyn } else { value })
            }
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Call(call) => self.call(call),
        }
    }

    fn look_up(&self, name: &str) -> Option<&Type<'a>> {
        self.bound.iter().rev().find_map(|(bound, found)| (bound == name).then_some(found))
    }

    fn common_type<'e>(&mut self, expressions: impl Iterator<Item = &'e IdedExpr>) -> Type<'a> {
        expressions.fold(Type::Unset, |common, it| common.join(&self.type_of(it)).unwrap_or(Type::Dyn))
    }

    fn select(&mut self, operand: &IdedExpr, field: &str) -> Type<'a> {
        if matches!(&operand.expr, Expr::Ident(name) if name == "variables" && self.look_up(name).is_none()) {
            return self.variables.get(field).cloned().unwrap_or(Type::Dyn);
        }
        let operand = self.type_of(operand);
        self.field_of(&operand, field)
    }

    fn field_of(&mut self, operand: &Type<'a>, field: &str) -> Type<'a> {
        match operand {
            Type::Dyn | Type::Unset => Type::Dyn,
            Type::Map(_, value) => Type::clone(value),
            Type::Optional(inner) => Type::optional(self.field_of(inner, field)),
            Type::Object(object) => {
                object.field(field).unwrap_or_else(|| self.report(format!("undefined field '{field}'")))
            }
            other => self.report(format!("type '{other}' does not support field selection")),
        }
    }

    fn comprehension(&mut self, it: &ComprehensionExpr) -> Type<'a> {
        let element = match self.type_of(&it.iter_range) {
            Type::List(element) | Type::Map(element, _) => Type::clone(&element),
            Type::Dyn | Type::Unset | Type::Object(_) => Type::Dyn,
            other => self.report(format!("expression of type '{other}' cannot be range of a comprehension")),
        };
        let (outer, initial) = (self.bound.len(), self.type_of(&it.accu_init));
        self.bound.extend([(it.accu_var.clone(), initial), (it.iter_var.clone(), element)]);
        let accumulated = self.type_of(&it.loop_step);
        self.bound.push((it.accu_var.clone(), accumulated));
        let result = self.type_of(&it.result);
        self.bound.truncate(outer);
        result
    }

    fn call(&mut self, CallExpr { func_name: function, target, args }: &CallExpr) -> Type<'a> {
        if let (operators::OPT_SELECT, [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }]) =
            (function.as_str(), &args[..])
        {
            return Type::optional(self.select(operand, field.inner()));
        }
        let mut arguments: Vec<_> = target.iter().map(|target| self.type_of(target)).collect();
        let (outer, mut args) = (self.bound.len(), args.iter());
        for (found, name) in macro_variables(function, arguments.first()).into_iter().zip(args.by_ref()) {
            if let Expr::Ident(name) = &name.expr {
                self.bound.push((name.clone(), found));
            }
        }
        arguments.extend(args.map(|argument| self.type_of(argument)));
        self.bound.truncate(outer);
        functions::result(function, &arguments).unwrap_or_else(|| {
            let arguments = arguments.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            self.report(format!("found no matching overload for '{function}' applied to '({arguments})'"))
        })
    }

    /// Gives the faulty expression a type that causes no further issue.
    fn report(&mut self, mut issue: String) -> Type<'a> {
        issue.truncate(issue.floor_char_boundary(MAX_ISSUE_LENGTH));
        if self.issues.len() < MAX_ISSUES && !self.issues.contains(&issue) {
            self.issues.push(issue);
        }
        Type::Dyn
    }
}

/// The types of the variables that a macro's first arguments name, for the macros that the parser leaves as calls.
fn macro_variables<'a>(function: &str, target: Option<&Type<'a>>) -> Vec<Type<'a>> {
    let [key, value] = match target {
        Some(Type::List(value)) => [Type::Int, Type::clone(value)],
        Some(Type::Map(key, value)) => [Type::clone(key), Type::clone(value)],
        Some(Type::Optional(value)) => [Type::Dyn, Type::clone(value)],
        _ => [Type::Dyn, Type::Dyn],
    };
    match function {
        "all" | "exists" | "existsOne" | "exists_one" | "transformList" | "transformMap" | "transformMapEntry" => {
            vec![key, value]
        }
        "sortBy" | "optMap" | "optFlatMap" => vec![value],
        _ => Vec::new(),
    }
}
