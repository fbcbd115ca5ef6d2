//! Demangling within limits of time, stack and memory, spelled as ROCm's profilers spell it.

use std::{fmt, panic};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::{SYMBOL_BYTES, cost, text};

/// About 13 levels of templates. Without optimisation, a level of recursion takes up to 16 KiB of stack.
const RECURSION_LIMIT: u32 = 96;

/// Integer types, and the suffixes of their literals.
const LITERALS: [(&str, &str); 5] = [
    ("unsigned int)", "u"),
    ("long)", "l"),
    ("unsigned long)", "ul"),
    ("long long)", "ll"),
    ("unsigned long long)", "ull"),
];

/// The demangled form of `symbol`, if it is a C++ symbol that can be demangled within the limits.
pub fn demangle(symbol: &str) -> Option<String> {
    if !cost::is_affordable(symbol) {
        return None;
    }
    // The library asserts things about its own state, and the host must outlive a mistake there.
    let demangled = panic::catch_unwind(|| {
        let options = ParseOptions::default().recursion_limit(RECURSION_LIMIT);
        let parsed = Symbol::new_with_options(symbol.as_bytes(), &options).ok()?;
        let mut output = Bounded(String::new());
        let options = DemangleOptions::new().recursion_limit(RECURSION_LIMIT);
        parsed.structured_demangle(&mut output, &options).ok()?;
        Some(output.0)
    });
    demangled.ok().flatten().filter(|name| !name.is_empty()).map(|name| with_literal_suffixes(&name))
}

/// Back-references let a short symbol stand for a name of any length.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > 2 * SYMBOL_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

/// Rewrites `(unsigned long)4` as `4ul`.
fn with_literal_suffixes(name: &str) -> String {
    let mut pieces = name.split('(');
    let mut output = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let literal = LITERALS.iter().find_map(|(cast, suffix)| {
            let value = piece.strip_prefix(cast)?;
            let (sign, value) = value.strip_prefix('-').map_or(("", value), |value| ("-", value));
            let (digits, rest) = text::split_word(value);
            digits.starts_with(|c: char| c.is_ascii_digit()).then_some([sign, digits, suffix, rest])
        });
        match literal {
            Some(parts) => output.extend(parts),
            None => output.extend(["(", piece]),
        }
    }
    output
}
