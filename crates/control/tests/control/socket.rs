//! The control socket, with both ends in this process.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, process, thread};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};
use rocm_otel_config::Detail;
use rocm_otel_control::{ClientError, Destination, Listener, Request, State, Status, send};
use rocm_otel_model::{Outcome, RecordCounts, SpanType};

/// A process has one listener, so the tests take turns with it.
fn with_listener(test: impl FnOnce(&mut Listener)) {
    static LISTENER: Mutex<Option<Listener>> = Mutex::new(None);
    let mut listener = LISTENER.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    test(listener.get_or_insert_with(|| Listener::bind().unwrap()));
}

fn is_readable(listener: &Listener, wait_ms: u16) -> bool {
    listener.wait(Duration::from_millis(wait_ms.into()))
}

/// Serves, only when the descriptor says so, until there is nothing to do.
fn drain(listener: &mut Listener, mut handler: impl FnMut(Request) -> Result<Status, String>) {
    for _ in 0..100 {
        if !is_readable(listener, 0) {
            return;
        }
        listener.serve(&mut handler);
    }
    panic!("the descriptor stays readable");
}

fn ask(
    listener: &mut Listener,
    request: Request,
    answer: Result<Status, String>,
) -> Result<Status, ClientError> {
    let client = thread::spawn(move || send(process::id(), request));
    while !client.is_finished() {
        is_readable(listener, 5);
        drain(listener, |received| {
            assert_eq!(received, request);
            answer.clone()
        });
    }
    client.join().unwrap()
}

fn connect() -> OwnedFd {
    let table = fs::read_to_string("/proc/self/net/unix").unwrap();
    let prefix = format!("@rocm-otel/{}/", process::id());
    let name = table.split_whitespace().find(|word| word.starts_with(&prefix)).unwrap();
    let client =
        socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None).unwrap();
    socket::connect(client.as_raw_fd(), &UnixAddr::new_abstract(&name.as_bytes()[1..]).unwrap()).unwrap();
    client
}

#[test]
fn the_status_or_the_refusal_arrives_whole() {
    let mut counts = RecordCounts::default();
    counts[(SpanType::Kernel, Outcome::Lost)] = u64::MAX;
    let status = Status {
        pid: process::id(),
        state: State::SteppedAside { reason: "another profiler".into() },
        detail: Detail::Metrics,
        capture_left: Some(Duration::from_millis(1_500)),
        destinations: vec![Destination { records: (&counts).into(), ..Destination::default() }],
        ..Status::default()
    };
    with_listener(|listener| {
        assert_eq!(ask(listener, Request::Detail(Detail::Off), Ok(status.clone())).unwrap(), status);
        let refusal = ask(listener, Request::Status, Err("not\nnow".into())).unwrap_err();
        assert_eq!(refusal.to_string(), r"refused: not\nnow");
    });
}

#[test]
fn a_status_that_is_too_large_becomes_a_refusal_that_says_so() {
    let status = Status { service_name: "x".repeat(1_280 << 10), ..Status::default() };
    with_listener(|listener| {
        let refusal = ask(listener, Request::Status, Ok(status)).unwrap_err();
        assert_eq!(refusal.to_string(), "refused: its status is too large to send");
    });
}

#[test]
fn silent_clients_neither_hold_up_others_nor_pile_up() {
    with_listener(|listener| {
        let mut silent = Vec::new();
        // Each round fits the socket's backlog.
        for _ in 0..3 {
            silent.extend((0..30).map(|_| connect()));
            drain(listener, |request| panic!("nobody asked for {request}"));
        }
        let is_open =
            |client: &&OwnedFd| socket::recv(client.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT).is_err();
        assert_eq!(silent.iter().filter(is_open).count(), 8);
        assert!(ask(listener, Request::Status, Ok(Status::default())).is_ok());
    });
}

#[test]
fn nonsense_gets_an_error_and_reaches_no_handler() {
    with_listener(|listener| {
        for packet in [&b"\xff\0"[..], format!("detail off{:4000}", "").as_bytes()] {
            let client = connect();
            socket::send(client.as_raw_fd(), packet, MsgFlags::empty()).unwrap();
            drain(listener, |request| panic!("nobody asked for {request}"));
            let mut reply = [0; 9];
            socket::recv(client.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT).unwrap();
            assert_eq!(&reply, br#"{"error":"#);
        }
    });
}

#[test]
fn the_request_of_a_client_that_gave_up_is_not_carried_out() {
    with_listener(|listener| {
        let client = connect();
        socket::send(client.as_raw_fd(), b"detail off", MsgFlags::empty()).unwrap();
        socket::shutdown(client.as_raw_fd(), socket::Shutdown::Both).unwrap();
        drain(listener, |request| panic!("{request} was carried out"));
    });
}
