//! Which of the exporter's variables were set for the receiver that a signal goes to.
//!
//! The standard variables describe the application's exporter, and their twins describe rocm-otel's. An option such
//! as a header belongs to the endpoint that is named beside it, among variables of its own kind. Only where none is
//! named does it follow the signal.

use crate::reader::{Reader, standard};
use crate::{Invalid, Signal, origin, var};

const STANDARD: &str = "OTEL_EXPORTER_OTLP_";
const TWIN: &str = "ROCM_OTEL_EXPORTER_OTLP_";

/// What may follow a prefix: nothing, or a signal. Logs are not sent from here, but an endpoint for them is the
/// application's.
fn infixes(prefix: &str) -> impl Iterator<Item = String> {
    let logs = (prefix == STANDARD).then(|| "LOGS_".to_owned());
    [String::new()].into_iter().chain(Signal::all().map(infix)).chain(logs)
}

fn infix(signal: Signal) -> String {
    signal.variable_name() + "_"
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
        let mut matches =
            infixes(STANDARD).filter_map(|form| self.has_endpoint_in(reader, STANDARD, &form)).peekable();
        self.is_own() && matches.peek().is_some() && !matches.any(|is_here| is_here)
    }

    /// The variables of an option that hold for this receiver, in order of precedence. One that would have been
    /// used but for that gets a problem that says so.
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
        let by_standard = || {
            let names_any = infixes(STANDARD)
                .any(|form| self.has_endpoint_in(reader, STANDARD, &form).is_some())
                || reader.is_set("OTEL_CONFIG_FILE");
            self.applies_by_endpoints(reader, STANDARD, suffix, is_general).or(names_any.then_some(false))
        };
        let decision = if var::is_own(name) { None } else { by_standard() };
        decision
            .or_else(|| self.applies_by_endpoints(reader, TWIN, suffix, is_general))
            .or_else(|| self.is_named_by(reader, var::ENDPOINT))
            .unwrap_or(true)
    }

    /// Whether an exporter that reads the variables with `prefix` would use the option at this receiver. `None` if
    /// they name no endpoint that it would go to.
    fn applies_by_endpoints(
        &self,
        reader: &Reader,
        prefix: &str,
        suffix: &str,
        is_general: bool,
    ) -> Option<bool> {
        if !is_general {
            return self
                .has_endpoint_in(reader, prefix, &infix(self.signal))
                .or_else(|| self.has_endpoint_in(reader, prefix, ""));
        }
        let takes_general =
            |form: &String| form.is_empty() || !reader.is_set(&format!("{prefix}{form}{suffix}"));
        infixes(prefix)
            .filter(takes_general)
            .filter_map(|form| self.has_endpoint_in(reader, prefix, &form))
            .reduce(|a, b| a || b)
    }

    fn has_endpoint_in(&self, reader: &Reader, prefix: &str, form: &str) -> Option<bool> {
        self.is_named_by(reader, &format!("{prefix}{form}ENDPOINT"))
    }

    /// `None` if `variable` is unset. A value that is of no use here still names a receiver, and not this one.
    fn is_named_by(&self, reader: &Reader, variable: &str) -> Option<bool> {
        let value = reader.path(variable).filter(|_| reader.is_set(variable))?;
        Some(value.to_str().and_then(origin).is_some_and(|its| its == self.origin))
    }
}
