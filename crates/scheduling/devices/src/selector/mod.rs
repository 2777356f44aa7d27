//! Device selectors: CEL expressions over one device.
//!
//! The `cel` crate parses and evaluates. It has no cost limit and lacks some macros, so `rewrite` adds both to the
//! syntax tree, and `library` supplies the functions that Kubernetes adds to the language.

mod device;
mod library;
mod meter;
mod profile;
mod rewrite;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cel::common::types::CelBool;
use cel::{Context, ExecutionError, IdedExpr, Value};
use model::Text;

use self::library::patterns::Patterns;
use self::meter::Meter;
pub(crate) use self::profile::{Attribute, Profile, QualifiedName};
use self::values::Object;

/// The API server's limit on the length of an expression, in bytes.
const MAX_LENGTH: usize = 10 * 1024;
/// The API server's limit on nesting.
const MAX_NESTING: u16 = 250;
/// The parser and the evaluator recurse with large frames. Only the pages that they touch become resident.
const LARGE_STACK: usize = 256 << 20;
/// A tree no deeper than this is evaluated on the caller's stack.
const SHALLOW: usize = 24;
/// How many expressions' results one device remembers.
const REMEMBERED: usize = 16;
/// The evaluator's errors can quote whole values.
const MAX_MESSAGE: usize = 400;

/// A CEL expression. Records intern it, so it is compiled once however many claims use it, and freed with the last.
pub(crate) struct Expression {
    source: Box<str>,
    program: OnceLock<Result<Program, Text>>,
}

struct Program {
    /// Never reused, unlike an address, so a remembered result cannot be taken for another expression's.
    id: u64,
    tree: IdedExpr,
    depth: usize,
    patterns: Arc<Patterns>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("CEL compile error: {0}")]
    Compile(Text),
    #[error("CEL runtime error: {0}")]
    Runtime(Text),
}

impl Expression {
    pub(crate) fn new(source: &str) -> Self {
        Self { source: source.into(), program: OnceLock::new() }
    }

    pub(crate) fn matches(&self, device: &Profile) -> Result<bool, Failure> {
        let program = self.program.get_or_init(|| Program::compile(&self.source).map_err(|error| shorten(&error)));
        let program = program.as_ref().map_err(|error| Failure::Compile(error.clone()))?;
        let result = device.results.get(program.id).unwrap_or_else(|| {
            let result = program.evaluate(device).map_err(|error| shorten(&error));
            device.results.remember(program.id, result.clone());
            result
        });
        result.map_err(Failure::Runtime)
    }
}

impl Program {
    fn compile(source: &str) -> Result<Self, String> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        if source.len() > MAX_LENGTH {
            return Err(format!("the expression has {} bytes and the limit is {MAX_LENGTH}", source.len()));
        }
        on_large_stack(|| {
            let parser = library::environment()?.parser().max_recursion_depth(MAX_NESTING);
            let parsed = parser.parse(source).map_err(|failure| match failure.errors.first() {
                Some(error) => format!("line {}, column {}: {}", error.pos.0, error.pos.1, error.msg),
                None => failure.to_string(),
            })?;
            let tree = rewrite::metered(parsed)?;
            let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
            Ok(Self { id, depth: rewrite::depth(&tree), tree, patterns: Arc::default() })
        })
    }

    fn evaluate(&self, device: &Profile) -> Result<bool, String> {
        let run = || {
            let meter = Arc::new(Meter::new(self.patterns.clone()));
            let mut context = Context::with_env(library::environment()?);
            context.add_variable_as_val(rewrite::DEVICE, Box::new(device::variable(device)));
            context.add_variable_as_val(meter::VARIABLE, Box::new(Object(meter.clone())));
            let result = Value::resolve_val(&self.tree, &context);
            // `||` and `&&` swallow errors, the meter's included.
            meter.charge(0).map_err(describe)?;
            let value = result.map_err(describe)?;
            value.downcast_ref::<CelBool>().map(|answer| *answer.inner()).ok_or_else(|| {
                let kind = value.get_type().name();
                let cause = format!("unsupported type conversion from '{kind}' to bool");
                format!("CEL result of type {kind} could not be converted to bool: {cause}")
            })
        };
        if self.depth <= SHALLOW { run() } else { on_large_stack(run) }
    }
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("cel".into()).stack_size(LARGE_STACK).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn describe(error: ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => format!("no such key: {key}"),
        ExecutionError::FunctionError { message, .. } => message,
        other => other.to_string(),
    }
}

fn shorten(message: &str) -> Text {
    Text::from(&message[..message.floor_char_boundary(MAX_MESSAGE)])
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Expression {}

impl Hash for Expression {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

/// What recently used expressions gave for one device. It is a cache, so equality and hashing ignore it.
#[derive(Debug, Default)]
pub(crate) struct Results(Mutex<Vec<(u64, Result<bool, Text>)>>);

impl Results {
    fn get(&self, program: u64) -> Option<Result<bool, Text>> {
        let mut results = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = results.iter().rposition(|(id, _)| *id == program)?;
        results[found..].rotate_left(1);
        results.last().map(|(_, result)| result.clone())
    }

    fn remember(&self, program: u64, result: Result<bool, Text>) {
        let mut results = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if results.len() == REMEMBERED {
            drop(results.remove(0));
        }
        results.push((program, result));
    }
}

impl PartialEq for Results {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Results {}

impl Hash for Results {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
