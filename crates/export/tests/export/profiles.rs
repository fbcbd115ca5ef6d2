//! Profiles: their encoding, their files and their delivery.

use std::collections::HashSet;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::profiles::v1development::ProfilesData;
use prost::Message;
use rocm_otel_config::{Compression, ExportSettings, Protocol, Signal};
use rocm_otel_export::encode::{Format, Limits, ProfileRequests};
use rocm_otel_harness as harness;
use rocm_otel_model::{Attributes, Frame, FrameType, OwnedValue, Profile, Sample, SpanRef, TraceId, Value};
use tonic::Code;

use crate::files::to_folder;
use crate::receiver::{Receiver, Reply};
use crate::support::*;

const FORMATS: [Format; 2] = [Format::Protobuf, Format::Json];
const METRIC: &str = "rocm.otel.profile.samples";

fn python(function: &str, line: u32) -> Arc<Frame> {
    Arc::new(Frame { frame_type: FrameType::Python, function: function.into(), file: "app.py".into(), line })
}

/// A sample for each number, with that as its time, and with `depth` shared frames under a kernel of its own.
pub fn profile(numbers: Range<u64>, depth: usize) -> Profile {
    let shared: Vec<_> = (0..500).map(|line| python(&format!("layer{}", line / 2), line)).collect();
    let sample = |number: u64| {
        let mut random = fastrand::Rng::with_seed(number);
        let kernel = Arc::new(Frame::named(FrameType::Gpu, format!("kernel{}", number / 3)));
        let callers = (0..depth).map(|_| Arc::clone(&shared[random.usize(..shared.len())]));
        Sample {
            frames: [kernel].into_iter().chain(callers).collect(),
            attributes: Attributes::default()
                .with("code.file.path", "app.py")
                .with("code.line.number", number % 7),
            nanoseconds: number,
            count: number % 5,
            link: number
                .is_multiple_of(2)
                .then(|| SpanRef { trace_id: TraceId([7; 16]), span_id: span_id(number + 1) }),
        }
    };
    Profile {
        resource: resource(),
        start_unix_ns: 1_000,
        end_unix_ns: 3_500,
        samples: numbers.map(sample).collect(),
    }
}

fn encode(profile: &Profile, format: Format, request_bytes: usize) -> Vec<Vec<u8>> {
    let mut requests = ProfileRequests::new(profile, format, Limits { request_bytes, ..Limits::default() });
    let (mut all, mut request, mut samples) = (Vec::new(), Vec::new(), 0);
    while let Some(held) = requests.next_into(&mut request) {
        samples += held;
        all.push(request.clone());
    }
    assert_eq!(samples, profile.samples.len());
    all
}

fn decode(requests: &[Vec<u8>], format: Format) -> Vec<harness::Profile> {
    requests.iter().flat_map(|request| harness::Profile::decode(request, format == Format::Json)).collect()
}

fn decoded(value: Value<'_>) -> harness::Value {
    match value {
        Value::Str(text) => harness::Value::Text(text.into()),
        Value::Int(number) => harness::Value::Int(number),
        Value::Float(number) => harness::Value::Float(number),
        Value::Bool(flag) => harness::Value::Bool(flag),
        Value::Strs(texts) => harness::Value::Array(texts.iter().map(|it| decoded(Value::Str(it))).collect()),
    }
}

/// Checks that `received` is `sent`, in pairs of a profile of time and one of counts.
#[track_caller]
fn assert_same(received: &[harness::Profile], sent: &Profile) {
    let ids: HashSet<_> = received.iter().map(|profile| profile.id).filter(|&id| id != 0).collect();
    assert_eq!(ids.len(), received.len());
    for (place, names) in [("gpu", "nanoseconds"), ("samples", "count")].into_iter().enumerate() {
        let mut samples = Vec::new();
        for profile in received.iter().skip(place).step_by(2) {
            assert_eq!((&*profile.sample_type, &*profile.unit), names);
            assert_eq!(
                (profile.start, profile.start + profile.duration),
                (sent.start_unix_ns, sent.end_unix_ns)
            );
            assert_eq!(profile.resource.text("service.name"), "test");
            samples.extend(&profile.samples);
        }
        assert_eq!(samples.len(), sent.samples.len());
        for (got, sent) in samples.into_iter().zip(&sent.samples) {
            assert_eq!(got.value, [sent.nanoseconds, sent.count][place].min(i64::MAX as u64));
            assert_eq!(
                got.link,
                sent.link.map(|it| (u128::from_be_bytes(it.trace_id.0), it.span_id.0.get()))
            );
            let frames = got.frames.iter().map(|it| (&*it.frame_type, &it.function, &it.file, it.line));
            let wanted =
                sent.frames.iter().map(|it| (it.frame_type.as_str(), &it.function, &it.file, it.line));
            assert!(frames.eq(wanted), "{got:?} is not {sent:?}");
            assert_eq!(got.attributes.iter().count(), sent.attributes.iter().count());
            sent.attributes
                .iter()
                .for_each(|(key, it)| assert_eq!(got.attributes.get(key), Some(&decoded(it))));
        }
    }
}

