//! Limits the time and the memory that evaluating a user's CEL expression may take.
//!
//! The CEL library has no such limits. [`add_checks`] therefore inserts calls to a checking function into the parsed
//! expression, and [`Limited`] provides that function during evaluation.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Value,
    common::ast::{CallExpr, EntryExpr, Expr, operators},
    extractors::This,
    objects::Key,
};
use regex_lite::RegexBuilder;

/// The name of the checking function. It is not a valid CEL identifier, so a user's expression cannot call it.
const CHECK: &str = "@check";
/// The total size of the values that one evaluation may build, in bytes (8 MiB).
const MOST_BUILT: usize = 8 << 20;

/// A regular expression match cannot be interrupted, and its time grows with the size of the text times the size of the
/// compiled pattern. Both sizes are therefore limited. This is the limit on the text, in bytes (16 KiB).
const LONGEST_MATCHED: usize = 16 << 10;
/// The limit on the memory of a compiled pattern, in bytes (64 KiB).
const LARGEST_PATTERN: usize = 64 << 10;

/// Returns true once the time allowed for the evaluation has run out.
pub type IsLate = Arc<dyn Fn() -> bool + Send + Sync>;

/// Returns the direct subexpressions of `expr`. A comprehension is the loop that a macro such as `all` or `map`
/// becomes.
pub fn children(expr: &mut Expr) -> Vec<&mut IdedExpr> {
    match expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(fold) => {
            vec![&mut fold.iter_range, &mut fold.accu_init, &mut fold.loop_cond, &mut fold.loop_step, &mut fold.result]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => map.entries.iter_mut().flat_map(|entry| entry_parts(&mut entry.expr)).collect(),
        Expr::Struct(fields) => fields.entries.iter_mut().flat_map(|entry| entry_parts(&mut entry.expr)).collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

fn entry_parts(entry: &mut EntryExpr) -> Vec<&mut IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
        EntryExpr::StructField(field) => vec![&mut field.value],
    }
}

/// Inserts a call to the checking function at every loop iteration, at every pattern match, and wherever a value is
/// copied into a larger value.
pub fn add_checks(expr: &mut IdedExpr) {
    children(&mut expr.expr).into_iter().for_each(add_checks);
    let checked = match &mut expr.expr {
        Expr::Comprehension(fold) => vec![&mut fold.loop_cond],
        Expr::Call(call) if [operators::ADD, "matches"].contains(&call.func_name.as_str()) => {
            // A loop's accumulator is not checked, because each of its elements was counted when it was added. The
            // parser gives accumulators names that start with `@`, such as `@result`, which a user cannot write.
            let is_gathered =
                |argument: &IdedExpr| matches!(&argument.expr, Expr::Ident(name) if name.starts_with('@'));
            call.args.iter_mut().filter(|argument| !is_gathered(argument)).collect()
        }
        other @ (Expr::List(_) | Expr::Map(_) | Expr::Struct(_)) => children(other),
        // No other kind of expression gets a check of its own. Its subexpressions were handled above.
        _ => Vec::new(),
    };
    for part in checked {
        let call = CallExpr { func_name: CHECK.to_owned(), target: None, args: vec![std::mem::take(part)] };
        part.expr = Expr::Call(call);
    }
}

/// Evaluates expressions that have been through [`add_checks`], and stops them at the limits.
pub struct Limited {
    pub context: Context<'static, 'static>,
    /// The estimated size in bytes of the values that the current evaluation has built. The checking function adds to
    /// it, and [`Limited::evaluate`] resets it.
    built: Arc<AtomicUsize>,
    is_late: IsLate,
}

impl Limited {
    pub fn new(is_late: IsLate) -> Self {
        // Optional values are disabled, because `size` cannot measure what they contain.
        let standard = Env::default().with_optional_support(false).with_stdlib();
        let (mut context, built) = (Context::with_env(standard.into()), Arc::<AtomicUsize>::default());
        let (total, has_run_out) = (built.clone(), is_late.clone());
        let check = move |value: Value| {
            let size = size(&value);
            match objection(total.fetch_add(size, Ordering::Relaxed) + size, &has_run_out) {
                Some(cause) => Err(ExecutionError::function_error(CHECK, cause)),
                None => Ok(value),
            }
        };
        // Adding a function fails only if the standard library has one of that name, which the tests would catch.
        let _ = (context.add_function(CHECK, check), context.add_function("matches", matches));
        Self { context, built, is_late }
    }

    /// Evaluates `expr` in `scope`, which must be an inner scope of `self.context`.
    pub fn evaluate(&self, expr: &IdedExpr, scope: &Context) -> Result<Value, String> {
        self.built.store(0, Ordering::Relaxed);
        let result = (!(self.is_late)()).then(|| scope.resolve(expr));
        // The limits are checked again, and even a good result is discarded if a limit was exceeded. CEL's `||` and
        // `&&` ignore an error in one operand when the other operand decides the result, so the checking function's
        // error may have been lost.
        match (objection(self.built.load(Ordering::Relaxed), &self.is_late), result) {
            (None, Some(result)) => result.map_err(|error| error.to_string()),
            (cause, _) => Err(cause.unwrap_or_default().to_owned()),
        }
    }
}

/// Implements CEL's `text.matches(pattern)`, which searches `text` for a regular expression, with limits on the sizes
/// of the text and the pattern.
#[expect(clippy::needless_pass_by_value, reason = "the library passes its arguments so")]
fn matches(This(text): This<Arc<String>>, pattern: Arc<String>) -> Result<bool, ExecutionError> {
    let fail = |cause: String| ExecutionError::function_error("matches", cause);
    if text.len() > LONGEST_MATCHED {
        return Err(fail("the text is over 16 KiB".to_owned()));
    }
    let pattern = RegexBuilder::new(&pattern).size_limit(LARGEST_PATTERN).build();
    Ok(pattern.map_err(|error| fail(error.to_string()))?.is_match(&text))
}

/// Returns which limit the evaluation has exceeded, if any, given that it has `built` this many bytes of values.
fn objection(built: usize, is_late: &IsLate) -> Option<&'static str> {
    (built > MOST_BUILT)
        .then_some("it builds more than 8 MiB of values")
        .or_else(|| is_late().then_some("it takes too long"))
}

/// Estimates the size of `value` in bytes.
fn size(value: &Value) -> usize {
    // The estimated bytes that each list item, map key and map value takes apart from its contents. Without this, a
    // list of empty strings or empty lists would count as nothing however long it grew.
    const OVERHEAD: usize = 48;
    match value {
        // A loop passes its condition to the checking function at each iteration, and does not keep that value.
        Value::Bool(_) => 0,
        Value::List(items) => items.iter().map(|item| OVERHEAD + size(item)).sum(),
        Value::Map(map) => {
            let key_size = |key: &Key| if let Key::String(text) = key { text.len() } else { 0 };
            map.map.iter().map(|(key, value)| 2 * OVERHEAD + key_size(key) + size(value)).sum()
        }
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        // Any other value, such as a number, counts as 8 bytes.
        _ => 8,
    }
}
