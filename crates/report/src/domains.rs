//! How statistics are grouped: by domain of work, and by name within a domain.

use rocm_otel_import::otlp::Span;
use rocm_otel_model::Direction;
use rocm_otel_model::names::attr;
use serde::Serialize;

use crate::series::Series;

/// A kind of work whose times can be added up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Domain {
    Kernel,
    Copy,
    Fill,
    Hip,
    Hsa,
    Rccl,
    Rocdecode,
    Rocjpeg,
    /// The calls of any other library.
    Other,
    Range,
    Step,
    Scratch,
}

/// The domain of each type of span that has one. An `api` span may name another.
pub const SPAN_TYPES: [(&str, Domain); 8] = [
    ("kernel", Domain::Kernel),
    ("copy", Domain::Copy),
    ("fill", Domain::Fill),
    ("api", Domain::Hip),
    ("collective", Domain::Rccl),
    ("range", Domain::Range),
    ("step", Domain::Step),
    ("scratch", Domain::Scratch),
];

impl Domain {
    pub fn is_on_gpu(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy | Self::Fill)
    }

    /// The heading of its statistics, and that of their first column.
    pub fn titles(self) -> (&'static str, &'static str) {
        match self {
            Self::Kernel => ("Kernels", "kernel"),
            Self::Copy => ("Copies", "direction"),
            Self::Fill => ("Fills", "name"),
            Self::Hip => ("HIP calls", "function"),
            Self::Hsa => ("HSA calls", "function"),
            Self::Rccl => ("RCCL calls", "function"),
            Self::Rocdecode => ("rocDecode calls", "function"),
            Self::Rocjpeg => ("rocJPEG calls", "function"),
            Self::Other => ("Other calls", "function"),
            Self::Range => ("Ranges", "range"),
            Self::Step => ("Steps", "step"),
            Self::Scratch => ("Scratch", "event"),
        }
    }

    /// From `rocm.api.domain`.
    fn of_call(domain: &str) -> Self {
        match domain {
            "" | "hip" => Self::Hip,
            "hsa" => Self::Hsa,
            "rccl" => Self::Rccl,
            "rocdecode" => Self::Rocdecode,
            "rocjpeg" => Self::Rocjpeg,
            _ => Self::Other,
        }
    }

    /// From its name, which is all that a metric has.
    pub fn of_function(function: &str) -> Self {
        match function {
            _ if function.starts_with("hsa_") => Self::Hsa,
            _ if function.starts_with("nccl") => Self::Rccl,
            _ if function.starts_with("rocDec") => Self::Rocdecode,
            _ if function.starts_with("rocJpeg") => Self::Rocjpeg,
            _ => Self::Hip,
        }
    }
}

/// Identifies one row of statistics.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkKey {
    pub domain: Domain,
    /// Empty for the overflow series.
    pub name: String,
    /// A kernel's id, and its category.
    pub kernel: Option<(String, String)>,
}

impl WorkKey {
    /// `None` for spans that only group or summarise others.
    pub fn of(span: &Span, span_type: &str) -> Option<Self> {
        let text = |key| span.attributes.text(key);
        Some(match SPAN_TYPES.into_iter().find(|(name, _)| *name == span_type)?.1 {
            Domain::Kernel => {
                let kernel = Some((text(attr::KERNEL_ID).into(), text(attr::KERNEL_CATEGORY).into()));
                Self { kernel, ..Self::named(Domain::Kernel, &span.name) }
            }
            // A span leaves out a direction that is not known, and metrics have a name for that.
            Domain::Copy => match &*text(attr::COPY_DIRECTION) {
                "" => Self::named(Domain::Copy, Direction::name(None)),
                direction => Self::named(Domain::Copy, direction),
            },
            Domain::Hip => Self::named(Domain::of_call(&text(attr::API_DOMAIN)), &span.name),
            domain => Self::named(domain, &span.name),
        })
    }

    pub fn named(domain: Domain, name: &str) -> Self {
        Self { domain, name: name.to_owned(), kernel: None }
    }

    pub fn of_kernel(series: &Series) -> Self {
        let kernel = Some((series.label(attr::KERNEL_ID).into(), series.label(attr::KERNEL_CATEGORY).into()));
        Self { kernel, ..Self::named(Domain::Kernel, series.label(attr::KERNEL_SHORT_NAME)) }
    }
}
