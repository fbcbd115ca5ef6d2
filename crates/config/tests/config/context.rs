//! `TRACEPARENT` and `TRACESTATE`.

use rocm_otel_config::TraceParent;
use rocm_otel_config::tracestate::{self, Sampling};

use crate::{good, ignored, read};

const TRACE: &str = "000102030405060708090a0b0c0d0e0f";
const SPAN: &str = "f0f1f2f3f4f5f6f7";

#[test]
fn a_parent_is_read_with_its_state() {
    let header = format!("00-{TRACE}-{SPAN}-03");
    let parent = good(&[("TRACEPARENT", &header), ("TRACESTATE", "a@b=x y ,,\tot=th:8")]).parent;
    let (trace_id, span_id) = (std::array::from_fn(|i| i as u8), std::array::from_fn(|i| 0xf0 + i as u8));
    assert_eq!(
        parent,
        Some(TraceParent { trace_id, span_id, sampled: true, state: "a@b=x y,ot=th:8".into() })
    );
    assert_eq!(good(&[("traceparent", &header)]).parent, None);
}

#[test]
fn only_later_versions_may_add_fields() {
    assert!(!TraceParent::parse(&format!("01-{TRACE}-{SPAN}-02-more")).unwrap().sampled);
    ignored("TRACEPARENT", &format!("00-{TRACE}-{SPAN}-01-more"));
}

#[test]
fn a_malformed_parent_is_ignored() {
    for header in [
        format!("ff-{TRACE}-{SPAN}-01"),
        format!("00-{}-{SPAN}-01", TRACE.to_uppercase()),
        format!("00-{:032}-{SPAN}-01", 0),
        format!("00-{TRACE}-{:016}-01", 0),
        format!("00-{TRACE}-{SPAN}-+1"),
        format!("00-{TRACE}-{SPAN}-é"),
        format!("01-{TRACE}-{SPAN}-01x"),
        format!("00-{TRACE}-{SPAN}"),
    ] {
        ignored("TRACEPARENT", &header);
    }
}

#[test]
fn a_malformed_state_is_dropped_and_its_parent_kept() {
    let too_many = (0..33).map(|n| format!("k{n}=v,")).collect::<String>();
    for state in ["a", "A=1", "a=", "a=1=2", "a=1,a=2", "a=é", &too_many, &format!("a={:257}", 1)] {
        let (settings, problems) =
            read(&[("TRACEPARENT", &format!("00-{TRACE}-{SPAN}-01")), ("TRACESTATE", state)]);
        assert_eq!((settings.parent.unwrap().state.as_str(), problems.len()), ("", 1), "{state}");
    }
}

#[test]
fn a_threshold_is_padded_on_the_right_and_randomness_is_not() {
    let expected = Sampling { threshold: Some(0xc << 52), randomness: Some(0xff) };
    assert_eq!(tracestate::sampling("a=th:1, ot=rv:000000000000ff;th:c"), expected);
    for state in ["", "not=th:8", "ot=th:;rv:ff", "ot=th:C", "ot=th:000000000000000"] {
        assert_eq!(tracestate::sampling(state), Sampling::default(), "{state}");
    }
}

#[test]
fn a_changed_member_moves_to_the_front_and_keeps_its_other_fields() {
    let rewrite = tracestate::with_threshold;
    assert_eq!(rewrite("a=1,ot=x:y;th:8", Some(0xc << 52)), "ot=th:c;x:y,a=1");
    assert_eq!(rewrite("", Some(0)), "ot=th:0");
    assert_eq!(rewrite("a=1,ot=th:8", None), "a=1");
    assert_eq!(rewrite("a=1,ot=x:y", None), "a=1,ot=x:y");
    let full = format!("x:{}", "y".repeat(249));
    assert_eq!(rewrite(&format!("ot=th:8;{full}"), Some(1)), format!("ot={full}"));
}
