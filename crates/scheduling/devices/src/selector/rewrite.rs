//! Expands the macros that the parser lacks, and routes every intermediate value through the meter.

use std::mem;

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedEntryExpr, IdedExpr, ListExpr, LiteralValue, MapEntryExpr,
    MapExpr, operators,
};

use super::library::{self, collections, formats};
use super::meter;

pub(super) const DEVICE: &str = "device";
/// The accumulator of the parser's own macros. The evaluator recognises their loops by shape, to append in place and
/// to defer errors, so the calls that take it as an operand must keep their shape.
const RESULT: &str = "@result";
const PAIR: &str = "@pair";
const ARGUMENTS: &str = "@arguments";
/// Shorter literals are too cheap to meter.
const LONG_LITERAL: u64 = 8;

pub(super) fn metered(mut tree: IdedExpr) -> Result<IdedExpr, String> {
    Rewriter { variables: vec![DEVICE.to_owned()] }.pay(&mut tree, meter::USE)?;
    Ok(tree)
}

pub(super) fn depth(tree: &IdedExpr) -> usize {
    1 + match &tree.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).map(depth).max(),
        Expr::Select(select) => Some(depth(&select.operand)),
        Expr::List(list) => list.elements.iter().map(depth).max(),
        Expr::Map(map) => map.entries.iter().map(entry_depth).max(),
        Expr::Comprehension(fold) => {
            [&fold.iter_range, &fold.accu_init, &fold.loop_cond, &fold.loop_step, &fold.result]
                .map(depth)
                .into_iter()
                .max()
        }
        _ => None,
    }
    .unwrap_or(0)
}

fn entry_depth(entry: &IdedEntryExpr) -> usize {
    match &entry.expr {
        EntryExpr::MapEntry(entry) => depth(&entry.key).max(depth(&entry.value)),
        EntryExpr::StructField(field) => depth(&field.value),
    }
}

struct Rewriter {
    variables: Vec<String>,
}

impl Rewriter {
    /// Rewrites `tree` so that its value goes through the meter's function `payment`.
    fn pay(&mut self, tree: &mut IdedExpr, payment: &str) -> Result<(), String> {
        let cheap = matches!(&tree.expr, Expr::Literal(value) if meter::weight(&*value.to_val()) < LONG_LITERAL);
        if cheap || self.is_fixed_name(tree) {
            return Ok(());
        }
        expand_macro(tree)?;
        let keeps_shape = matches!(&tree.expr, Expr::Call(call) if accumulates(call));
        self.rewrite_operands(tree)?;
        if !keeps_shape {
            *tree = call(payment, [ident(meter::VARIABLE), mem::take(tree)]);
        }
        Ok(())
    }

    /// Whether `tree` names a type, a namespace of functions or a loop's accumulator.
    fn is_fixed_name(&self, tree: &IdedExpr) -> bool {
        match &tree.expr {
            Expr::Ident(name) => !self.variables.iter().any(|variable| variable == name.trim_start_matches('.')),
            Expr::Select(select) => self.is_fixed_name(&select.operand),
            _ => false,
        }
    }

