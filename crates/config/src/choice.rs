//! Settings whose value is one of a few words, in any case.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident = $text:literal $(| $alias:literal)*,)*
    } $(unsupported $($unsupported:literal)|+)?) => {
        rocm_otel_model::named_enum! {
            $(#[$doc])*
            #[derive(Default)]
            $name { $($(#[$variant_doc])* $variant = $text,)* }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                match text.to_ascii_lowercase().as_str() {
                    $($text $(| $alias)* => Ok(Self::$variant),)*
                    $($($unsupported)|+ => Err(Invalid::unsupported(text)),)?
                    _ => Err(Invalid::value(text, format_args!("is not one of {}", [$($text),*].join(", ")))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

choice! {
    /// How much is recorded.
    Detail {
        /// Everything while it fits the span budget; beyond it, a sample.
        #[default]
        Auto = "auto",
        /// The same, and every slow or failed step and request whole, whatever it costs to time everything.
        Tail = "tail",
        /// Every call and GPU operation, whatever it costs.
        All = "all",
        /// No spans.
        Metrics = "metrics",
        /// Nothing, until switched on again.
        Off = "off",
    }
}

impl Detail {
    /// Whether the span budget chooses what is exported.
    #[inline]
    pub fn has_budget(self) -> bool {
        matches!(self, Self::Auto | Self::Tail)
    }
}

choice! {
    /// Where records come from.
    Source {
        /// The best source that the process offers.
        #[default]
        Auto = "auto",
        /// HIP's tracer callback.
        Hip = "hip",
        /// rocprofiler-sdk.
        Sdk = "sdk",
    }
}

choice! {
    /// Which frames the stacks of calls have.
    Stacks {
        /// Python's and native ones.
        #[default]
        Auto = "auto",
        /// Only Python's.
        Python = "python",
        /// Only native ones.
        Native = "native",
        /// No stacks are taken.
        Off = "off",
    }
}

choice! {
    /// How a GPU's `service.name` extends its process's.
    GpuService {
        /// By `-gpu`.
        #[default]
        Shared = "shared",
        /// Not at all.
        None = "none",
        /// By `-gpu` and the GPU's index.
        Each = "each",
    }
}

impl GpuService {
    /// What is added for the GPU with this index.
    pub fn suffix(self, index: Option<u32>) -> String {
        match (self, index) {
            (Self::None, _) => String::new(),
            (Self::Each, Some(index)) => format!("-gpu{index}"),
            _ => "-gpu".to_owned(),
        }
    }
}

choice! {
    /// Which processes report a device's own metrics.
    DeviceMetrics {
        /// One process for each device.
        #[default]
        Auto = "auto",
        /// This one, whoever else does.
        Always = "always",
        /// Not this one.
        Off = "off",
    }
}

choice! {
    /// How much the library says on stderr. A greater level says more.
    LogLevel {
        /// Nothing.
        Off = "off" | "none",
        /// What stops tracing.
        Error = "error" | "fatal" | "critical",
        /// Also what loses data or was ignored.
        Warn = "warn" | "warning",
        /// Also notices.
        #[default]
        Info = "info",
        /// Also what helps to find a fault.
        Debug = "debug" | "trace" | "verbose" | "all",
    }
}

choice! {
    /// An OTLP transport.
    Protocol {
        /// gRPC.
        Grpc = "grpc",
        /// Protobuf over HTTP.
        #[default]
        HttpProtobuf = "http/protobuf",
        /// JSON over HTTP.
        HttpJson = "http/json",
    }
}

choice! {
    /// How requests are compressed.
    Compression {
        /// They are not.
        #[default]
        None = "none",
        /// With gzip.
        Gzip = "gzip",
    } unsupported "zstd" | "deflate" | "snappy"
}

choice! {
    /// The preferred temporality of metrics.
    Temporality {
        /// Totals since the start.
        #[default]
        Cumulative = "cumulative",
        /// Changes since the last export, for counters and histograms.
        Delta = "delta",
        /// As `Delta`, except that asynchronous counters stay cumulative.
        LowMemory = "lowmemory",
    }
}

choice! {
    /// The kind of histogram.
    HistogramAggregation {
        /// Fixed bounds.
        Explicit = "explicit_bucket_histogram",
        /// Bounds that are powers of a base.
        #[default]
        Exponential = "base2_exponential_bucket_histogram",
    }
}

choice! {
    /// Which measurements may become exemplars.
    ExemplarFilter {
        /// Those of exported spans.
        #[default]
        TraceBased = "trace_based",
        /// Any.
        AlwaysOn = "always_on",
        /// None.
        AlwaysOff = "always_off",
    }
}
