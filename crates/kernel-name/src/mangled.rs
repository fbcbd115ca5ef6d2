//! Reads a mangled symbol without parsing it, in one pass. This finds the identifiers of symbols that
//! are too new, too deep or too long for the demangler, or were cut short.

use crate::outline::{MAX_ARGUMENTS, Outline};

/// A piece of a mangled symbol.
#[derive(Clone, Copy, PartialEq)]
enum Piece<'a> {
    Identifier(&'a str),
    /// A letter of the grammar, with any number that belongs to it.
    Code(char),
}

/// Splits off the first piece of `text`.
fn next_piece(text: &str) -> Option<(Piece<'_>, &str)> {
    let after_digits = |text| str::trim_start_matches(text, |c: char| c.is_ascii_digit());
    let first = text.chars().next()?;
    let rest = text.get(first.len_utf8()..)?;
    if first.is_ascii_digit() {
        let (digits, rest) = text.split_at(text.len() - after_digits(text).len());
        // An enumerator's value ends in `E` and a lambda's number in `_`, and the grammar goes on in
        // capitals. An identifier such as `Embedding` or `__half` goes on in lower case.
        let goes_on_as_name =
            |next: &str| next.starts_with(|c: char| c.is_ascii_lowercase() || matches!(c, '_' | 'G'));
        if rest.strip_prefix(['E', '_']).is_some_and(|next| !goes_on_as_name(next)) {
            return Some((Piece::Code(first), rest));
        }
        let length = digits.parse().unwrap_or(usize::MAX);
        let (identifier, rest) = rest.split_at_checked(length).unwrap_or((rest, ""));
        return Some((Piece::Identifier(identifier), rest));
    }
    let mut following = rest.chars();
    let without_number = match (first, following.next()) {
        // A back-reference, a template parameter or an array's size.
        ('S' | 'T' | 'A', _) => {
            let length =
                rest.bytes().take(5).take_while(|c| c.is_ascii_digit() || c.is_ascii_uppercase()).count();
            rest.get(length..).and_then(|rest| rest.strip_prefix('_'))
        }
        // A literal of a built-in type.
        ('L', Some('a'..='z')) => Some(after_digits(following.as_str().trim_start_matches('n'))),
        // `_Float16`, `__bf16`, a vector or a `_BitInt`.
        ('D', Some('F' | 'v' | 'B' | 'U')) => Some(after_digits(following.as_str())),
        _ => None,
    };
    Some((Piece::Code(first), without_number.unwrap_or(rest)))
}

fn pieces(mut text: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let piece;
        (piece, text) = next_piece(text)?;
        Some(piece)
    })
}

/// The outline of `symbol`, if it is mangled and its function's identifier can be read.
pub fn outline(symbol: &str) -> Option<Outline<'_>> {
    let mut pieces = pieces(symbol.strip_prefix("_Z")?).peekable();
    let mut outline = Outline::default();
    let mut nested = false;
    while let Some(piece) = pieces.next_if(|piece| !matches!(piece, Piece::Code('I' | 'E'))) {
        match piece {
            Piece::Identifier(identifier) => {
                outline.scope.push(identifier);
                if !nested {
                    break;
                }
            }
            // An ABI tag.
            Piece::Code('B') => drop(pieces.next()),
            Piece::Code(code) => nested |= code == 'N',
        }
    }
    outline.function = outline.scope.pop().filter(|function| !function.is_empty())?;
    if pieces.peek() == Some(&Piece::Code('I')) {
        while let Some(piece) = pieces.next().filter(|_| outline.arguments.len() < MAX_ARGUMENTS) {
            // A namespace is followed at once by what it holds.
            if let Piece::Identifier(identifier) = piece
                && !matches!(pieces.peek(), Some(Piece::Identifier(_)))
            {
                outline.arguments.push(identifier);
            }
        }
    }
    Some(outline)
}