/// The times of the samples that were accepted, in order.
fn times(receiver: &Receiver) -> Vec<u64> {
    let log = receiver.log();
    let of_time =
        log.profiles.accepted.iter().map(|it| &it.resource_profiles[0].scope_profiles[0].profiles[0]);
    of_time.flat_map(|profile| &profile.samples).map(|sample| sample.values[0] as u64).collect()
}

/// The samples that the last metrics count with each `error.type`.
fn counted<const N: usize>(receiver: &Receiver, causes: [Option<&str>; N]) -> [i64; N] {
    causes.map(|cause| total(&receiver.last_metrics(), METRIC, "error.type", cause))
}

#[test]
fn odd_samples_survive_and_equal_entries_are_stored_once() {
    let mut sent = profile(0..6, 3);
    // These are equal without being shared, or differ in one field.
    let native = Arc::new(Frame { frame_type: FrameType::Native, ..(*python("f", 1)).clone() });
    sent.samples[0].frames = vec![python("f", 1), python("f", 1), python("f", u32::MAX), native];
    sent.samples[1].frames = vec![python("\"gpu\"\n\\é", 0), Arc::new(Frame::named(FrameType::Range, ""))];
    sent.samples[2].frames = vec![python("gpu", 2), python(&"long".repeat(9_000), 2)];
    sent.samples[3] = Sample { frames: vec![], attributes: Attributes::default(), ..sent.samples[3].clone() };
    sent.samples[4] = Sample { nanoseconds: u64::MAX, ..sent.samples[0].clone() };
    let texts = OwnedValue::Strs(["a".into(), "b".into()].into());
    sent.samples[5].attributes =
        Attributes::default().with("a", true).with("b", 0.5).with("c", -1_i64).with("d", "").with("e", texts);
    for format in FORMATS {
        let requests = encode(&sent, format, 1_000_000);
        assert_eq!(requests.len(), 1);
        assert_same(&decode(&requests, format), &sent);
        assert!(format != Format::Json || !requests[0].contains(&b'\n'));
    }
    let data = ProfilesData::decode(&*encode(&sent, Format::Protobuf, 1_000_000)[0]).unwrap();
    let [resource] = &data.resource_profiles[..] else { panic!("not one resource") };
    let [scope] = &resource.scope_profiles[..] else { panic!("not one scope") };
    assert_eq!((&*scope.scope.as_ref().unwrap().name, scope.profiles.len()), ("rocm-otel", 2));
    let no_link = &data.dictionary.as_ref().unwrap().link_table[0];
    assert_eq!((&*no_link.trace_id, &*no_link.span_id), (&[0; 16][..], &[0; 8][..]));
}

#[test]
fn a_profile_is_split_into_full_requests_within_the_limit() {
    let sent = profile(0..300, 10);
    for format in FORMATS {
        for limit in (6_000..6_020).chain([20_000]) {
            let requests = encode(&sent, format, limit);
            let sizes: Vec<_> = requests.iter().map(Vec::len).collect();
            assert!(sizes.len() > 1 && sizes.iter().all(|&size| size <= limit), "{sizes:?}");
            assert!(sizes.iter().rev().skip(1).all(|&size| size > limit / 2), "{sizes:?}");
            assert_same(&decode(&requests, format), &sent);
        }
        let alone = encode(&sent, format, 1);
        assert_eq!(alone.len(), 300);
        assert_same(&decode(&alone, format), &sent);
    }
}

#[test]
fn the_largest_profile_arrives_whole() {
    let (receiver, sent) = (harness::Receiver::start(), profile(0..30_000, 299));
    let exporter = start(&to_endpoint(&receiver.endpoint(), Protocol::Grpc));
    exporter.profile(sent.clone());
    assert!(exporter.flush(Instant::now() + Duration::from_secs(600)));
    assert!(receiver.requests().iter().all(|request| request.body.len() <= 1_000_000));
    assert_same(&receiver.telemetry().profiles, &sent);
}

