//! The kinds of telemetry that OTLP carries.

use enum_map::{Enum, EnumMap};

/// An OTLP signal. Decide by it only in a `match` that names every variant, so that a new one can't be missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
#[allow(missing_docs)]
pub enum Signal {
    Traces,
    Metrics,
    Profiles,
}

/// One value for each signal, indexed by it.
pub type PerSignal<T> = EnumMap<Signal, T>;

impl Signal {
    /// Every signal.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::LENGTH).map(Self::from_usize)
    }

    /// Its name in messages and in the names of files.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
            Self::Profiles => "profiles",
        }
    }

    /// Its name in variables, such as `OTEL_TRACES_EXPORTER`.
    pub fn variable_name(self) -> String {
        self.name().to_ascii_uppercase()
    }

    /// What OTLP over HTTP adds to a base URL.
    pub const fn http_path(self) -> &'static str {
        match self {
            Self::Traces => "/v1/traces",
            Self::Metrics => "/v1/metrics",
            Self::Profiles => "/v1development/profiles",
        }
    }
}
