//! The hash behind `rocm.kernel.id`. Users store these ids, so nothing here may change its result.

use std::hash::Hasher;

use fnv::FnvHasher;

use crate::text::split_word;

/// 64-bit FNV-1a of the tokens of `name`, each followed by a space.
pub fn hash(name: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    for_each_token(name, |token| {
        hasher.write(token.as_bytes());
        hasher.write(b" ");
    });
    hasher.finish()
}

/// The tokens are what GCC's, LLVM's and our demangler agree on. They differ in spaces, parentheses,
/// the commas of empty packs, the return types that they print, how they number lambdas, and whether a
/// lambda's `const&` comes after it or among its parameters.
fn for_each_token(name: &str, mut token: impl FnMut(&str)) {
    // For each lambda whose parameters are being read: the depth outside them, and its number if known.
    let mut lambdas: Vec<(usize, u64)> = Vec::new();
    let mut after_lambda = false;
    let mut depth = 0_usize;
    let mut rest = name;
    while let Some(first) = rest.chars().next() {
        let piece;
        (piece, rest) = rest.split_at(split_word(rest).0.len().max(first.len_utf8()));
        match piece {
            "(" => depth += 1,
            ")" => {
                depth = depth.saturating_sub(1);
                let lambda = lambdas.pop_if(|(outside, _)| *outside == depth);
                after_lambda = lambda.is_some();
                if let Some((_, number)) = lambda.filter(|_| !rest.starts_with('#')) {
                    token(&number.to_string());
                }
            }
            "#" => {
                let number;
                (number, rest) = split_word(rest);
                token(number);
            }
            " " | "," | ":" | "{" | "}" | "'" => {}
            "const" | "&" if after_lambda || !lambdas.is_empty() => {}
            "void" if starts_with_function(rest) => {}
            _ => {
                after_lambda = false;
                // LLVM's `'lambda0'(int)` is GCC's `{lambda(int)#2}`.
                let is_lambda = rest.starts_with("'(") || (piece == "lambda" && rest.starts_with('('));
                match piece.strip_prefix("lambda").filter(|_| is_lambda) {
                    Some(number) => {
                        lambdas
                            .push((depth, number.parse().map_or(1, |number: u64| number.saturating_add(2))));
                        token("lambda");
                    }
                    None => token(piece),
                }
            }
        }
    }
}

/// Whether the type before `text` is a return type.
fn starts_with_function(text: &str) -> bool {
    text.strip_prefix(' ').is_some_and(|next| {
        next.starts_with("(anonymous") || !matches!(split_word(next).0, "" | "const" | "volatile")
    })
}
