//! Lists of the form `key=value,key=value`. One bad entry discards the whole list.

use http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use crate::{Headers, Invalid};

type Pairs = Vec<(String, String)>;

/// Errors give an entry's position and never its text, which may be a secret.
fn pairs(
    text: &str,
    form: &str,
    entry: impl Fn(&str, &str) -> Result<(String, String), &'static str>,
) -> Result<Pairs, Invalid> {
    let entries = text.split(',').zip(1usize..).filter(|(text, _)| !text.trim().is_empty());
    entries
        .map(|(text, position)| match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            None | Some(("", _)) => Err(Invalid::new(format!("entry {position} is not of the form {form}"))),
            Some((key, value)) => {
                entry(key, value).map_err(|why| Invalid::new(format!("entry {position} {why}")))
            }
        })
        .collect()
}

fn decode(text: &str) -> Result<String, &'static str> {
    let escaped = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(escaped) {
        return Err("has a % without two hex digits after it (write % as %25)");
    }
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "does not decode to UTF-8")
}

/// Keeps the last value of each key.
fn distinct(pairs: Pairs) -> Pairs {
    let mut kept = Pairs::new();
    for pair in pairs {
        kept.retain(|(key, _)| *key != pair.0);
        kept.push(pair);
    }
    kept
}

pub(crate) fn attributes(text: &str) -> Result<Pairs, Invalid> {
    pairs(text, "key=value", |key, value| Ok((decode(key)?, decode(value)?))).map(distinct)
}

pub(crate) fn headers(text: &str) -> Result<Headers, Invalid> {
    let header = |name: &str, value: &str| {
        let name = HeaderName::try_from(name).map_err(|_| "has a name that no header may have")?;
        let value = decode(value)?;
        HeaderValue::try_from(&value).map_err(|_| "has a control character in its value")?;
        Ok((name.as_str().to_owned(), value))
    };
    pairs(text, "name=value", header).map(distinct).map(Headers)
}

pub(crate) fn kernel_categories(text: &str) -> Result<Pairs, Invalid> {
    pairs(text, "category=substring", |category, substring| match substring {
        "" => Err("has an empty substring"),
        _ => Ok((category.to_owned(), substring.to_owned())),
    })
}

/// A plain list, such as `A,B`, without its repeats.
pub(crate) fn words(text: &str) -> Result<Vec<String>, Invalid> {
    const MOST: usize = 256;
    let mut words: Vec<String> = Vec::new();
    for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        if words.len() == MOST {
            return Err(Invalid::new(format!("the list has more than {MOST} entries")));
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
