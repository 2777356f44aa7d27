//! Regular expressions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use cel::ExecutionError;
use cel::common::types::INT_TYPE;
use cel::common::value::CowVal;
use regex::{Regex, RegexBuilder};

use super::{ANY, Declared, Library, STRING};
use crate::selector::meter::{Meter, text_weight};
use crate::selector::values::{Arguments, Outcome, boolean, failure, string, strings};

/// How many compiled patterns an expression keeps. Each use of another costs `COMPILE_COST`.
const KEPT: usize = 16;
const COMPILE_COST: u64 = 1_000;
const MAX_COMPILED_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(in crate::selector) struct Patterns(Mutex<HashMap<String, Arc<Regex>>>);

pub(super) fn declare(library: &mut Library) -> Declared {
    library.function("@matches", &[ANY, STRING, STRING], |a| boolean(compiled(&a)?.is_match(a.text(1)?)))?;
    library.function("@find", &[ANY, STRING, STRING], |a| {
        string(compiled(&a)?.find(a.text(1)?).map_or("", |found| found.as_str()))
    })?;
    library.function("@findAll", &[ANY, STRING, STRING], find_all)?;
    library.function("@findAll", &[ANY, STRING, STRING, &INT_TYPE], find_all)
}

fn find_all<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let (meter, pattern, text) = (Meter::of(&arguments)?, compiled(&arguments)?, arguments.text(1)?);
    let limit = arguments.int(3).ok().and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    // Each match may have looked at all the text after it.
    let found = pattern.find_iter(text).take(limit);
    let paid = found.map(|found| meter.charge(1 + text_weight(text.len() - found.end()) / 10).map(|()| found.as_str()));
    Ok(CowVal::owned(strings(paid.collect::<Result<Vec<_>, _>>()?)))
}

/// The pattern of a call `(meter, text, pattern)`, after paying to run it once.
fn compiled(arguments: &[CowVal]) -> Result<Arc<Regex>, ExecutionError> {
    let (meter, text, pattern) = (Meter::of(arguments)?, arguments.text(1)?, arguments.text(2)?);
    meter.charge((1 + text_weight(text.len())).saturating_mul(1 + pattern.len() as u64 / 4))?;
    let mut kept = meter.patterns.0.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(regex) = kept.get(pattern) {
        return Ok(regex.clone());
    }
    meter.charge(COMPILE_COST)?;
    let built = RegexBuilder::new(&with_ascii_classes(pattern)).size_limit(MAX_COMPILED_BYTES).build();
    let regex = Arc::new(built.map_err(|error| failure(format!("Illegal regex: {error}")))?);
    if kept.len() < KEPT {
        kept.insert(pattern.to_owned(), regex.clone());
    }
    Ok(regex)
}

/// CEL follows RE2, whose shorthand classes are ASCII. The `regex` crate's cover all of Unicode.
fn with_ascii_classes(pattern: &str) -> String {
    let mut translated = String::with_capacity(pattern.len());
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match escaped {
            Some('d') => translated.push_str("[[:digit:]]"),
            Some('D') => translated.push_str("[[:^digit:]]"),
            Some('w') => translated.push_str("[[:word:]]"),
            Some('W') => translated.push_str("[[:^word:]]"),
            Some('s') => translated.push_str(r"[\t\n\f\r ]"),
            Some('S') => translated.push_str(r"[^\t\n\f\r ]"),
            Some('b') => translated.push_str(r"(?-u:\b)"),
            Some(literal @ ('<' | '>')) => translated.push(literal),
            _ => translated.extend([character].into_iter().chain(escaped)),
        }
    }
    translated
}