#[test]
fn every_protocol_carries_profiles_and_the_version_of_their_schema() {
    for protocol in PROTOCOLS {
        for compression in [Compression::None, Compression::Gzip] {
            let (receiver, sent) = (harness::Receiver::start(), profile(0..20, 5));
            let exporter =
                start(&to_endpoint_with(&receiver.endpoint(), protocol, |it| it.compression = compression));
            assert!(exporter.takes_profiles());
            exporter.profile(sent.clone());
            let status = exporter.shutdown(snapshot(9, vec![]), distant_deadline());
            assert!(status.destinations[0].is_up_to_date);
            let telemetry = receiver.telemetry();
            assert_same(&telemetry.profiles, &sent);
            assert_eq!(telemetry.total(METRIC, &[]), 20.0);
            for request in receiver.requests() {
                let version =
                    request.headers.get("otlp-profiles-development-version").map(|it| it.to_str().unwrap());
                assert_eq!(version, (request.signal == harness::Signal::Profiles).then_some("1"));
            }
        }
    }
}

#[test]
fn profiles_for_files_alone_do_not_touch_the_endpoint() {
    let (receiver, folder, sent) = (Receiver::up(), tempfile::tempdir().unwrap(), profile(0..20, 5));
    let mut settings = to_endpoint(&receiver.origin, Protocol::Grpc);
    settings.endpoints[Signal::Profiles] = None;
    assert!(!start(&settings).takes_profiles());

    let exporter = start(&ExportSettings { output: Some(folder.path().into()), ..settings });
    let file = folder.path().join("profiles-stem.jsonl");
    exporter.profile(profile(0..0, 0));
    assert!(exporter.takes_profiles() && exporter.flush(distant_deadline()) && !file.exists());
    exporter.profile(sent.clone());
    assert!(exporter.flush(distant_deadline()));
    assert_same(&harness::Telemetry::read_folder(folder.path()).profiles, &sent);
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(receiver.log().connections, 0);
    exporter.shutdown(snapshot(9, vec![]), distant_deadline());
    assert!(receiver.last_metrics().iter().all(|metric| metric.name != METRIC));
}

#[test]
fn files_of_profiles_rotate_within_their_share() {
    let folder = tempfile::tempdir().unwrap();
    let exporter = start(&ExportSettings { output_limit: 500_000, ..to_folder(folder.path()) });
    (0..10).for_each(|n| exporter.profile(profile(n * 100..n * 100 + 100, 2)));
    assert!(exporter.flush(distant_deadline()));
    let files = fs::read_dir(folder.path()).unwrap();
    let sizes: Vec<_> = files.map(|file| file.unwrap().metadata().unwrap().len()).collect();
    assert!(sizes.len() >= 8 && sizes.iter().sum::<u64>() <= 100_000, "{sizes:?}");
    let written = harness::Telemetry::read_folder(folder.path()).profiles;
    let of_time = written.iter().filter(|profile| profile.sample_type == "gpu");
    let mut kept: Vec<_> = of_time.flat_map(|profile| &profile.samples).map(|sample| sample.value).collect();
    kept.sort_unstable();
    assert!(kept.len() > 50 && kept[0] > 0);
    assert_eq!(kept, ids(kept[0]..1_000));
}

#[test]
fn profiles_outlast_an_outage_and_none_replaces_another() {
    let mut receiver = Receiver::down("127.0.0.1");
    receiver.log().profiles.script.extend([Reply::Http(503, None), Reply::Disconnect]);
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::HttpProtobuf));
    (0..5).for_each(|n| exporter.profile(profile(n * 10..n * 10 + 10, 2)));
    assert!(!exporter.flush(Instant::now() + Duration::from_millis(50)));
    assert!(!exporter.status().destinations[0].is_up_to_date);
    receiver.listen(None);
    assert!(exporter.flush(distant_deadline()));
    assert_eq!(times(&receiver), ids(0..50));
}

#[test]
fn a_full_queue_loses_new_profiles_and_counts_them() {
    let mut receiver = Receiver::down("127.0.0.1");
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::Grpc));
    exporter.profile(profile(0..1, 0));
    eventually(|| exporter.status().destinations[0].is_failing);
    for n in 1..11 {
        // Each holds 12 MiB, so the third fills the queue.
        let mut large = profile(n..n + 1, 0);
        large.samples[0].frames.reserve_exact((12 << 20) / size_of::<Arc<Frame>>());
        exporter.profile(large);
    }
    receiver.listen(None);
    assert!(!exporter.flush(distant_deadline()));
    exporter.profile(profile(4..5, 0));
    assert!(exporter.flush(distant_deadline()));
    exporter.shutdown(snapshot(9, vec![]), distant_deadline());
    assert_eq!((times(&receiver), counted(&receiver, [None, Some("queue_full")])), (ids(0..5), [5, 7]));
    let warnings = warnings(&receiver.origin);
    assert_eq!(warnings.iter().filter(|it| it.contains("queue of profiles")).count(), 1, "{warnings:?}");
    assert!(warnings.last().unwrap().starts_with("lost 7 profile samples on"), "{warnings:?}");
}

