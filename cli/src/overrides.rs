//! The settings that flags and the environment give together. A flag only sets a variable, and is named
//! after it.

use std::env;
use std::ffi::OsString;

use anyhow::{bail, ensure};
use rocm_otel_config::{LogLevel, Problem, Settings, origin, var};

/// The variable and value of each flag that was given.
pub struct Overrides(pub Vec<(&'static str, OsString)>);

pub type Given = Overrides;

impl Overrides {
    /// From each flag's variable and its value, if it has one.
    pub fn new<const N: usize>(flags: [(&'static str, &Option<OsString>); N]) -> Self {
        let mut overrides = Self(
            flags.into_iter().filter_map(|(variable, value)| Some((variable, value.clone()?))).collect(),
        );
        overrides.0.extend(overrides.overridden_receiver());
        overrides
    }

    /// `--endpoint` takes the place of a variable, to whose receiver credentials may belong. Kept in a variable that
    /// is overridden, that receiver remains their owner.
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
            // An inherited state is that of the inherited parent.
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

    /// Whether `problem` is a mistake in what only rocm-otel reads. The rest may be right for the program's own SDK.
    pub fn is_refused(&self, problem: &Problem) -> bool {
        !problem.is_notice() && (var::is_own(problem.subject()) || self.flag(problem.subject()).is_some())
    }

    /// The settings, and the problems that are no reason to refuse them.
    pub fn settings(&self) -> anyhow::Result<(Settings, Vec<Problem>)> {
        if let Some((variable, _)) = self.0.iter().find(|(_, value)| is_blank(value)) {
            bail!("{}: the value is empty", self.spelling(variable));
        }
        let (settings, problems) = Settings::read(|name| self.lookup(name));
        let (errors, others): (Vec<_>, _) =
            problems.into_iter().partition(|problem| self.is_refused(problem));
        let errors: Vec<_> = errors
            .iter()
            .map(|error| format!("{}: {}", self.spelling(error.subject()), error.cause()))
            .collect();
        ensure!(errors.is_empty(), "{}", errors.join("; "));
        Ok((settings, others))
    }
}

/// The bad values among `problems`, unless the settings ask for silence.
pub fn warnings(settings: &Settings, mut problems: Vec<Problem>) -> Vec<Problem> {
    problems
        .retain(|problem| !problem.is_notice() && !settings.disabled && settings.log_level >= LogLevel::Warn);
    problems
}

fn is_blank(value: &OsString) -> bool {
    value.as_encoded_bytes().trim_ascii().is_empty()
}
