//! What a process says about itself. The command and the library may be of different versions, so
//! unknown fields are ignored and missing ones take their defaults.

use std::time::Duration;

use rocm_otel_config::Detail;
use rocm_otel_model::NamedRecordCounts;
use serde::{Deserialize, Serialize};

/// The answer to every request, as things stand after it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The process's id. The client replaces it by the id in its own namespace.
    pub pid: u32,
    /// The process's `service.name`.
    pub service_name: String,
    /// Whether it is being traced.
    #[serde(flatten)]
    pub state: State,
    /// The detail that applies outside a capture.
    #[serde(with = "detail_name")]
    pub detail: Detail,
    /// What remains of a running capture.
    #[serde(rename = "capture_seconds_left", with = "seconds")]
    pub capture_left: Option<Duration>,
    /// The runtime that was found.
    pub runtime: Option<Runtime>,
    /// Where its records come from.
    pub source: Option<Source>,
    /// The rocprofiler-sdk that it uses, as its source or for counters.
    pub sdk: Option<Sdk>,
    /// The GPUs that the process sees.
    pub gpus: Vec<Gpu>,
    /// Where telemetry goes.
    pub destinations: Vec<Destination>,
    /// The waits that have outlasted the hang timeout, and go on.
    pub hangs: Vec<Hang>,
    /// In answer to a dump, how many held spans it is exporting.
    pub dumped_spans: u64,
}

/// A hang, by the attributes of its span.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hang {
    /// A function, or `gpu`.
    pub awaited: String,
    /// `rocm.hang.cause`.
    pub cause: String,
    /// How long it has lasted.
    pub seconds: f64,
    /// `rocm.device.ordinal`.
    pub device: Option<u32>,
    /// `rocm.stream.id`.
    pub stream: Option<u32>,
    /// `rocm.collective.sequence`.
    pub sequence: Option<u64>,
    /// `rocm.hang.last_kernels`.
    pub last_kernels: Vec<String>,
    /// `rocm.hang.communicators`.
    pub communicators: Vec<String>,
}

/// Whether a process is being traced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum State {
    /// It is.
    #[default]
    Active,
    /// It is switched off, and can be switched on.
    Off,
    /// The library can't work here.
    SteppedAside {
        /// Why not.
        reason: String,
    },
    /// A state of a later version.
    #[serde(other)]
    Unknown,
}

/// A HIP runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtime {
    /// Such as `6.3.42134`.
    pub version: String,
    /// The library's file.
    pub path: String,
}

/// The source that was picked as the process started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    /// `hip` or `sdk`.
    pub name: String,
    /// A clause that can follow "because".
    pub reason: String,
}

/// A rocprofiler-sdk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sdk {
    /// Such as `1.0.0`.
    pub version: String,
    /// The library's file.
    pub path: String,
    /// About how much it has kept of the calls that it has traced.
    pub leaked_bytes: u64,
    /// What was set up in it.
    pub contexts: Vec<SdkContext>,
}

/// Some of its services, which start and stop together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SdkContext {
    /// What it gives.
    pub name: String,
    /// Whether it can be started.
    pub valid: bool,
    /// Whether it is running.
    pub active: bool,
    /// Why it is not valid.
    pub problem: Option<String>,
}

/// A GPU, by the attributes of its resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    /// `rocm.gpu.index`.
    pub index: u32,
    /// `hw.id`.
    pub id: String,
    /// `hw.model`.
    pub model: String,
    /// `rocm.gpu.arch`.
    pub arch: String,
}

/// An endpoint or an output folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Destination {
    /// The URL without credentials or query, or the folder.
    pub address: String,
    /// What became of the records, as far as this destination goes.
    pub records: NamedRecordCounts,
    /// Spans that wait to be sent.
    pub queued_spans: u64,
    /// The latest failure to deliver.
    pub last_error: Option<String>,
    /// What a day would send, at the recent rate.
    pub bytes_per_day: u64,
}

mod detail_name {
    use rocm_otel_config::Detail;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(detail: &Detail, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(detail.as_str())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Detail, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    pub fn serialize<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        time.map(|time| time.as_secs_f64()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        Option::deserialize(deserializer)?
            .map(Duration::try_from_secs_f64)
            .transpose()
            .map_err(D::Error::custom)
    }
}
