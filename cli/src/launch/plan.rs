//! Checks the settings, and works out the variables that a traced command needs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use nix::unistd::{AccessFlags, access};
use rocm_otel_config::{Endpoint, Problem, var};

use super::{DEFAULT_OUTPUT, Flags, library, output, rocprofiler};
use crate::overrides::Overrides;

const ASAN_OPTIONS: &str = "ASAN_OPTIONS";

/// Lets AddressSanitizer start behind a preloaded library. The library's default options allow that too, but a
/// program's own defaults replace them. The user's options come last, and so take precedence.
fn asan_options() -> OsString {
    const ANY_ORDER: &str = "verify_asan_link_order=0";
    match env::var_os(ASAN_OPTIONS).filter(|theirs| !theirs.is_empty()) {
        Some(theirs) if theirs.as_encoded_bytes().starts_with(ANY_ORDER.as_bytes()) => theirs,
        Some(theirs) => [ANY_ORDER.into(), theirs].join(":".as_ref()),
        None => ANY_ORDER.into(),
    }
}

/// How to start a traced command.
pub struct Plan {
    /// What to add to the environment. Paths are absolute, since the command may change folder.
    pub variables: BTreeMap<String, OsString>,
    /// The output folder, if the default is used because no destination was named.
    pub default_output: Option<PathBuf>,
    /// Bad values that rocm-otel ignores and does not refuse, since the command's own SDK may accept them.
    pub warnings: Vec<Problem>,
}

impl Plan {
    /// Fails on a bad flag, a bad `ROCM_OTEL_*` variable, or an unusable file that one of them names.
    pub fn new(flags: &Flags) -> anyhow::Result<Self> {
        let overrides = flags.overrides();
        let (settings, warnings) = overrides.settings()?;
        let variables = overrides.0.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
        let mut plan = Self { variables, default_output: None, warnings };

        let export = &settings.export;
        if let Some(folder) = &export.output {
            plan.set_output(folder).with_context(|| overrides.spelling(var::OUTPUT))?;
        } else if !export.destination_named && !settings.disabled && export.exports_anything() {
            let advice = "give --output or --endpoint, since the default output won't do";
            plan.default_output = Some(plan.set_output(Path::new(DEFAULT_OUTPUT)).context(advice)?);
        }
        if let Some(file) = &settings.control_file {
            plan.set_path(var::CONTROL_FILE, file)?;
        }
        for (signal, endpoint) in &export.endpoints {
            let Some(endpoint) = endpoint else { continue };
            if endpoint.url.starts_with("https:") {
                plan.set_tls_files(&overrides, &signal.variable_name(), endpoint)?;
            }
            // The command may set a protocol for its own SDK before HIP starts, as `opentelemetry-instrument` does.
            if endpoint.is_own && endpoint.fallback.is_none() && !overrides.is_set(var::PROTOCOL) {
                plan.set_protocol(&overrides, &signal.variable_name(), endpoint);
            }
        }
        plan.variables.extend(rocprofiler::variables(&overrides, &settings)?);
        let bridge = library::locate(library::BRIDGE)?;
        let preload = library::append(&env::var_os("LD_PRELOAD").unwrap_or_default(), b" :", &bridge);
        plan.variables.insert("LD_PRELOAD".to_owned(), preload);
        plan.variables.insert(ASAN_OPTIONS.to_owned(), asan_options());
        Ok(plan)
    }

    fn set_path(&mut self, variable: &str, path: &Path) -> anyhow::Result<PathBuf> {
        let path = path::absolute(path).with_context(|| format!("can't tell where {} is", path.display()))?;
        self.variables.insert(variable.to_owned(), path.clone().into());
        Ok(path)
    }

    fn set_output(&mut self, folder: &Path) -> anyhow::Result<PathBuf> {
        let folder = self.set_path(var::OUTPUT, folder)?;
        output::check(&folder).with_context(|| format!("can't write to {}", folder.display()))?;
        Ok(folder)
    }

    /// Fixes the protocol in `ROCM_OTEL_EXPORTER_OTLP_*_PROTOCOL`, which applies only to this receiver and not to one
    /// that a nested launcher names. If an overridden `ROCM_OTEL_EXPORTER_OTLP_*ENDPOINT` exists, that variable would
    /// be taken to belong to it, so `ROCM_OTEL_PROTOCOL` is set instead.
    fn set_protocol(&mut self, overrides: &Overrides, signal: &str, endpoint: &Endpoint) {
        let is_overridden = overrides.is_set(var::ENDPOINT)
            && own_variables(signal, "ENDPOINT").iter().any(|own| overrides.is_set(own));
        let [own, _] = own_variables(signal, "PROTOCOL");
        let variable = if is_overridden { var::PROTOCOL.to_owned() } else { own };
        self.variables.insert(variable, endpoint.protocol.as_str().into());
    }

    /// Makes the paths of TLS files absolute in rocm-otel's own variables. The shared `OTEL_*` variables are neither
    /// changed nor copied into ours, since a copy would also apply to another receiver.
    fn set_tls_files(
        &mut self,
        overrides: &Overrides,
        signal: &str,
        endpoint: &Endpoint,
    ) -> anyhow::Result<()> {
        let files = [
            ("CERTIFICATE", &endpoint.certificate),
            ("CLIENT_CERTIFICATE", &endpoint.client_certificate),
            ("CLIENT_KEY", &endpoint.client_key),
        ];
        for (suffix, file) in files {
            let Some(file) = file else { continue };
            let names_file = |own: &&String| overrides.lookup(own).is_some_and(|value| value == *file);
            match own_variables(signal, suffix).iter().find(names_file) {
                Some(own) => {
                    check_file(file).with_context(|| format!("{own}: can't read {}", file.display()))?;
                    self.set_path(own, file)?;
                }
                None if file.is_relative() => _ = self.set_path(var::TLS_FOLDER, Path::new("."))?,
                None => {}
            }
        }
        Ok(())
    }
}

/// rocm-otel's own variables for an exporter option: the one for `signal`, and the one for all signals.
fn own_variables(signal: &str, suffix: &str) -> [String; 2] {
    [format!("{signal}_{suffix}"), suffix.to_owned()].map(|it| format!("ROCM_OTEL_EXPORTER_OTLP_{it}"))
}

fn check_file(file: &Path) -> anyhow::Result<()> {
    ensure!(!fs::metadata(file)?.is_dir(), "it is a folder");
    Ok(access(file, AccessFlags::R_OK)?)
}