    fn rewrite_operands(&mut self, tree: &mut IdedExpr) -> Result<(), String> {
        match &mut tree.expr {
            Expr::Ident(_) | Expr::Literal(_) => {}
            Expr::Select(select) => self.pay(&mut select.operand, meter::PEEK)?,
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.pay(item, meter::USE))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err("invalid map entry".into()) };
                    self.pay(&mut entry.key, meter::USE)?;
                    self.pay(&mut entry.value, meter::USE)?;
                }
            }
            Expr::Comprehension(fold) => self.rewrite_loop(fold)?,
            Expr::Call(original) => *tree = self.rewrite_call(mem::take(original))?,
            Expr::Struct(object) => return Err(format!("undeclared reference to '{}'", object.type_name)),
            Expr::Unspecified => return Err("incomplete expression".into()),
        }
        Ok(())
    }

    fn rewrite_loop(&mut self, fold: &mut ComprehensionExpr) -> Result<(), String> {
        self.pay(&mut fold.iter_range, meter::USE)?;
        self.pay(&mut fold.accu_init, meter::USE)?;
        let outer = self.variables.len();
        self.variables.extend([&fold.iter_var, &fold.accu_var].into_iter().filter(|name| *name != RESULT).cloned());
        // `all` and `exists` go on after an error in their predicate, but not after one in their condition.
        if !matches!(fold.loop_cond.expr, Expr::Literal(_)) {
            fold.loop_cond = call(meter::USE, [ident(meter::VARIABLE), mem::take(&mut fold.loop_cond)]);
        }
        self.pay(&mut fold.loop_step, meter::USE)?;
        self.pay(&mut fold.result, meter::USE)?;
        self.variables.truncate(outer);
        Ok(())
    }

    fn rewrite_call(&mut self, mut original: CallExpr) -> Result<IdedExpr, String> {
        if let Some(namespace) = original.target.as_deref().filter(|target| self.is_fixed_name(target))
            && let Expr::Ident(namespace) = &namespace.expr
        {
            original.func_name = format!("{namespace}.{}", original.func_name);
            original.target = None;
        }
        let appends = original.func_name == operators::ADD && accumulates(&original);
        let peeks =
            [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT, "size"].contains(&&*original.func_name);
        for (index, operand) in original.target.as_deref_mut().into_iter().chain(&mut original.args).enumerate() {
            if appends && matches!(operand.expr, Expr::List(_)) {
                self.rewrite_operands(operand)?;
            } else {
                self.pay(operand, if peeks && index == 0 { meter::PEEK } else { meter::USE })?;
            }
        }
        let CallExpr { func_name, target, args } = original;
        Ok(match target {
            target if library::TAKE_THE_METER.contains(&&*func_name) => {
                let operands = target.map(|target| *target).into_iter().chain(args);
                call(&format!("@{func_name}"), [ident(meter::VARIABLE)].into_iter().chain(operands))
            }
            Some(target) if meter::PAID_IN_ADVANCE.contains(&&*func_name) => paid_in_advance(func_name, *target, args),
            target => node(Expr::Call(CallExpr { func_name, target, args })),
        })
    }
}

fn accumulates(call: &CallExpr) -> bool {
    call.args.iter().any(|operand| matches!(&operand.expr, Expr::Ident(name) if name == RESULT))
}

fn paid_in_advance(func_name: String, target: IdedExpr, args: Vec<IdedExpr>) -> IdedExpr {
    let name = literal(LiteralValue::String(func_name.clone().into()));
    let afforded = call(meter::AFFORD, [ident(meter::VARIABLE), name, ident(ARGUMENTS)]);
    let work = CallExpr {
        func_name,
        target: Some(Box::new(item(ARGUMENTS, 0))),
        args: (1..=args.len()).map(|index| item(ARGUMENTS, index)).collect(),
    };
    let guarded = call(operators::CONDITIONAL, [afforded, node(Expr::Call(work)), boolean(false)]);
    bind(ARGUMENTS.to_owned(), list([target].into_iter().chain(args)), guarded)
}

/// Expands `cel.bind`, the comprehensions over two variables and the shorthands for named formats.
fn expand_macro(tree: &mut IdedExpr) -> Result<(), String> {
    let Expr::Call(CallExpr { func_name, target: Some(target), args }) = &mut tree.expr else { return Ok(()) };
    let within = |namespace: &str| matches!(&target.expr, Expr::Ident(name) if name == namespace);
    match (func_name.as_str(), args.as_mut_slice()) {
        ("bind", [name, value, body]) if within("cel") => {
            *tree = bind(variable(name)?, mem::take(value), mem::take(body));
        }
        (name, []) if within("format") && formats::exists(name) => {
            **target = call("format.named", [literal(LiteralValue::String(name.to_owned().into()))]);
            *func_name = "value".to_owned();
        }
        ("all" | "exists" | "existsOne" | "exists_one", [key, value, rest @ ..]) if rest.len() == 1 => {
            *tree = over_pairs(func_name, mem::take(target), [variable(key)?, variable(value)?], rest);
        }
        ("transformList" | "transformMap" | "transformMapEntry", [key, value, rest @ ..])
            if matches!(rest.len(), 1 | 2) =>
        {
            *tree = over_pairs(func_name, mem::take(target), [variable(key)?, variable(value)?], rest);
        }
        _ => {}
    }
    Ok(())
}

