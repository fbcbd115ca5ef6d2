//! The arguments of `import`, and the settings that they and the environment give.

use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use rocm_otel_config::{Limits, Sampler, Settings, parse_duration, var};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::overrides::Overrides;
use crate::{console, launch};

#[derive(clap::Args)]
pub struct Flags {
    /// Files, or folders to search at any depth: JSON, rocpd (.db) or CSV, gzipped or not
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Send to this OTLP receiver, such as http://localhost:4318 [ROCM_OTEL_ENDPOINT]
    #[arg(long, value_name = "URL")]
    endpoint: Option<OsString>,
    /// grpc, http/protobuf or http/json; port 4317 implies grpc [ROCM_OTEL_PROTOCOL]
    #[arg(long)]
    protocol: Option<OsString>,
    /// Write OTLP JSON lines into this folder; ./rocm-otel-out without an endpoint [ROCM_OTEL_OUTPUT]
    #[arg(long, value_name = "DIR")]
    output: Option<OsString>,
    /// When the capture began: 2026-01-31T09:30:00Z, or Unix seconds. By default it ends now
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub start_time: Option<u64>,
    /// Put the capture under this W3C parent span [TRACEPARENT]
    #[arg(long, value_name = "PARENT")]
    traceparent: Option<OsString>,
    /// The service that the capture appears as; rocprofv3 by default [OTEL_SERVICE_NAME]
    #[arg(long, value_name = "NAME")]
    service_name: Option<OsString>,
    /// Series for each metric; by default 2000, and fewer of kernels to an endpoint [ROCM_OTEL_SERIES_LIMIT]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    series_limit: Option<OsString>,
    /// Give up on a receiver that has taken nothing for this long
    #[arg(long = "patience", value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    pub timeout: Duration,
    /// Import the sound files even if others are damaged
    #[arg(long)]
    pub keep_going: bool,
}

impl Flags {
    /// Refuses bad values and an unwritable folder. Sampling and size limits, which would drop records, are turned off.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let mut overrides = Overrides::new([
            (var::ENDPOINT, &self.endpoint),
            (var::PROTOCOL, &self.protocol),
            (var::OUTPUT, &self.output),
            ("TRACEPARENT", &self.traceparent),
            ("ROCM_OTEL_SERVICE_NAME", &self.service_name),
            (var::SERIES_LIMIT, &self.series_limit),
        ]);
        // An import makes no profiles, so they count as no destination and get no share of one.
        overrides.0.push((var::PROFILES_EXPORTER, "none".into()));
        let (mut settings, warnings) = overrides.settings()?;
        warnings.iter().for_each(console::eprint);
        if !settings.export.destination_named {
            let default = |name: &str| (name == var::OUTPUT).then(|| launch::DEFAULT_OUTPUT.into());
            settings = Settings::read(|name| default(name).or_else(|| overrides.lookup(name))).0;
        }
        let export = &settings.export;
        if !export.exports_anything() {
            bail!(
                "there is nowhere to send to: OTEL_TRACES_EXPORTER and OTEL_METRICS_EXPORTER switch off what has a destination"
            );
        }
        if let Some(folder) = &export.output {
            path::absolute(folder).and_then(|folder| launch::check_output(&folder)).with_context(|| {
                format!("{}: can't write to {}", overrides.spelling(var::OUTPUT), folder.display())
            })?;
        }
        Ok(keeping_everything(settings))
    }
}

/// Turns off sampling and the limits on size.
pub fn keeping_everything(mut settings: Settings) -> Settings {
    let export = &mut settings.export;
    export.output_limit = u64::MAX;
    // A kernel has an attribute for each counter.
    if export.limits.attribute_count == Limits::default().attribute_count {
        export.limits.attribute_count = usize::MAX;
    }
    settings.sampler = Sampler::default();
    settings
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = parse_duration(text).map_err(|why| why.to_string())?;
    Some(timeout).filter(|timeout| !timeout.is_zero()).ok_or_else(|| "it can't be zero".to_owned())
}

/// Nanoseconds since the Unix epoch.
fn parse_time(text: &str) -> Result<u64, String> {
    /// This many seconds is the year 5138, so a larger number must be in a smaller unit.
    const MAX_SECONDS: i128 = 100_000_000_000;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds = match (whole.parse::<u64>().map(i128::from), format!("{fraction:0<9.9}").parse::<u32>()) {
        (Ok(count), Ok(fraction)) => {
            let per_second = [1, 1_000, 1_000_000].into_iter().find(|unit| count < MAX_SECONDS * unit).unwrap_or(1_000_000_000);
            (count * 1_000_000_000 + i128::from(fraction)) / per_second
        }
        _ => OffsetDateTime::parse(text, &Rfc3339)
            .map_err(|_| "give a time with its zone, such as 2026-01-31T09:30:00Z or 2026-01-31T10:30:00+01:00, or Unix seconds")?
            .unix_timestamp_nanos(),
    };
    let nanoseconds = i64::try_from(nanoseconds).ok().and_then(|nanoseconds| u64::try_from(nanoseconds).ok());
    nanoseconds.ok_or_else(|| "it is not between 1970 and 2262".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_instant_gives_that_instant() {
        let spellings = [
            "2026-01-31T09:30:00.25Z",
            "2026-01-31 10:30:00.25+01:00",
            "1769851800.25",
            "1769851800250",
            "1769851800250000000",
        ];
        assert_eq!(spellings.map(parse_time), [const { Ok(1_769_851_800_250_000_000) }; 5]);
        for text in ["2026-01-31T09:30:00", "1969-12-31T00:00:00Z", "yesterday", "", "1.x", "-5"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
