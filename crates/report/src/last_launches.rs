//! Reads the files of last launches, which show what a process was doing when it died.

use std::path::{Path, PathBuf};

use rocm_otel_import::otlp::ReadErrors;
use rocm_otel_kernel_name::Namer;
use rocm_otel_last_launches::{Contents, Ending, Entry, Kind};
use rocm_otel_model::names::attr;
use serde::Serialize;

use crate::aggregate::{Aggregator, ProcessId};

/// A process that was killed, aborted, reported failure by `_exit`, or lost its GPU to a fault.
#[derive(Serialize)]
pub struct Death {
    pub service: String,
    #[serde(flatten)]
    pub id: ProcessId,
    /// False if its file is only a periodic copy, which does not show whether the process still runs.
    pub certain: bool,
    /// Whether HIP reported a fault. Releases that abort the process on a fault never report it.
    pub gpu_fault: bool,
    /// Those that were busy come first.
    pub threads: Vec<Thread>,
    pub threads_left_out: u64,
}

#[derive(Serialize)]
pub struct Thread {
    pub thread: u32,
    pub call: Option<String>,
    /// Oldest first. A launch whose call had not returned is the last.
    pub launches: Vec<Launch>,
}

#[derive(Serialize)]
pub struct Launch {
    pub name: String,
    pub full_name: String,
    pub device: Option<u16>,
    pub stream: Option<u32>,
    pub finished: bool,
}

impl Thread {
    pub fn unfinished(&self) -> impl Iterator<Item = &Launch> {
        self.launches.iter().filter(|launch| !launch.finished)
    }

    pub fn was_busy(&self) -> bool {
        self.call.is_some() || self.unfinished().next().is_some()
    }
}

impl Death {
    pub fn was_busy(&self) -> bool {
        self.threads.iter().any(Thread::was_busy)
    }

    fn of(contents: Contents, namer: &Namer) -> Self {
        let Contents { owner, is_running, has_faulted, ending, threads, threads_left_out, .. } = contents;
        let launch = |Entry { name, stream, finished }| {
            let (name, full_name) = match name {
                Some((Kind::Kernel, symbol)) => {
                    let name = namer.describe(symbol.as_bytes());
                    (name.short.to_string(), name.full.to_string())
                }
                Some((Kind::Function, name)) => (name.clone(), name),
                None => ("unknown".to_owned(), "unknown".to_owned()),
            };
            let (device, stream) = stream.unzip();
            Launch { name, full_name, device, stream, finished }
        };
        let thread = |it: rocm_otel_last_launches::Thread| Thread {
            thread: it.id,
            call: it.call.map(|call| launch(call).name),
            launches: it.launches.into_iter().chain(it.launching).map(launch).collect(),
        };
        let mut threads: Vec<_> = threads.into_iter().map(thread).collect();
        threads.sort_by_key(|it| (it.unfinished().next().is_none(), it.call.is_none()));
        let text = |key| owner.get(key).cloned().unwrap_or_default();
        let id = ProcessId {
            rank: text(attr::RANK).parse().ok(),
            host: text(attr::HOST_NAME),
            pid: text(attr::PROCESS_PID).parse().ok(),
            instance_id: text(attr::SERVICE_INSTANCE_ID),
        };
        Self {
            service: text(attr::SERVICE_NAME),
            id,
            certain: is_running.is_some() || has_faulted || ending != Ending::Abrupt,
            gpu_fault: has_faulted,
            threads,
            threads_left_out,
        }
    }
}

pub fn is_file(path: &Path) -> bool {
    rocm_otel_last_launches::is_file_name(&path.file_name().unwrap_or_default().to_string_lossy())
        && path.is_file()
}

/// Finds the processes that died, and tells `aggregator` how many kernels each ended process launched.
pub fn read(paths: &[PathBuf], aggregator: &mut Aggregator, errors: &mut ReadErrors) -> Vec<Death> {
    let (mut deaths, namer) = (Vec::new(), Namer::default());
    for path in paths.iter().filter(|path| is_file(path)) {
        match rocm_otel_last_launches::read(path) {
            Ok(Contents { is_running: Some(true), has_faulted: false, .. }) => {}
            Ok(contents) => {
                let (ending, kernels) =
                    (contents.ending, contents.kernels.filter(|_| contents.is_running != Some(true)));
                let death = Death::of(contents, &namer);
                if let Some(kernels) = kernels.filter(|kernels| *kernels > 0 || ending == Ending::Unwritten) {
                    aggregator.record_end(&death.id, &death.service, kernels, ending == Ending::Unwritten);
                }
                let is_death = match ending {
                    Ending::Abrupt => true,
                    Ending::Terminated => death.gpu_fault || death.was_busy(),
                    Ending::TerminatedIdle => {
                        death.gpu_fault || death.threads.iter().any(|it| it.call.is_some())
                    }
                    Ending::Orderly | Ending::Unwritten => death.gpu_fault,
                };
                if is_death && !death.threads.is_empty() {
                    deaths.push(death);
                }
            }
            // Its process has exited meanwhile.
            Err(why) if why.kind() == std::io::ErrorKind::NotFound => {}
            Err(why) => errors.add_message(format!("{}: {why}", path.display())),
        }
    }
    deaths.sort_by(|a, b| a.id.cmp(&b.id));
    deaths
}
