//! Creates, updates and closes the last-launches file on a thread of its own, since any step can wait for a disk.

use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use rocm_otel_last_launches::{Ending, LastLaunches, WriteMode};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Resource, Value};

use crate::os;
use crate::state::Bridge;

/// How often a file that can't be mapped is brought up to date.
const COPY_INTERVAL: Duration = Duration::from_millis(100);
const OWNER: [&str; 5] =
    [attr::SERVICE_NAME, attr::SERVICE_INSTANCE_ID, attr::HOST_NAME, attr::PROCESS_PID, attr::RANK];

/// The thread that owns the file. It deletes the file when this is dropped or closed with an orderly ending. After
/// a GPU fault the file stays.
pub struct FileThread {
    /// Takes the ending and the total number of kernels.
    ending: Sender<(Ending, u64)>,
    closed: Receiver<()>,
}

impl FileThread {
    /// Starts the thread, if there is an output folder.
    pub fn start(bridge: &'static Bridge, id: &str, process: &Resource) -> Option<Self> {
        let (folder, id, process) =
            (bridge.settings.export.output.as_ref()?, id.to_owned(), Arc::clone(process));
        let ((ending, ended), (closed_sender, closed)) =
            (crossbeam_channel::bounded(1), crossbeam_channel::bounded(0));
        let maintain = move || {
            let _closed_sender: Sender<()> = closed_sender;
            let is_new = !folder.exists();
            match LastLaunches::create(folder, &id, &owner(&process), WriteMode::MappedIfSafe) {
                Ok(file) => maintain(bridge.channel.keep_last_launches(file), &ended),
                // A problem with the folder is logged when the first spans are written.
                Err(why)
                    if !folder.is_dir() || matches!(why.kind(), PermissionDenied | ReadOnlyFilesystem) => {}
                Err(why) => tracing::warn!("the last launches can't be kept in {folder:?}: {why}"),
            }
            // A process that could not be traced leaves nothing. This fails on a folder that holds anything.
            if is_new && bridge.fault().is_some() {
                let _ = std::fs::remove_dir(folder);
            }
        };
        os::spawn("rocm-otel-last", maintain)
            .inspect_err(|why| tracing::warn!("the last launches can't be kept, for want of a thread: {why}"))
            .ok()
            .map(|_| Self { ending, closed })
    }

    /// Has the file deleted, or brought up to date if the ending is one to report.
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

fn maintain(file: &LastLaunches, ended: &Receiver<(Ending, u64)>) {
    let mut written = Vec::new();
    let last_message = loop {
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
    last_message.inspect(|(_, kernels)| file.set_kernels(*kernels));
    let _ = file.close(last_message.map_or(Ending::Orderly, |(ending, _)| ending));
}
