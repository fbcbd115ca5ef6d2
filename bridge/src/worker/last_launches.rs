//! The life of the file of last launches, on a thread of its own, since any step can wait for a disk.

use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use rocm_otel_last_launches::{Ending, LastLaunches, WriteMode};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Resource, Value};

use crate::os;
use crate::state::Bridge;

/// How far a file that can't be mapped trails its process.
const COPY_INTERVAL: Duration = Duration::from_millis(100);
const OWNER: [&str; 5] =
    [attr::SERVICE_NAME, attr::SERVICE_INSTANCE_ID, attr::HOST_NAME, attr::PROCESS_PID, attr::RANK];

/// The file lasts until this is dropped, or told of an orderly ending. After a GPU fault it stays.
pub struct Keeper {
    /// Takes the ending, and how many kernels there were.
    ending: Sender<(Ending, u64)>,
    closed: Receiver<()>,
}

impl Keeper {
    /// Has the file made, if there is an output folder.
    pub fn start(bridge: &'static Bridge, id: &str, process: &Resource) -> Option<Self> {
        let (folder, id, process) =
            (bridge.settings.export.output.as_ref()?, id.to_owned(), Arc::clone(process));
        let ((ending, ended), (there, closed)) =
            (crossbeam_channel::bounded(1), crossbeam_channel::bounded(0));
        let keep = move || {
            let _there: Sender<()> = there;
            let is_new = !folder.exists();
            match LastLaunches::create(folder, &id, &owner(&process), WriteMode::MappedIfSafe) {
                Ok(file) => keep(bridge.channel.keep_last_launches(file), &ended),
                // What is wrong with the folder gets its warning with the first spans.
                Err(why)
                    if !folder.is_dir() || matches!(why.kind(), PermissionDenied | ReadOnlyFilesystem) => {}
                Err(why) => tracing::warn!("the last launches can't be kept in {folder:?}: {why}"),
            }
            // A process that could not be traced leaves nothing. This fails on a folder that holds anything.
            if is_new && bridge.fault().is_some() {
                let _ = std::fs::remove_dir(folder);
            }
        };
        os::spawn("rocm-otel-last", keep)
            .inspect_err(|why| tracing::warn!("the last launches can't be kept, for want of a thread: {why}"))
            .ok()
            .map(|_| Self { ending, closed })
    }

    /// Has the file deleted, or brought up to date if it has something to tell.
    pub fn close(self, ending: Ending, kernels: u64, deadline: Instant) {
        let _ = self.ending.try_send((ending, kernels));
        let _ = self.closed.recv_deadline(deadline);
    }
}

fn owner(process: &Resource) -> Vec<(&'static str, String)> {
    let text = |key| match process.get(key)? {
        Value::Str(text) => Some((key, text.to_owned())),
        Value::Int(number) => Some((key, number.to_string())),
        _ => None,
    };
    OWNER.into_iter().filter_map(text).collect()
}

fn keep(file: &LastLaunches, ended: &Receiver<(Ending, u64)>) {
    let mut written = Vec::new();
    let last_words = loop {
        if file.is_mapped() {
            break ended.recv().ok();
        }
        // A full disk may have room the next time.
        let _ = file.copy_out(&mut written);
        match ended.recv_timeout(COPY_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => {}
            received => break received.ok(),
        }
    };
    last_words.inspect(|(_, kernels)| file.set_kernels(*kernels));
    let _ = file.close(last_words.map_or(Ending::Orderly, |(ending, _)| ending));
}
