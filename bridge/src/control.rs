//! Serves `rocm-otel ctl` and watches the control file, each on a thread that may block.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use rocm_otel_config::Detail;
use rocm_otel_control::{ControlFile, Listener, Request, Runtime, State, Status};
use rocm_otel_model::SECOND;

use crate::domains::hip::Hip;
use crate::state::{Bridge, Cause, Job};
use crate::{os, sources};

const FILE_INTERVAL: Duration = Duration::from_millis(500);
/// How often to check that the application has not closed the socket.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after each connection, which bounds what a flood of them can cost.
const CONNECTION_PAUSE: Duration = Duration::from_millis(5);

pub fn start(bridge: &'static Bridge) {
    os::spawn_or_postpone("rocm-otel-ctl", move || listen(bridge));
    if let Some(path) = bridge.settings.control_file.clone() {
        os::spawn_or_postpone("rocm-otel-watch", move || watch(bridge, path));
    }
}

/// Sets the detail for this process, whether or not HIP has started.
pub fn set_detail(detail: Detail) {
    if Bridge::choose_detail(detail) {
        sources::detail_changed();
    }
}

/// Exports everything for `length`.
fn capture(bridge: &Bridge, length: Duration) {
    bridge.sampler.level.capture(os::now() + os::nanoseconds(length));
    sources::detail_changed();
}

fn listen(bridge: &Bridge) {
    let mut listener = loop {
        match Listener::bind() {
            Ok(listener) => break listener,
            Err(error) if rocm_otel_preload::is_shortage(&error) => sleep(CHECK_INTERVAL),
            Err(error) => return tracing::warn!("`rocm-otel ctl` can't reach this process: {error}"),
        }
    };
    loop {
        if listener.wait(CHECK_INTERVAL) {
            listener.serve(|request| handle(bridge, request));
            sleep(CONNECTION_PAUSE);
        }
        if listener.is_lost() {
            // An application that is closing descriptors may count on the numbers that it gets next.
            sleep(CHECK_INTERVAL);
            listener = Listener::bind().unwrap_or(listener);
        }
    }
}

fn watch(bridge: &Bridge, path: PathBuf) {
    let mut file = ControlFile::new(path);
    // Until the file names a detail, the choice of `ctl` or the application stays in force.
    let mut named = None;
    while bridge.is_running() {
        match file.poll() {
            Some(Ok(requests)) => {
                let wanted = requests.iter().find_map(|request| match request {
                    Request::Detail(detail) => Some(*detail),
                    _ => None,
                });
                if std::mem::replace(&mut named, wanted) != wanted {
                    set_detail(wanted.unwrap_or(bridge.settings.detail));
                }
                for request in requests {
                    if let Request::Capture(length) = request {
                        capture(bridge, length);
                    }
                }
            }
            Some(Err(problem)) => tracing::warn!("{problem}"),
            None => {}
        }
        sleep(FILE_INTERVAL);
    }
}

/// Other processes have no use for the status.
fn handle(bridge: &Bridge, request: Request) -> Result<Status, String> {
    match (request, bridge.fault()) {
        (Request::Ending(signal), _) => {
            if os::signals::is_fatal(signal) {
                bridge.exit.export_before_end(&bridge.channel, Cause::Signal);
            }
            return Ok(Status::default());
        }
        (Request::Status, _) => {}
        (_, Some(fault)) => return Err(format!("it can't be traced: {fault}")),
        (Request::Detail(detail), None) => set_detail(detail),
        (Request::Capture(length), None) => capture(bridge, length),
        (Request::SlowStep(step), None) => {
            bridge.run_job(os::now(), |done| Job::PeerWasSlow(step, done));
            return Ok(Status::default());
        }
        (Request::Dump(length), None) => {
            let dump = |reply| Job::Dump(length.map_or(u64::MAX, os::nanoseconds), reply);
            let dumped_spans =
                bridge.run_job(os::now() + 5 * SECOND, dump).ok_or("it is too busy to answer")?;
            return Ok(Status { dumped_spans, ..status(bridge) });
        }
    }
    Ok(status(bridge))
}

fn status(bridge: &Bridge) -> Status {
    let (detail, capture_end) = bridge.sampler.level.choice();
    let state = match bridge.fault().or(sources::pause_reason()) {
        Some(reason) => State::SteppedAside { reason: reason.to_owned() },
        _ if bridge.sampler.level.current() == Detail::Off => State::Off,
        _ => State::Active,
    };
    let mut status = Status {
        pid: std::process::id(),
        state,
        detail,
        capture_left: capture_end.map(|end| Duration::from_nanos(end.saturating_sub(os::now()))),
        runtime: Hip::found().map(|hip| Runtime {
            // The version is read in the first traced call, which a process that began at `off` has not made.
            version: hip.version().map_or("(version not read yet)".to_owned(), |version| version.to_string()),
            path: hip.path().display().to_string(),
        }),
        ..bridge.run_job(os::now() + SECOND, Job::Status).unwrap_or_default()
    };
    sources::describe(&mut status);
    status
}
