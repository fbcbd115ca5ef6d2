//! What the report's statistics are about: domains of work, and the names in each.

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
        let prefixes = [
            ("hsa_", Self::Hsa),
            ("nccl", Self::Rccl),
            ("rocDec", Self::Rocdecode),
            ("rocJpeg", Self::Rocjpeg),
        ];
        prefixes
            .into_iter()
            .find(|(prefix, _)| function.starts_with(prefix))
            .map_or(Self::Hip, |(_, domain)| domain)
    }
}

/// What one line of statistics is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkKey {
    pub domain: Domain,
    /// Empty for all that is past the series limit.
    pub name: String,
    /// A kernel's id, and its category.
    pub kernel: (String, String),
}

impl WorkKey {
    /// None for the spans that only hold or stand for others.
    pub fn of(span: &Span, span_type: &str) -> Option<Self> {
        let text = |key| span.attributes.text(key).into_owned();
        let domain = match span_type {
            "kernel" => {
                let kernel = (text(attr::KERNEL_ID), text(attr::KERNEL_CATEGORY));
                return Some(Self { kernel, ..Self::named(Domain::Kernel, &span.name) });
            }
            "copy" => {
                // A span leaves out a direction that is not known, where metrics have a word for it.
                let direction = Some(text(attr::COPY_DIRECTION)).filter(|it| !it.is_empty());
                return Some(Self::named(
                    Domain::Copy,
                    direction.as_deref().unwrap_or(Direction::name(None)),
                ));
            }
            "fill" => Domain::Fill,
            "api" => Domain::of_call(&span.attributes.text(attr::API_DOMAIN)),
            "collective" => Domain::Rccl,
            "range" => Domain::Range,
            "step" => Domain::Step,
            "scratch" => Domain::Scratch,
            _ => return None,
        };
        Some(Self::named(domain, &span.name))
    }

    pub fn named(domain: Domain, name: &str) -> Self {
        Self { domain, name: name.to_owned(), kernel: Default::default() }
    }

    pub fn of_kernel(series: &Series) -> Self {
        let kernel = (series.label(attr::KERNEL_ID).into(), series.label(attr::KERNEL_CATEGORY).into());
        Self { kernel, ..Self::named(Domain::Kernel, series.label(attr::KERNEL_SHORT_NAME)) }
    }
}
