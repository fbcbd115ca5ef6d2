//! Lists of the form `key=value,key=value`, and lists of words.

use http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use crate::Invalid;

pub(crate) type Pairs = Vec<(String, String)>;

/// The usable entries of a list, and its first error.
pub(crate) struct List {
    pub(crate) entries: Pairs,
    /// The first thing that is wrong with it. It gives an entry's position and never its text, which may be a secret.
    pub(crate) error: Option<Invalid>,
}

/// `entry` fails on an entry that is unusable. For one that is usable but wrong, it sets its last argument.
fn pairs(
    text: &str,
    form: &str,
    entry: impl Fn(&str, &str, &mut Option<&'static str>) -> Result<(String, String), &'static str>,
) -> List {
    let mut list = List { entries: Pairs::new(), error: None };
    for (text, position) in text.split(',').zip(1usize..).filter(|(text, _)| !text.trim().is_empty()) {
        let error = match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            None | Some(("", _)) => Some(format!("is not of the form {form}")),
            Some((key, value)) => {
                let mut error = None;
                let refusal = entry(key, value, &mut error).map(|pair| list.entries.push(pair)).err();
                refusal.or(error).map(str::to_owned)
            }
        };
        list.error = list.error.or_else(|| error.map(|why| Invalid::new(format!("entry {position} {why}"))));
    }
    list
}

/// A `%` that escapes nothing stands for itself.
fn decode(text: &str, error: &mut Option<&'static str>) -> Result<String, &'static str> {
    let escaped = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(escaped) {
        *error = Some("has a % without two hex digits after it (write % as %25)");
    }
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "does not decode to UTF-8")
}

/// Keeps the last value of each key.
fn distinct(list: List) -> List {
    let mut entries = Pairs::new();
    for pair in list.entries {
        entries.retain(|(key, _)| *key != pair.0);
        entries.push(pair);
    }
    List { entries, error: list.error }
}

pub(crate) fn attributes(text: &str) -> List {
    distinct(pairs(text, "key=value", |key, value, error| Ok((decode(key, error)?, decode(value, error)?))))
}

pub(crate) fn headers(text: &str) -> List {
    distinct(pairs(text, "name=value", |name, value, error| {
        let name = HeaderName::try_from(name).map_err(|_| "has a name that no header may have")?;
        let value = decode(value, error)?;
        HeaderValue::try_from(&value).map_err(|_| "has a control character in its value")?;
        Ok((name.as_str().to_owned(), value))
    }))
}

pub(crate) fn kernel_categories(text: &str) -> List {
    pairs(text, "category=substring", |category, substring, _| match substring {
        "" => Err("has an empty substring"),
        _ => Ok((category.to_owned(), substring.to_owned())),
    })
}

/// A plain list, such as `A,B`, without its repeats.
pub(crate) fn words(text: &str) -> Result<Vec<String>, Invalid> {
    const MAX_ENTRIES: usize = 256;
    let mut words: Vec<String> = Vec::new();
    for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        if words.len() == MAX_ENTRIES {
            return Err(Invalid::new(format!("the list has more than {MAX_ENTRIES} entries")));
        } else if words.iter().all(|known| known != word) {
            words.push(word.to_owned());
        }
    }
    if words.is_empty() { Err(Invalid::new("the list is empty")) } else { Ok(words) }
}

pub(crate) fn counters(text: &str) -> Result<Vec<String>, Invalid> {
    let names = words(text)?;
    match names.iter().find(|name| name.contains(char::is_whitespace)) {
        Some(name) => Err(Invalid::value(name, "is not one name; put commas between counters")),
        None => Ok(names),
    }
}
