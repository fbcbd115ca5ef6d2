//! The settings that flags and the environment give together. A flag only sets a variable, and is named
//! after it.

use std::env;
use std::ffi::OsString;

use anyhow::{bail, ensure};
use rocm_otel_settings::Settings;

/// The variable and value of each flag that was given.
pub struct Given(pub Vec<(&'static str, OsString)>);

impl Given {
    /// From each flag's variable and its value, if it has one.
    pub fn new<const N: usize>(flags: [(&'static str, &Option<OsString>); N]) -> Self {
        Self(flags.into_iter().filter_map(|(variable, value)| Some((variable, value.clone()?))).collect())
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

    /// What the user wrote to set `variable`: its flag, or its name.
    pub fn spelling(&self, variable: &str) -> String {
        let words = variable.trim_start_matches("ROCM_OTEL_").to_ascii_lowercase().replace('_', "-");
        if self.flag(variable).is_some() { format!("--{words}") } else { variable.to_owned() }
    }

    /// Refuses whatever the library could only warn about. Notices are no reason to refuse.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let is_blank = |value: &OsString| value.as_encoded_bytes().trim_ascii().is_empty();
        if let Some((variable, _)) = self.0.iter().find(|(_, value)| is_blank(value)) {
            bail!("{}: the value is empty", self.spelling(variable));
        }
        let (settings, problems) = Settings::read(|name| self.lookup(name));
        let faults = problems.iter().filter(|problem| !problem.is_notice());
        let faults: Vec<_> =
            faults.map(|fault| format!("{}: {}", self.spelling(fault.subject()), fault.cause())).collect();
        ensure!(faults.is_empty(), "{}", faults.join("; "));
        Ok(settings)
    }
}
