//! Users' text in a terminal or a log.

use std::fmt::{self, Display, Write};

pub use rocm_otel_kernel_name::is_control;

/// Displays text with each character that [`is_control`] escaped.
#[derive(Clone, Copy, Debug)]
pub struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if is_control(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}
