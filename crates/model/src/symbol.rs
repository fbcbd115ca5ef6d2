//! Interned names, so that a record or a waiting span holds a pointer in place of a text.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use rocm_otel_kernel_name::{KernelName, Namer};
use rustc_hash::FxHashMap;

/// The table is never emptied, so it is bounded. Names that don't fit share [`Symbol::overflow`].
const MAX_SYMBOLS: usize = 1 << 16;
const MAX_BYTES: usize = 16 << 20;
/// The table has this much more room for [essential](Symbol::essential) names.
const RESERVED_SYMBOLS: usize = 8_192;
const RESERVED_BYTES: usize = 1 << 20;

/// The name of a function, a kernel or an error. Equal texts are the same symbol.
#[derive(Clone, Copy)]
pub struct Symbol(&'static Entry);

struct Entry {
    text: &'static str,
    kernel: OnceLock<KernelName>,
}

#[derive(Default)]
struct Table {
    symbols: FxHashMap<&'static str, Symbol>,
    bytes: usize,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);
static UNKNOWN: Entry = Entry { text: "unknown", kernel: OnceLock::new() };
static OVERFLOW: Entry = Entry { text: "(overflow)", kernel: OnceLock::new() };

impl Symbol {
    /// Interns `text`. This takes a lock, so callers on a hot path keep what they get.
    pub fn new(text: &str) -> Self {
        Self::intern(text, MAX_SYMBOLS, MAX_BYTES)
    }

    /// The same for one of the few names of functions, errors, steps and counters, which kernels can't crowd out.
    pub fn essential(text: &str) -> Self {
        Self::intern(text, MAX_SYMBOLS + RESERVED_SYMBOLS, MAX_BYTES + RESERVED_BYTES)
    }

    fn intern(text: &str, max_symbols: usize, max_bytes: usize) -> Self {
        let mut table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(symbol) = table.symbols.get(text) {
            return *symbol;
        }
        if text.is_empty() {
            return Self::unknown();
        }
        if table.symbols.len() >= max_symbols || table.bytes + text.len() > max_bytes {
            return Self::overflow();
        }
        let text: &'static str = Box::leak(text.into());
        let symbol = Self(Box::leak(Box::new(Entry { text, kernel: OnceLock::new() })));
        table.bytes += text.len();
        table.symbols.insert(text, symbol);
        symbol
    }

    /// Stands for a name that could not be had.
    pub fn unknown() -> Self {
        Self(&UNKNOWN)
    }

    /// Stands for a name that there was no room for.
    pub fn overflow() -> Self {
        Self(&OVERFLOW)
    }

    /// The text.
    pub fn as_str(self) -> &'static str {
        self.0.text
    }

    /// The symbol as a kernel's name. A process has one set of rules, so the first answer stands.
    pub fn kernel(self, namer: &Namer) -> &'static KernelName {
        self.0.kernel.get_or_init(|| namer.describe(self.0.text.as_bytes()))
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Symbol {}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
