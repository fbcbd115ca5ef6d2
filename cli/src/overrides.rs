//! Reads the settings from the environment, with flags overriding it. Each flag sets the variable of its name.

use std::env;
use std::ffi::OsString;

use anyhow::{bail, ensure};
use rocm_otel_config::{LogLevel, Problem, Settings, origin, var};

/// The variable and value of each flag that was given.
pub struct Overrides(pub Vec<(&'static str, OsString)>);

impl Overrides {
    /// From each flag's variable and its value, if it has one.
    pub fn new<const N: usize>(flags: [(&'static str, &Option<OsString>); N]) -> Self {
        let mut overrides = Self(
            flags.into_iter().filter_map(|(variable, value)| Some((variable, value.clone()?))).collect(),
        );
        overrides.0.extend(overrides.overridden_receiver());
        overrides
    }

    /// Credentials in the environment belong to the receiver in `ROCM_OTEL_ENDPOINT`. If `--endpoint` replaces it, the
    /// old receiver is kept in a variable of lower precedence, so that its credentials don't go to the new one.
    fn overridden_receiver(&self) -> Option<(&'static str, OsString)> {
        const OVERRIDDEN: &str = "ROCM_OTEL_EXPORTER_OTLP_ENDPOINT";
        let (old, new) =
            (origin(&env::var(var::ENDPOINT).ok()?)?, origin(self.flag(var::ENDPOINT)?.to_str()?)?);
        (old != new && !self.is_set(OVERRIDDEN)).then(|| (OVERRIDDEN, old.into()))
    }

    fn flag(&self, variable: &str) -> Option<&OsString> {
        self.0.iter().find(|(its, _)| *its == variable).map(|(_, value)| value)
    }

    /// The value of `variable`: its flag's, or else the environment's.
    pub fn lookup(&self, variable: &str) -> Option<OsString> {
        match self.flag(variable) {
            // An inherited trace state belongs to the inherited parent, which the flag replaces.
            None if variable == "TRACESTATE" && self.flag("TRACEPARENT").is_some() => None,
            value => value.cloned().or_else(|| env::var_os(variable)),
        }
    }

    /// Whether `variable` has a value, good or bad.
    pub fn is_set(&self, variable: &str) -> bool {
        self.lookup(variable).is_some_and(|value| !is_blank(&value))
    }

    /// What the user wrote to set `variable`: its flag, or its name.
    pub fn spelling(&self, variable: &str) -> String {
        let words = variable.trim_start_matches("ROCM_OTEL_").to_ascii_lowercase().replace('_', "-");
        if self.flag(variable).is_some() { format!("--{words}") } else { variable.to_owned() }
    }

    /// Whether `problem` is an error in a setting that only rocm-otel reads. Others may suit the program's own SDK.
    pub fn is_refused(&self, problem: &Problem) -> bool {
        !problem.is_notice() && (var::is_own(problem.subject()) || self.flag(problem.subject()).is_some())
    }

    /// Returns the settings and the problems to warn of, which are none if rocm-otel is disabled or its log level is
    /// below `warn`. Fails on a problem that is refused.
    pub fn settings(&self) -> anyhow::Result<(Settings, Vec<Problem>)> {
        if let Some((variable, _)) = self.0.iter().find(|(_, value)| is_blank(value)) {
            bail!("{}: the value is empty", self.spelling(variable));
        }
        let (settings, problems) = Settings::read(|name| self.lookup(name));
        let (errors, mut warnings): (Vec<_>, _) =
            problems.into_iter().partition(|problem| self.is_refused(problem));
        let describe = |error: &Problem| format!("{}: {}", self.spelling(error.subject()), error.cause());
        ensure!(errors.is_empty(), "{}", errors.iter().map(describe).collect::<Vec<_>>().join("; "));
        warnings.retain(|it| !it.is_notice() && !settings.disabled && settings.log_level >= LogLevel::Warn);
        Ok((settings, warnings))
    }
}

fn is_blank(value: &OsString) -> bool {
    value.as_encoded_bytes().trim_ascii().is_empty()
}
