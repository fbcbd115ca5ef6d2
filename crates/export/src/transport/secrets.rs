//! Removes credentials from a receiver's messages. Some receivers repeat those that they refuse: whole, cut
//! short, or decoded.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use rocm_otel_model::Printable;

/// How much of a receiver's message is logged.
const MAX_SHOWN_CHARACTERS: usize = 300;
/// How much of it is searched for secrets.
const MAX_SCANNED_CHARACTERS: usize = 2_000;
/// Any run of this many characters of a secret is hidden.
const FRAGMENT: usize = 6;
/// A shorter secret is hidden only where it is a word of its own, or little text would be left.
const MIN_WITHIN_WORDS: usize = 4;

/// The header and query values of a request, which no log may show.
pub(super) struct Secrets(Vec<Vec<char>>);

impl Secrets {
    pub fn new<'a>(header_values: impl Iterator<Item = &'a str>, query: &str) -> Self {
        let mut secrets = Vec::new();
        for value in header_values {
            secrets.extend(value.split_whitespace().map(str::to_owned));
            if let Some(Ok(pair)) = value.strip_prefix("Basic ").map(|token| BASE64_STANDARD.decode(token)) {
                secrets.extend(String::from_utf8_lossy(&pair).splitn(2, ':').map(str::to_owned));
            }
        }
        for value in query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value)) {
            secrets.extend([value.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()]);
        }
        Self(secrets.iter().filter(|it| !it.is_empty()).map(|secret| secret.chars().collect()).collect())
    }

    pub fn redact(&self, words: &str) -> String {
        let words: Vec<char> = words.trim().chars().take(MAX_SCANNED_CHARACTERS).collect();
        let is_in_word =
            |at: Option<usize>| at.and_then(|at| words.get(at)).is_some_and(|c| c.is_alphanumeric());
        let mut is_hidden = vec![false; words.len()];
        for secret in &self.0 {
            let length = secret.len().min(FRAGMENT);
            for (at, run) in words.windows(length).enumerate() {
                let is_coincidence = length < MIN_WITHIN_WORDS
                    && (is_in_word(at.checked_sub(1)) || is_in_word(Some(at + length)));
                if !is_coincidence && secret.windows(length).any(|fragment| fragment == run) {
                    is_hidden[at..at + length].fill(true);
                }
            }
        }
        let mut quoted = String::new();
        for (at, &character) in words.iter().enumerate() {
            if !is_hidden[at] {
                quoted.push(character);
            } else if at == 0 || !is_hidden[at - 1] {
                quoted.push_str("***");
            }
        }
        Printable(&quoted.chars().take(MAX_SHOWN_CHARACTERS).collect::<String>()).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_answer_is_cut_and_shows_no_secret() {
        let quoted =
            Secrets::new(["hunter2"].into_iter(), "").redact(&"hunter2 ".repeat(MAX_SCANNED_CHARACTERS * 10));
        assert_eq!(quoted, "*** ".repeat(MAX_SHOWN_CHARACTERS / 4));
    }

    #[test]
    fn secrets_are_hidden_however_they_are_repeated() {
        // The first is `ann:open sesame`.
        let headers = ["Basic YW5uOm9wZW4gc2VzYW1l", "sk-0123456789abcdef", "sk-01", "7"];
        let secrets = Secrets::new(headers.into_iter(), "token=a%2Fb%2Bc&bare-token");
        for (words, quoted) in [
            ("bad Basic YW5uOm9wZW4gc2VzYW1l", "bad *** ***"),
            ("user ann cannot use \"open sesame\"", "user *** cannot use \"***\""),
            ("key sk-0123456789abcdef, or sk-01234…", "key ***, or ***…"),
            ("/?token=a%2Fb%2Bc&bare-token is a/b+c", "/?token=***&*** is ***"),
            ("tenant 7 is over 1700\n", "tenant *** is over 1700"),
        ] {
            assert_eq!(secrets.redact(words), quoted);
        }
    }
}
