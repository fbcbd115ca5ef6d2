//! The file formats of captures.

pub(crate) mod csv;
pub(crate) mod json;
pub(crate) mod rocpd;
