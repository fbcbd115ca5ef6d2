//! What is wrong with a setting, in words that are safe to print.

use std::fmt::Display;

use rocm_otel_model::Printable;

/// Why a value can't be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Printable(.cause))]
pub struct Invalid {
    cause: String,
    severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Severity {
    /// The value is wrong.
    Fault,
    /// It is valid, and the user may not expect it to go unused.
    Notice,
    /// It is valid, and plainly meant for the application's own SDK.
    Remark,
}

impl Invalid {
    /// A cause that does not repeat the value.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), severity: Severity::Fault }
    }

    /// A cause that begins by quoting the value, which must not be a secret.
    pub fn value(value: &str, reason: impl Display) -> Self {
        const MAX_LENGTH: usize = 80;
        let shown: String = value.chars().take(MAX_LENGTH).collect();
        let rest = if shown.len() < value.len() { "…" } else { "" };
        Self::new(format!("\"{shown}{rest}\" {reason}"))
    }

    pub(crate) fn unsupported(value: &str) -> Self {
        Self::notice(Self::value(value, "is not supported by rocm-otel, which ignores it").cause)
    }

    pub(crate) fn notice(cause: String) -> Self {
        Self { cause, severity: Severity::Notice }
    }

    pub(crate) fn remark(cause: String) -> Self {
        Self { cause, severity: Severity::Remark }
    }
}

/// A variable or file whose content was ignored. It displays as one line, `subject: cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", Printable(.subject))]
pub struct Problem {
    subject: String,
    cause: Invalid,
}

impl Problem {
    /// A problem with `subject`, the name of a variable or a file.
    pub fn new(subject: impl Into<String>, cause: Invalid) -> Self {
        Self { subject: subject.into(), cause }
    }

    /// The name of the variable or file.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// What is wrong with it.
    pub fn cause(&self) -> &Invalid {
        &self.cause
    }

    /// Whether the value is valid, though rocm-otel does not use it. That is no reason to refuse to start.
    pub fn is_notice(&self) -> bool {
        self.cause.severity != Severity::Fault
    }

    /// Whether it is a notice that only someone who is looking for a fault needs to see.
    pub fn is_remark(&self) -> bool {
        self.cause.severity == Severity::Remark
    }
}
