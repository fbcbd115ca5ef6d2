//! The output folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::metrics::v1::MetricsData;
use rocm_otel_config::{ExportSettings, Protocol};
use rocm_otel_model::Outcome;

use crate::receiver::{Receiver, span_ids};
use crate::support::*;

pub fn to_folder(folder: &Path) -> ExportSettings {
    ExportSettings { output: Some(folder.to_owned()), ..no_destination() }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The spans in `traces-*.jsonl`, every line of which must be whole.
pub fn written_ids(folder: &Path) -> Vec<u64> {
    let mut requests = Vec::new();
    for path in files(folder) {
        let name = path.file_name().unwrap().to_str().unwrap();
        if name.starts_with("traces-") && name.ends_with(".jsonl") {
            let text = fs::read_to_string(&path).unwrap();
            assert!(text.is_empty() || text.ends_with('\n'));
            requests.extend(text.lines().map(|line| from_json(line.as_bytes())));
        }
    }
    span_ids(&requests)
}

#[test]
fn files_are_private_and_appear_with_their_first_line() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("a/b");
    let exporter = start(&to_folder(&folder));
    assert!(exporter.flush(distant_deadline()) && !folder.exists());
    exporter.spans(named_batch(1..101, "two\nlines"));
    let status = exporter.shutdown(snapshot(9, vec![]), distant_deadline());

    assert_eq!(written_ids(&folder), ids(1..101));
    let metrics: MetricsData = from_json(&fs::read(folder.join("metrics-stem.jsonl")).unwrap());
    let metrics = &metrics.resource_metrics[0].scope_metrics[0].metrics;
    assert_eq!(total(metrics, "rocm.otel.records", "rocm.otel.outcome", Some("exported")), 100);
    let mode = |name| fs::metadata(folder.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "traces-stem.jsonl", "metrics-stem.jsonl"].map(mode), [0o700, 0o600, 0o600]);
    let size: u64 = files(&folder).iter().map(|path| fs::metadata(path).unwrap().len()).sum();
    assert_eq!(status.destinations[0].bytes_sent, size);
}

#[test]
fn rotation_keeps_the_newest_spans_under_the_cap() {
    let folder = tempfile::tempdir().unwrap();
    let exporter = start(&ExportSettings { output_limit: 200_000, ..to_folder(folder.path()) });
    for n in 0..40 {
        exporter.spans(batch(1 + n * 100..101 + n * 100));
        exporter.metrics(snapshot(n, vec![]));
        assert!(exporter.flush(distant_deadline()));
        assert!(
            files(folder.path()).iter().map(|path| fs::metadata(path).unwrap().len()).sum::<u64>() <= 200_000
        );
    }
    let kept = written_ids(folder.path());
    assert!(kept.len() > 500);
    assert_eq!(kept, ids(kept[0]..4001));
    assert_eq!(warnings(folder.path().to_str().unwrap()).len(), 1);
}

#[test]
fn an_unwritable_folder_is_named_once_and_its_spans_are_lost() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let folder = file.path().join("out");
    let exporter = start(&to_folder(&folder));
    for id in 1..6 {
        exporter.spans(batch(id..id + 1));
        exporter.metrics(snapshot(id, vec![]));
        assert!(!exporter.flush(distant_deadline()));
    }
    assert_eq!(outcome(&exporter.shutdown(snapshot(9, vec![]), distant_deadline())), (0, 5));
    assert_eq!(warnings(folder.to_str().unwrap()).len(), 1);
}

#[test]
fn a_dead_endpoint_does_not_stall_the_folder() {
    let (receiver, folder) = (Receiver::down("127.0.0.1"), tempfile::tempdir().unwrap());
    let settings = to_endpoint(&receiver.origin, Protocol::Grpc);
    let exporter =
        start(&ExportSettings { output: Some(folder.path().into()), max_queue_size: Some(100), ..settings });
    for n in 0..5 {
        eventually(|| exporter.room() == 100);
        exporter.spans(batch(1 + n * 70..71 + n * 70));
    }
    assert_eq!(outcome(&exporter.shutdown(snapshot(9, vec![]), distant_deadline())), (0, 350));
    assert_eq!(written_ids(folder.path()), ids(1..351));
}

#[test]
fn a_stuck_disk_stalls_neither_the_endpoint_nor_the_exit() {
    let (receiver, folder) = (Receiver::up(), tempfile::tempdir().unwrap());
    // Opening a pipe that nobody reads blocks, as a hung network file system does.
    assert!(
        std::process::Command::new("mkfifo")
            .arg(folder.path().join("traces-stem.jsonl"))
            .status()
            .unwrap()
            .success()
    );
    let settings = to_endpoint(&receiver.origin, Protocol::Grpc);
    let exporter = start(&ExportSettings { output: Some(folder.path().into()), ..settings });
    exporter.spans(batch(1..101));
    eventually(|| outcome(&exporter.status()) == (100, 0));
    assert!(!exporter.handle().flush(Instant::now() + Duration::from_millis(50)));
    let status = exporter.shutdown(snapshot(9, vec![]), Instant::now() + Duration::from_millis(200));
    assert_eq!(status.destinations[1].record_counts.total(Outcome::Lost), 100);
}
