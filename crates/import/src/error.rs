//! What is wrong with a file, and where.

use std::path::Path;
use std::{fmt, io};

use crate::limits::FIELD_BYTES;

/// Why a file can't be imported. It is boxed because the readers return a `Result` for each token.
#[derive(Debug)]
pub struct ParseError(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: FileKind,
    /// Where in the file, from the outermost place inwards.
    place: Option<String>,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A capture with an error in it.
    Damaged,
    /// Its format is not recognised. It may be the remains of a capture.
    Unknown,
    /// A known kind of file that is not imported, such as a summary.
    Foreign,
}

pub type Result<T, E = ParseError> = std::result::Result<T, E>;

/// Makes a [`ParseError`] from the arguments of `format!`.
macro_rules! parse_error {
    ($($argument:tt)*) => { $crate::error::ParseError::new(format_args!($($argument)*)) };
}
pub(crate) use parse_error;

impl ParseError {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(Details { kind: FileKind::Damaged, place: None, cause: cause.to_string() }))
    }

    /// Says that `what` is larger than [`FIELD_BYTES`].
    pub fn too_large(what: &str) -> Self {
        Self::new(format_args!("{what} is over the limit of {} MiB", FIELD_BYTES >> 20))
    }

    pub fn of_kind(mut self, kind: FileKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn kind(&self) -> FileKind {
        self.0.kind
    }

    /// Adds a place that contains the places added before.
    pub fn at(mut self, outer: impl fmt::Display) -> Self {
        self.0.place =
            Some(self.0.place.map_or_else(|| outer.to_string(), |inner| format!("{outer}, {inner}")));
        self
    }

    /// The message for the user.
    pub fn in_file(self, path: &Path) -> String {
        let place = self.0.place.map(|place| place + ": ").unwrap_or_default();
        format!("{}: {place}{}", path.display(), self.0.cause)
    }
}

impl From<io::Error> for ParseError {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

/// The start of `text` in quotes, for a message.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(48) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
