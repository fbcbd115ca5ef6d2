//! Seeded tests of what holds for any input.

use std::cell::RefCell;
use std::collections::BTreeSet;

use fastrand::Rng;
use rocm_otel_config::{MAX_DURATION, Settings, TraceParent, tracestate};

fn noise(random: &mut Rng) -> String {
    const PIECES: &str = "http:// https:// a :4317 : @ / ? # [ ] ::1 % %41 %0a = , - . 0 9 99999999999 s h GiB true none \n \x1b[2J \u{202e} é \t";
    let pieces: Vec<_> = PIECES.split(' ').collect();
    (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

#[test]
fn any_environment_gives_usable_settings_and_printable_problems() {
    let random = RefCell::new(Rng::with_seed(1));
    for _ in 0..1_000 {
        let (settings, problems) = Settings::read(|_| Some(noise(&mut random.borrow_mut()).into()));
        assert_eq!(
            problems.iter().map(|problem| problem.subject()).collect::<BTreeSet<_>>().len(),
            problems.len()
        );
        for problem in problems {
            assert!(
                !problem.to_string().contains(|c: char| c.is_control() || c == '\u{202e}'),
                "{problem:?}"
            );
        }
        let times = [
            settings.schedule_delay,
            settings.metric_interval,
            settings.exit_timeout,
            settings.slow_threshold,
        ];
        assert!(times.into_iter().chain(settings.capture_on_slow).all(|time| time <= MAX_DURATION));
        for endpoint in settings.export.endpoints.values().flatten() {
            let uri: http::Uri = endpoint.url.parse().unwrap();
            assert!(uri.scheme().is_some() && !uri.authority().unwrap().as_str().contains('@'), "{uri}");
        }
    }
}

#[test]
fn every_variable_that_is_read_has_a_twin_and_is_documented() {
    let names = RefCell::new(BTreeSet::new());
    Settings::read(|name| {
        names.borrow_mut().insert(name.to_owned());
        match name {
            "OTEL_TRACES_SAMPLER" => Some("traceidratio".into()),
            "ROCM_OTEL_PROFILES_EXPORTER" => Some("otlp".into()),
            _ => None,
        }
    });
    let names = names.into_inner();
    let manual = include_str!("../../../../docs/configuration.md");
    for name in
        names.iter().filter(|name| !name.strip_prefix("ROCM_").is_some_and(|rest| names.contains(rest)))
    {
        // These only tell whether the application has a receiver of its own.
        let is_the_applications = name == "OTEL_CONFIG_FILE" || name.starts_with("OTEL_EXPORTER_OTLP_LOGS_");
        if name.starts_with("OTEL_") && !is_the_applications {
            assert!(names.contains(&format!("ROCM_{name}")), "{name} has no twin");
        }
        let suffix = name.trim_start_matches("OTEL_EXPORTER_OTLP_");
        let general =
            ["TRACES_", "METRICS_", "PROFILES_", "LOGS_"].into_iter().fold(suffix, str::trim_start_matches);
        assert!([name, suffix, general].iter().any(|form| manual.contains(&format!("`{form}`"))), "{name}");
    }
}

#[test]
fn a_parent_survives_being_written_and_read() {
    let mut random = Rng::with_seed(2);
    for _ in 0..1_000 {
        let (trace, span, flags) = (random.u128(1..), random.u64(1..), random.u8(..));
        let parent = TraceParent::parse(&format!("00-{trace:032x}-{span:016x}-{flags:02x}")).unwrap();
        assert_eq!((parent.trace_id, parent.span_id), (trace.to_be_bytes(), span.to_be_bytes()));
        assert_eq!(parent.sampled, flags % 2 == 1);
    }
}

#[test]
fn a_rewritten_state_is_valid_and_holds_the_threshold_and_the_randomness() {
    let mut random = Rng::with_seed(3);
    for _ in 0..1_000 {
        let mut members: Vec<_> = (0..random.usize(..=32)).map(|n| format!("k{n}=v")).collect();
        let randomness = (!members.is_empty() && random.bool()).then(|| random.u64(..1 << 56));
        if let Some(randomness) = randomness {
            members[0] = format!("ot=rv:{randomness:014x};th:4");
        }
        random.shuffle(&mut members);
        let threshold = random.bool().then(|| random.u64(..) << random.u32(..64) >> 8);
        let state = tracestate::with_threshold(&members.join(","), threshold);
        assert_eq!(tracestate::parse(&state).as_ref(), Ok(&state));
        assert_eq!(tracestate::sampling(&state), tracestate::Sampling { threshold, randomness });
    }
}
