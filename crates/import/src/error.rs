//! What is wrong with a file, and where.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A file that can't be imported.
#[derive(Debug)]
pub struct Error {
    path: PathBuf,
    error: ParseError,
}

/// An [`Error`] whose file is not known yet. It is boxed because readers return one for each token.
#[derive(Debug)]
pub(crate) struct ParseError(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: FileKind,
    /// From the innermost outwards.
    places: Vec<String>,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    /// A capture, and not a sound one.
    Damaged,
    /// Nothing tells what it is. It may be what is left of a capture.
    Unknown,
    /// Something else, such as a summary.
    Foreign,
}

pub(crate) type Result<T, E = ParseError> = std::result::Result<T, E>;

impl ParseError {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(Details { kind: FileKind::Damaged, places: Vec::new(), cause: cause.to_string() }))
    }

    pub(crate) fn of_kind(mut self, kind: FileKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn kind(&self) -> FileKind {
        self.0.kind
    }

    /// Adds a place, which contains those that it has.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.places.push(place.to_string());
        self
    }

    pub(crate) fn in_file(self, path: &Path) -> Error {
        Error { path: path.to_owned(), error: self }
    }
}

impl From<io::Error> for ParseError {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.path.display())?;
        let Details { places, cause, .. } = &*self.error.0;
        for (left, place) in places.iter().enumerate().rev() {
            write!(f, "{place}{}", if left == 0 { ": " } else { ", " })?;
        }
        f.write_str(cause)
    }
}

impl std::error::Error for Error {}

/// The start of `text` in quotes, for a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(48) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
