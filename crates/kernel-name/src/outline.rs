//! The identifiers of a name, by the part that they play, and how to find them in demangled text.

use crate::text::split_word;

/// A functor comes early among a wrapper's arguments, so the later ones are not kept.
pub const MAX_ARGUMENTS: usize = 512;

/// What naming needs to know of `scope::function<arguments>(parameters)`.
#[derive(Debug, Default)]
pub struct Outline<'a> {
    /// The enclosing namespaces and classes, outermost first.
    pub scope: Vec<&'a str>,
    pub function: &'a str,
    /// The types and functions in the template arguments, in order, without their namespaces.
    pub arguments: Vec<&'a str>,
}

impl<'a> Outline<'a> {
    /// Outlines a demangled name, even one that was cut short. Any other text is its own function.
    pub fn of_text(name: &'a str) -> Self {
        let mut outline = Self::default();
        if name.contains(['(', '<', ':']) {
            outline.read(name);
        }
        if outline.function.is_empty() {
            outline = Self { function: name, ..Self::default() };
        }
        outline
    }

    fn read(&mut self, mut rest: &'a str) {
        let mut depth = 0_usize;
        let mut qualified = false;
        while let Some(first) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix("(anonymous namespace)::") {
                rest = after;
                continue;
            }
            let (word, after) = split_word(rest);
            if word.is_empty() {
                match first {
                    '<' => depth += 1,
                    '>' => depth = depth.saturating_sub(1),
                    '(' if depth == 0 => return,
                    ':' if depth == 0 => qualified = true,
                    _ => {}
                }
                rest = rest.split_at(first.len_utf8()).1;
                continue;
            }
            rest = after;
            if depth == 0 {
                if qualified {
                    self.scope.push(self.function);
                } else {
                    // What came before was the return type.
                    self.scope.clear();
                }
                (self.function, qualified) = (word, false);
                self.arguments.clear();
            } else if is_argument(word, after) && self.arguments.len() < MAX_ARGUMENTS {
                self.arguments.push(word);
            }
        }
    }
}

/// Whether `word` names a type or function, and is not a number, a namespace or the type in a cast.
fn is_argument(word: &str, after: &str) -> bool {
    let is_number = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let is_namespace = after
        .strip_prefix("::")
        .is_some_and(|next| !next.starts_with(['{', '\'', '$']) && !next.starts_with("operator"));
    !is_number(word) && !is_namespace && !after.strip_prefix(')').is_some_and(is_number)
}
