//! Turns a kernel's symbol into what a person reads in a trace: a short name, the full name, a stable
//! id and a category. `docs/spans.md` is the reference.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod category;
mod cost;
mod demangle;
mod generated;
mod id;
mod mangled;
mod outline;
mod short;
mod text;

use std::sync::Arc;

pub use self::text::{cut_end, is_control, sanitize};
use category::Categories;
use outline::Outline;

/// The most bytes in [`KernelName::full`]. Tempo cuts longer attributes, even inside a character.
pub const FULL_NAME_BYTES: usize = 2048;
/// The most characters in [`KernelName::short`].
pub const SHORT_NAME_CHARS: usize = 64;
/// How much of a symbol is read. It bounds the time and memory that one name can take.
pub const SYMBOL_BYTES: usize = 256 * 1024;

/// What is shown of a kernel. No field is empty or holds a control character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelName {
    /// The bare function, with the functor of a generic wrapper: the name of the kernel's spans.
    pub short: Arc<str>,
    /// The demangled name, or the symbol if it can't be demangled.
    pub full: Arc<str>,
    /// 16 hexadecimal digits that stand for the uncut name.
    pub id: Arc<str>,
    /// The kind of work, such as `gemm`.
    pub category: Arc<str>,
}

impl KernelName {
    /// Whether it communicates with other ranks, and so waits for them.
    pub fn is_collective(&self) -> bool {
        &*self.category == "collective"
    }
}

/// The name of a C or C++ function with its namespaces and classes, but without template arguments and parameters.
pub fn qualified_name(symbol: &str) -> String {
    // What follows a dot marks a part or a specialisation that the compiler has made.
    let symbol = symbol.split('.').find(|part| !part.is_empty()).unwrap_or(symbol);
    let demangled = demangle::demangle(symbol);
    let name = demangled.as_deref().unwrap_or(symbol);
    let Outline { mut scope, function, .. } =
        mangled::outline(name).unwrap_or_else(|| Outline::of_text(name));
    scope.push(function);
    scope.join("::")
}

/// Describes kernels. It remembers none, so callers keep what they will need again.
#[derive(Clone, Debug, Default)]
pub struct Namer {
    categories: Categories,
}

impl Namer {
    /// Each of `user_rules` is a category, and a substring of the full names that belong to it. They
    /// are tried in order, before the built-in rules.
    pub fn new(user_rules: &[(String, String)]) -> Self {
        Self { categories: Categories::new(user_rules) }
    }

    /// Describes the kernel with this symbol, mangled or not. A thread's default stack of 2 MiB is enough.
    pub fn describe(&self, symbol: &[u8]) -> KernelName {
        let symbol = text::sanitize(symbol.get(..SYMBOL_BYTES).unwrap_or(symbol));
        let symbol = match text::without_suffixes(&symbol) {
            // The second is what HIP calls a graph's kernel that it has no name for.
            "" | "<unknown>" => "unknown",
            named => named,
        };
        let demangled = demangle::demangle(symbol);
        let name = demangled.as_deref().unwrap_or(symbol);
        let outline = mangled::outline(name).unwrap_or_else(|| Outline::of_text(name));
        let functor = short::functor(&outline);
        let generated = generated::read(name, &outline);
        KernelName {
            short: short::short_name(generated.short.as_deref().unwrap_or(outline.function), functor).into(),
            full: text::cut_end(name, FULL_NAME_BYTES).into(),
            id: format!("{:016x}", id::hash(name)).into(),
            category: self.categories.of(name, &outline, functor, generated.categories),
        }
    }
}
