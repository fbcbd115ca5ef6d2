//! Pulls JSON from a stream, a token at a time, through a small window.
//!
//! `serde_json` will not do: rocprofv3 writes `NaN` and `Infinity` for counters and copies the application's
//! bytes into strings whether or not they are UTF-8, and a capture can be larger than memory.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{ErrorKind, Read};

use crate::content::Stream;
use crate::error::{ParseError, Result, quoted};
use crate::limits;

const SHORT_KEY: usize = 24;

pub struct Scanner<'a> {
    stream: Stream<'a>,
    window: Vec<u8>,
    /// `window[at..end]` is unread.
    at: usize,
    end: usize,
    /// How many bytes of the stream lie before `window`.
    passed: u64,
    depth: usize,
    /// Whether an object or an array has just been opened, so that no comma is due.
    is_first: bool,
}

impl<'a> Scanner<'a> {
    /// The window starts with this many `bytes`, and grows to hold the longest value.
    pub fn new(stream: impl Read + 'a, bytes: usize) -> Self {
        let stream = Box::new(stream);
        Self { stream, window: vec![0; bytes], at: 0, end: 0, passed: 0, depth: 0, is_first: false }
    }

    /// Adds the current position to `error`.
    #[cold]
    pub fn locate(&self, error: ParseError) -> ParseError {
        error.at(format_args!("byte {}", self.passed + self.at as u64))
    }

    #[cold]
    fn error(&self, cause: impl Display) -> ParseError {
        self.locate(ParseError::new(cause))
    }

    #[cold]
    fn unexpected(&self, wanted: &str) -> ParseError {
        let found = self.window[self.at..self.end].first().map(|byte| byte.escape_ascii().to_string());
        self.error(format_args!("invalid JSON: expected {wanted}, found `{}`", found.unwrap_or_default()))
    }

    #[cold]
    fn truncated(&mut self) -> ParseError {
        self.at = self.end;
        self.error("the file is truncated: it ends inside the JSON")
    }

