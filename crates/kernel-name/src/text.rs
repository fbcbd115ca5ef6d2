//! Cleaning and cutting of names.

use std::borrow::Cow;

const ELLIPSIS: char = '…';

/// Whether `c` can break a line, drive a terminal or reorder what is shown around it.
pub fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `bytes` as text with no such character.
pub fn sanitize(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(is_control, "\u{fffd}")
}

/// `name` without what the tool chain appends: `.kd` for the kernel's descriptor, and `.intern.HASH`
/// or `.static.HASH` for a kernel that is private to its source file.
pub fn without_suffixes(name: &str) -> &str {
    let name = name.trim();
    let name = match name.split_once('.') {
        // No dot belongs to a mangled name.
        Some((mangled, _)) if name.starts_with("_Z") => mangled,
        _ => name.strip_suffix(".kd").unwrap_or(name),
    };
    [" [clone .", " (.", ".intern.", ".static."]
        .iter()
        .fold(name, |name, mark| name.split_once(mark).map_or(name, |(before, _)| before))
        .trim_end()
}

/// Whether `c` can be part of an identifier or a number.
fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

/// Splits `text` after the word that it starts with, which may be empty.
pub fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len()))
}

/// `text` in at most `bytes` bytes.
pub fn cut_end(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let kept = (0..=bytes.saturating_sub(ELLIPSIS.len_utf8())).rev().find_map(|end| text.get(..end));
    format!("{}{ELLIPSIS}", kept.unwrap_or_default()).into()
}

/// `text` in at most `chars` characters. The end stays, since generated names differ there.
pub fn cut_middle(text: &str, chars: usize) -> Cow<'_, str> {
    let length = text.chars().count();
    if length <= chars {
        return text.into();
    }
    let tail = chars / 4;
    let head = text.chars().take(chars.saturating_sub(tail + 1));
    head.chain([ELLIPSIS]).chain(text.chars().skip(length - tail)).collect::<String>().into()
}
