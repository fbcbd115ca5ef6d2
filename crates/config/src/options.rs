//! Which of the exporter's variables were set for the receiver that a signal goes to.
//!
//! The standard variables describe the application's exporter, and their twins describe rocm-otel's. An option such
//! as a header applies only to the endpoint that variables of the same kind name. If they name none, it applies
//! wherever the signal goes.

use crate::reader::{Reader, standard};
use crate::{Invalid, Signal, origin, var};

const STANDARD: &str = "OTEL_EXPORTER_OTLP_";
const TWIN: &str = "ROCM_OTEL_EXPORTER_OTLP_";

fn infix(signal: Signal) -> String {
    signal.variable_name() + "_"
}

/// `None` if there are no endpoints.
fn any_is_here(endpoints: Vec<(String, bool)>) -> Option<bool> {
    endpoints.into_iter().map(|(_, is_here)| is_here).reduce(|a, b| a || b)
}

/// The variable of an option for `signal` and for all signals, in order of precedence.
pub(crate) fn names(signal: Signal, suffix: &str) -> Vec<String> {
    standard(&[&format!("{STANDARD}{}{suffix}", infix(signal)), &format!("{STANDARD}{suffix}")])
}

/// The options of one signal, given where it goes.
pub(crate) struct ExporterOptions {
    pub(crate) signal: Signal,
    /// The variable that names the receiver, unless that is the default one.
    pub(crate) variable: Option<String>,
    pub(crate) origin: String,
}

impl ExporterOptions {
    /// Whether one of rocm-otel's own variables names the receiver.
    pub(crate) fn is_own(&self) -> bool {
        self.variable.as_deref().is_some_and(var::is_own)
    }

    /// Whether rocm-otel has a receiver of its own, and the application another.
    pub(crate) fn is_separate_from_application(&self, reader: &Reader) -> bool {
        self.is_own() && any_is_here(self.endpoints(reader, STANDARD)) == Some(false)
    }

    /// The variables of an option that apply to this receiver, in order of precedence. If one is passed over
    /// because it is meant for another receiver, that is reported.
    pub(crate) fn names(&self, reader: &mut Reader, suffix: &str) -> Vec<String> {
        self.applicable(reader, suffix, names(self.signal, suffix))
    }

    /// The same for some of those variables.
    pub(crate) fn applicable(&self, reader: &mut Reader, suffix: &str, names: Vec<String>) -> Vec<String> {
        let mut applicable: Vec<String> = Vec::new();
        for name in names {
            if self.applies(reader, &name, suffix) {
                applicable.push(name);
            } else if reader.is_set(&name) && !applicable.iter().any(|earlier| reader.is_set(earlier)) {
                let cause = format!("it is set for another receiver, and so not used for {}", self.origin);
                let cause = match var::is_own(&name) {
                    true => Invalid::notice(cause),
                    false => Invalid::remark(format!("{cause}; {TWIN}{suffix} would be")),
                };
                reader.report(&name, cause);
            }
        }
        applicable
    }

    fn applies(&self, reader: &Reader, name: &str, suffix: &str) -> bool {
        let is_general = name.ends_with(&format!("{STANDARD}{suffix}"));
        // Whether an exporter that reads the variables with `prefix` would use the option at this receiver.
        // `None` if they name no endpoint that the option would go to.
        let by_endpoints = |prefix: &str| {
            let mut endpoints = self.endpoints(reader, prefix);
            if is_general {
                // A signal's own form of the option hides the general one.
                endpoints.retain(|(infix, _)| {
                    infix.is_empty() || !reader.is_set(&format!("{prefix}{infix}{suffix}"))
                });
                return any_is_here(endpoints);
            }
            let find = |wanted: &str| endpoints.iter().find(|(infix, _)| infix == wanted).map(|it| it.1);
            find(&infix(self.signal)).or_else(|| find(""))
        };
        let has_application =
            !self.endpoints(reader, STANDARD).is_empty() || reader.is_set("OTEL_CONFIG_FILE");
        (has_application && !var::is_own(name))
            .then(|| by_endpoints(STANDARD).unwrap_or(false))
            .or_else(|| by_endpoints(TWIN))
            .or_else(|| self.is_named_by(reader, var::ENDPOINT))
            .unwrap_or(true)
    }

    /// Each `{prefix}{infix}ENDPOINT` variable that is set: its infix, and whether it names this receiver.
    fn endpoints(&self, reader: &Reader, prefix: &str) -> Vec<(String, bool)> {
        // Logs are not sent from here, but an endpoint for them is the application's.
        let logs = (prefix == STANDARD).then(|| "LOGS_".to_owned());
        let infixes = [String::new()].into_iter().chain(Signal::all().map(infix)).chain(logs);
        let is_here = |infix: &str| self.is_named_by(reader, &format!("{prefix}{infix}ENDPOINT"));
        infixes.filter_map(|infix| is_here(&infix).map(|is_here| (infix, is_here))).collect()
    }

    /// `None` if `variable` is unset. A value that can't be parsed counts as naming another receiver.
    fn is_named_by(&self, reader: &Reader, variable: &str) -> Option<bool> {
        let value = reader.path(variable).filter(|_| reader.is_set(variable))?;
        Some(value.to_str().and_then(origin).is_some_and(|its| its == self.origin))
    }
}