    /// Reads more into the window, keeping what is unread. Returns false at the end of the stream.
    #[cold]
    fn refill(&mut self) -> Result<bool> {
        if self.at > 0 {
            self.window.copy_within(self.at..self.end, 0);
            (self.passed, self.end, self.at) = (self.passed + self.at as u64, self.end - self.at, 0);
        }
        if self.end > limits::FIELD_BYTES {
            return Err(self.locate(ParseError::too_large("a value")));
        } else if self.end == self.window.len() {
            self.window.resize((2 * self.end).min(limits::FIELD_BYTES + 1), 0);
        }
        loop {
            match self.stream.read(&mut self.window[self.end..]) {
                Ok(count) => {
                    self.end += count;
                    return Ok(count > 0);
                }
                Err(why) if why.kind() == ErrorKind::Interrupted => {}
                Err(why) => return Err(self.error(why)),
            }
        }
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Result<u8> {
        match self.window[..self.end].get(self.at) {
            Some(&byte) if byte > b' ' => Ok(byte),
            _ => self.skip_space()?.ok_or_else(|| self.truncated()),
        }
    }

    fn skip_space(&mut self) -> Result<Option<u8>> {
        loop {
            let unread = self.window[self.at..self.end].trim_ascii_start();
            self.at = self.end - unread.len();
            if let Some(&byte) = unread.first() {
                return Ok(Some(byte));
            } else if !self.refill()? {
                return Ok(None);
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, mark: u8, wanted: &str) -> Result<()> {
        if self.peek()? != mark {
            return Err(self.unexpected(wanted));
        }
        self.at += 1;
        Ok(())
    }

    /// Whether nothing but white space is left.
    pub fn is_done(&mut self) -> Result<bool> {
        Ok(self.skip_space()?.is_none())
    }

    pub fn is_at_object(&mut self) -> Result<bool> {
        Ok(self.peek()? == b'{')
    }

    pub fn is_at_text(&mut self) -> Result<bool> {
        Ok(self.peek()? == b'"')
    }

    #[inline]
    fn open(&mut self, mark: u8, wanted: &str) -> Result<()> {
        self.expect(mark, wanted)?;
        (self.depth, self.is_first) = (self.depth + 1, true);
        if self.depth > limits::NESTING {
            return Err(
                self.error(format_args!("the nesting is deeper than the limit of {}", limits::NESTING))
            );
        }
        Ok(())
    }

    /// Skips a comma or the `closing` bracket. Returns whether a member follows.
    #[inline(always)]
    fn advance(&mut self, closing: u8) -> Result<bool> {
        let (next, is_first) = (self.peek()?, std::mem::take(&mut self.is_first));
        if next == closing {
            (self.at, self.depth) = (self.at + 1, self.depth - 1);
        } else if !is_first {
            self.expect(b',', "a comma or a closing bracket")?;
        }
        Ok(next != closing)
    }

    /// Enters an object, whose members [`Scanner::key`] then gives.
    #[inline]
    pub fn object(&mut self) -> Result<()> {
        self.open(b'{', "an object")
    }

    /// The next key, whose value must then be read or skipped. Escapes in it stay as they are.
    #[inline]
    pub fn key(&mut self) -> Result<Option<&[u8]>> {
        if !self.advance(b'}')? {
            return Ok(None);
        }
        // Nearly every key is short, and is followed by its colon at once.
        if let Some(&[b'"', ref rest @ ..]) = self.window[..self.end].get(self.at..self.at + SHORT_KEY + 3)
            && let Some(length) = short_length(rest)
            && rest[length..].starts_with(b"\":")
        {
            let start = self.at + 1;
            self.at = start + length + 2;
            return Ok(Some(&self.window[start..start + length]));
        }
        let length = self.measure_string()?;
        // The key has to stay in the window while its colon is looked for.
        let mut colon = length;
        loop {
            match self.window[..self.end].get(self.at + colon) {
                Some(b':') => break,
                Some(byte) if byte.is_ascii_whitespace() => colon += 1,
                Some(_) => {
                    self.at += colon;
                    return Err(self.unexpected("a colon"));
                }
                None => self.require_more()?,
            }
        }
        let start = self.at;
        self.at += colon + 1;
        Ok(Some(&self.window[start + 1..start + length - 1]))
    }

    /// Calls `read` for each item of an array.
    #[inline]
    pub fn each(&mut self, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.open(b'[', "an array")?;
        while self.advance(b']')? {
            read(self)?;
        }
        Ok(())
    }

    /// Calls `read` for one member of an object, and skips the others.
    #[inline]
    pub fn member(&mut self, name: &str, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.object()?;
        while let Some(key) = self.key()? {
            if key == name.as_bytes() { read(self)? } else { self.skip()? }
        }
        Ok(())
    }

    fn require_more(&mut self) -> Result<()> {
        if self.refill()? { Ok(()) } else { Err(self.truncated()) }
    }

    /// Brings the next string into the window, and returns its length with its quotes.
    #[inline]
    fn measure_string(&mut self) -> Result<usize> {
        if self.peek()? != b'"' {
            return Err(self.unexpected("a string"));
        }
        let mut length = 1;
        loop {
            let rest = self.window[..self.end].get(self.at + length..).unwrap_or_default();
            match memchr::memchr2(b'"', b'\\', rest) {
                Some(found) if rest[found] == b'"' => return Ok(length + found + 1),
                Some(found) => length += found + 2,
                None => {
                    length += rest.len();
                    self.require_more()?;
                }
            }
        }
    }

    /// A string. What is not UTF-8 in it is replaced.
    pub fn text(&mut self) -> Result<Cow<'_, str>> {
        let length = self.measure_string()?;
        let (start, end) = (self.at + 1, self.at + length - 1);
        if memchr::memchr(b'\\', &self.window[start..end]).is_some() {
            let text =
                unescape(&self.window[start..end]).ok_or_else(|| self.error("invalid JSON: a bad escape"))?;
            self.at += length;
            return Ok(text.into());
        }
        self.at += length;
        Ok(String::from_utf8_lossy(&self.window[start..end]))
    }

    /// Brings the next number or literal into the window, and returns its length.
    #[inline]
    fn measure_word(&mut self) -> Result<usize> {
        self.peek()?;
        let mut length = 0;
        loop {
            let is_inside = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
            length += self.window[self.at + length..self.end].iter().take_while(is_inside).count();
            if self.at + length < self.end {
                return Ok(length);
            }
            self.require_more()?;
        }
    }

    fn word<T>(&mut self, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let length = self.measure_word()?;
        let word = str::from_utf8(&self.window[self.at..self.at + length]).unwrap_or_default();
        let value = parse(word).ok_or_else(|| match word {
            "" => self.unexpected(wanted),
            _ => self.error(format_args!("invalid JSON: expected {wanted}, found {}", quoted(word))),
        })?;
        self.at += length;
        Ok(value)
    }

    /// An unsigned integer.
    #[inline]
    pub fn integer(&mut self) -> Result<u64> {
        // Nineteen digits can't overflow.
        let mut number = 0;
        for (length, &byte) in self.window[self.at..self.end].iter().take(20).enumerate() {
            match byte {
                b'0'..=b'9' if length < 19 => number = number * 10 + u64::from(byte - b'0'),
                b',' | b'}' if length > 0 => {
                    self.at += length;
                    return Ok(number);
                }
                _ => break,
            }
        }
        self.word("a whole number", |word| word.parse().ok())
    }

    /// Any number. Tools that rewrite JSON turn `NaN` into `null`.
    pub fn float(&mut self) -> Result<f64> {
        self.word("a number", |word| if word == "null" { Some(f64::NAN) } else { word.parse().ok() })
    }

    /// Skips any value.
    pub fn skip(&mut self) -> Result<()> {
        match self.peek()? {
            b'"' => self.at += self.measure_string()?,
            b'[' => self.each(Self::skip)?,
            b'{' => read_object!(self,),
            _ => {
                let length = self.measure_word()?;
                if length > 0 && self.window[self.at..self.at + length].iter().all(u8::is_ascii_digit) {
                    self.at += length;
                } else {
                    let is_value =
                        |word: &str| matches!(word, "true" | "false" | "null") || word.parse::<f64>().is_ok();
                    self.word("a value", |word| is_value(word).then_some(()))?;
                }
            }
        }
        Ok(())
    }
}

/// The index of the first quote or backslash among the first [`SHORT_KEY`] bytes, found eight at a time.
#[inline(always)]
fn short_length(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    // The lowest bit that is set is in the first byte that is zero.
    let zeros = |word: u64| word.wrapping_sub(ONES) & !word & ONES << 7;
    bytes[..SHORT_KEY].as_chunks().0.iter().enumerate().find_map(|(index, chunk)| {
        let word = u64::from_le_bytes(*chunk);
        let found = zeros(word ^ (ONES * u64::from(b'"'))) | zeros(word ^ (ONES * u64::from(b'\\')));
        (found != 0).then(|| 8 * index + found.trailing_zeros() as usize / 8)
    })
}

fn unescape(mut rest: &[u8]) -> Option<String> {
    let mut text = String::new();
    while let Some(found) = memchr::memchr(b'\\', rest) {
        text += &String::from_utf8_lossy(&rest[..found]);
        rest = &rest[found..];
        let mut units = Vec::new();
        while let Some(digits) = rest.strip_prefix(b"\\u") {
            units.push(u16::from_str_radix(str::from_utf8(digits.get(..4)?).ok()?, 16).ok()?);
            rest = &digits[4..];
        }
        if units.is_empty() {
            let index = b"\"\\/bfnrt".iter().position(|escape| Some(escape) == rest.get(1))?;
            text.push(b"\"\\/\x08\x0c\n\r\t"[index].into());
            rest = &rest[2..];
        }
        text += &String::from_utf16_lossy(&units);
    }
    Some(text + &String::from_utf8_lossy(rest))
}
