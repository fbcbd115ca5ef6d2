//! Serves `rocm-otel ctl` and watches the control file, each on a thread that may block.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use rocm_otel_config::Detail;
use rocm_otel_control::{ControlFile, Listener, Request, State, Status};
use rocm_otel_model::SECOND;

use crate::lifecycle::Cause;
use crate::state::Bridge;
use crate::worker::Job;
use crate::{os, sources};

const FILE_INTERVAL: Duration = Duration::from_millis(500);
/// How often the socket is looked at, which the application may have closed.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds what a flood of connections can cost.
const REST: Duration = Duration::from_millis(5);

pub fn start(bridge: &'static Bridge) {
    os::spawn_or_postpone("rocm-otel-ctl", move || listen(bridge));
    if let Some(path) = bridge.settings.control_file.clone() {
        os::spawn_or_postpone("rocm-otel-watch", move || watch(bridge, path));
    }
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
            listener.serve(|request| {
                obey(bridge, request)?;
                Ok(if matches!(request, Request::Ending(_)) { Status::default() } else { status(bridge) })
            });
            sleep(REST);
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
    // Until the file has named a detail, it leaves alone what `ctl` or the application chose.
    let mut named = None;
    while bridge.is_running() {
        match file.poll() {
            Some(Ok(requests)) => {
                let wanted = requests.iter().find_map(|request| match request {
                    Request::Detail(detail) => Some(*detail),
                    _ => None,
                });
                if std::mem::replace(&mut named, wanted) != wanted {
                    Bridge::choose_detail(wanted.unwrap_or(bridge.settings.detail));
                }
                for request in requests {
                    if let Request::Capture(length) = request {
                        bridge.capture(length);
                    }
                }
            }
            Some(Err(problem)) => tracing::warn!("{problem}"),
            None => {}
        }
        sleep(FILE_INTERVAL);
    }
}

fn obey(bridge: &Bridge, request: Request) -> Result<(), String> {
    match (request, bridge.fault()) {
        (Request::Ending(signal), _) if crate::entry::libc::is_fatal(signal) => {
            bridge.exit.conclude(&bridge.channel, Cause::Signal)
        }
        (Request::Status | Request::Ending(_), _) => {}
        (_, Some(fault)) => return Err(format!("it can't be traced: {fault}")),
        (Request::Detail(detail), None) => Bridge::choose_detail(detail),
        (Request::Capture(length), None) => bridge.capture(length),
    }
    Ok(())
}

fn status(bridge: &Bridge) -> Status {
    let (detail, capture_end) = bridge.sampler.level.choice();
    let state = match bridge.fault().or(sources::displaced()) {
        Some(reason) => State::SteppedAside { reason: reason.to_owned() },
        _ if bridge.sampler.level.current() == Detail::Off => State::Off,
        _ => State::Active,
    };
    sources::describe(Status {
        pid: std::process::id(),
        state,
        detail,
        capture_left: capture_end.map(|end| Duration::from_nanos(end.saturating_sub(os::now()))),
        ..bridge.ask(os::now() + SECOND, Job::Status).unwrap_or_default()
    })
}
