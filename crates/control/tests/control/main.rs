//! Run-time control, through its public interface. `cli/tests` has the cases that need other processes.

mod file;
mod socket;

use std::time::Duration;

use rocm_otel_config::Detail;
use rocm_otel_control::{Request, State, Status};

#[test]
fn a_request_reads_back_as_it_was_written() {
    let captures =
        [1, 1_500_000_001, 86_400_000_000_000].map(|ns| Request::Capture(Duration::from_nanos(ns)));
    for request in [Request::Status].into_iter().chain(Detail::ALL.map(Request::Detail)).chain(captures) {
        assert_eq!(request.to_string().parse(), Ok(request));
    }
}

#[test]
fn bad_words_are_no_request() {
    for words in
        ["", "detail", "detail most", "detail all now", "capture 5", "capture 0s", "capture 25h", "stop"]
    {
        assert!(words.parse::<Request>().is_err(), "{words}");
    }
}

#[test]
fn the_status_of_a_later_version_can_be_read() {
    let json = r#"{"pid": 7, "state": "dozing", "new": [1], "destinations": [{"new": 2, "records": {"hang": {"x": 3}}}]}"#;
    let status: Status = serde_json::from_str(json).unwrap();
    assert_eq!((status.pid, status.state), (7, State::Unknown));
    assert_eq!(status.destinations[0].records.0["hang"]["x"], 3);
}