/// `range.function(key, value, [filter,] body)`, as a loop over the range's pairs.
fn over_pairs(function: &str, range: IdedExpr, [key, value]: [String; 2], operands: &mut [IdedExpr]) -> IdedExpr {
    let scoped =
        |tree: &mut IdedExpr| bind(key.clone(), item(PAIR, 0), bind(value.clone(), item(PAIR, 1), mem::take(tree)));
    let mut operands = operands.iter_mut().rev().map(scoped);
    let (body, filter) = (operands.next().unwrap_or_default(), operands.next());
    let fold = |accu_init, loop_cond, loop_step| {
        node(Expr::Comprehension(Box::new(ComprehensionExpr {
            iter_range: call(collections::PAIRS, [range]),
            iter_var: PAIR.to_owned(),
            iter_var2: None,
            accu_var: RESULT.to_owned(),
            accu_init,
            loop_cond,
            loop_step,
            result: ident(RESULT),
        })))
    };
    let append = |filter: Option<IdedExpr>, element| {
        let step = call(operators::ADD, [ident(RESULT), list([element])]);
        match filter {
            Some(filter) => call(operators::CONDITIONAL, [filter, step, ident(RESULT)]),
            None => step,
        }
    };
    let undecided = |test| call(operators::NOT_STRICTLY_FALSE, [test]);
    match function {
        "all" => fold(boolean(true), undecided(ident(RESULT)), call(operators::LOGICAL_AND, [ident(RESULT), body])),
        "exists" => {
            let none_yet = undecided(call(operators::LOGICAL_NOT, [ident(RESULT)]));
            fold(boolean(false), none_yet, call(operators::LOGICAL_OR, [ident(RESULT), body]))
        }
        "transformList" => fold(list([]), boolean(true), append(filter, body)),
        "transformMapEntry" => call(collections::MERGE, [fold(list([]), boolean(true), append(filter, body))]),
        "transformMap" => {
            let entry = EntryExpr::MapEntry(MapEntryExpr { key: item(PAIR, 0), value: body, optional: false });
            let map = node(Expr::Map(MapExpr { entries: vec![IdedEntryExpr { id: 0, expr: entry }] }));
            call(collections::MERGE, [fold(list([]), boolean(true), append(filter, map))])
        }
        _ => {
            let hits = fold(list([]), boolean(true), append(Some(body), boolean(true)));
            call(operators::EQUALS, [hits, list([boolean(true)])])
        }
    }
}

fn variable(tree: &IdedExpr) -> Result<String, String> {
    match &tree.expr {
        Expr::Ident(name) => Ok(name.clone()),
        _ => Err("a macro's variable must be a simple name".into()),
    }
}

/// A loop over nothing, whose accumulator is the variable.
fn bind(name: String, value: IdedExpr, body: IdedExpr) -> IdedExpr {
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: list([]),
        iter_var: "@unused".to_owned(),
        iter_var2: None,
        accu_var: name,
        accu_init: value,
        loop_cond: boolean(false),
        loop_step: boolean(false),
        result: body,
    })))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn ident(name: &str) -> IdedExpr {
    node(Expr::Ident(name.to_owned()))
}

fn literal(value: LiteralValue) -> IdedExpr {
    node(Expr::Literal(value))
}

fn boolean(value: bool) -> IdedExpr {
    literal(LiteralValue::Boolean(value.into()))
}

fn list(elements: impl IntoIterator<Item = IdedExpr>) -> IdedExpr {
    node(Expr::List(ListExpr::new(elements.into_iter().collect())))
}

fn item(list: &str, index: usize) -> IdedExpr {
    call(operators::INDEX, [ident(list), literal(LiteralValue::Int((index as i64).into()))])
}

fn call(function: &str, args: impl IntoIterator<Item = IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args: args.into_iter().collect() }))
}
