//! What the example programs share: a small layer over HIP, and a language model that runs on it.
//!
//! Nothing here knows of rocm-otel. The examples are traced as any other program is.

pub mod hip;
pub mod model;