#[test]
fn a_rejected_request_is_counted_and_the_next_one_goes() {
    let receiver = Receiver::up();
    // Once it has taken profiles, a 404 is a loss like any other.
    receiver.log().profiles.script.extend([
        Reply::Http(400, None),
        Reply::Partial(1),
        Reply::Http(404, None),
    ]);
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::HttpProtobuf));
    for (samples, is_delivered) in [(1, false), (2, false), (4, false), (8, true)] {
        exporter.profile(profile(0..samples, 1));
        assert_eq!(exporter.flush(distant_deadline()), is_delivered);
    }
    exporter.shutdown(snapshot(9, vec![]), distant_deadline());
    assert_eq!(counted(&receiver, [Some("400"), Some("rejected"), Some("404"), None]), [1, 2, 4, 8]);
    assert!(warnings(&receiver.origin).last().unwrap().starts_with("lost 7 profile samples on"));
}

#[test]
fn a_receiver_without_the_service_costs_one_line() {
    for (protocol, reply, cause) in [
        (Protocol::Grpc, Reply::Grpc(Code::Unimplemented, None), "UNIMPLEMENTED"),
        (Protocol::HttpProtobuf, Reply::Http(404, None), "404"),
    ] {
        let receiver = Receiver::up();
        receiver.log().profiles.then = reply;
        let exporter = start(&to_endpoint(&receiver.origin, protocol));
        // This would take several requests.
        exporter.profile(profile(0..3_000, 299));
        exporter.spans(batch(1..4));
        assert!(exporter.flush(distant_deadline()));
        exporter.profile(profile(0..10, 1));
        let status = exporter.shutdown(snapshot(9, vec![]), distant_deadline());
        let status = &status.destinations[0];
        assert!(status.is_up_to_date && !status.is_failing && status.last_error.is_none(), "{status:?}");
        assert_eq!((receiver.span_ids(), counted(&receiver, [Some(cause)])), (ids(1..4), [3_010]));
        assert_eq!(receiver.log().profiles.arrivals.len(), 2);
        let [warning] = &warnings(&receiver.origin)[..] else { panic!("{:?}", warnings(&receiver.origin)) };
        assert!(warning.contains("takes no profiles") && warning.contains("service.profilesSupport"));
    }
}

#[test]
fn a_silent_receiver_of_profiles_stalls_neither_the_rest_nor_the_exit() {
    let receiver = Receiver::up();
    receiver.log().profiles.then = Reply::Silence;
    let exporter = start(&to_endpoint(&receiver.origin, Protocol::Grpc));
    exporter.profile(profile(0..3, 1));
    exporter.profile(profile(0..4, 1));
    eventually(|| receiver.log().profiles.arrivals.len() == 1);
    exporter.spans(batch(1..4));
    exporter.metrics(snapshot(5, vec![]));
    eventually(|| receiver.span_ids() == ids(1..4) && receiver.log().metrics.accepted.len() == 1);
    let began = Instant::now();
    exporter.shutdown(snapshot(9_000_000_000, vec![]), began + Duration::from_secs(4));
    assert!(began.elapsed() < Duration::from_secs(10));
    assert_eq!(counted(&receiver, [Some("timeout"), Some("already_shutdown")]), [3, 4]);
    let [warning] = &warnings(&receiver.origin)[..] else { panic!("{:?}", warnings(&receiver.origin)) };
    assert!(warning.starts_with("lost 7 profile samples on"), "{warning}");
}

#[test]
fn an_exit_does_not_wait_for_a_receiver_that_is_not_there() {
    let (receiver, absent) = (Receiver::up(), Receiver::down("127.0.0.1"));
    let mut settings = to_endpoint(&receiver.origin, Protocol::Grpc);
    settings.endpoints[Signal::Profiles].as_mut().unwrap().url.clone_from(&absent.origin);
    let exporter = start(&settings);
    (0..3).for_each(|_| exporter.profile(profile(0..2, 1)));
    let began = Instant::now();
    exporter.shutdown(snapshot(9, vec![]), distant_deadline());
    assert!(began.elapsed() < Duration::from_secs(20));
    assert_eq!(counted(&receiver, [Some("connect"), Some("already_shutdown")]), [2, 4]);
    assert!(warnings(&absent.origin).last().unwrap().starts_with("lost 6 profile samples on"));
}
