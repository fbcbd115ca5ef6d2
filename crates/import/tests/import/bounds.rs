//! However large a capture is, every record is kept and no trace outgrows a back end.

use std::collections::HashMap;

use rocm_otel_model::Outcome;

use crate::support::{Folder, Output, import};
use crate::synthetic::{HIP, HSA, MARKER, Run};

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn check(runs: &[Run], variables: &[(&str, &str)]) -> Output {
    let folder = Folder::new();
    runs.iter().for_each(|run| run.write_csv(&folder, &format!("{}_", run.pid)));
    let output = import(folder.path(), variables);
    let kept = output.of_type("api").len() + output.of_type("kernel").len() + output.markers();
    assert_eq!(kept, runs.iter().map(|run| run.regions.len() + run.kernels.len()).sum::<usize>());
    assert_eq!(output.total("rocm.kernel.launches"), output.of_type("kernel").len() as f64);
    assert!(
        output
            .last
            .iter()
            .all(|last| Outcome::ALL.iter().all(|outcome| last.record_counts.total(*outcome) == 0))
    );
    let mut traces = HashMap::<_, (usize, usize)>::new();
    for span in &output.spans {
        let texts = span.attributes.iter().map(|(key, value)| key.len() + value.len() + 6);
        let (spans, bytes) = traces.entry(span.trace).or_default();
        (*spans, *bytes) = (*spans + 1, *bytes + 80 + span.name.len() + texts.sum::<usize>());
    }
    assert!(
        traces.len() > 1 && traces.values().all(|&(spans, bytes)| spans <= 5_000 && bytes <= 3_000_000),
        "{traces:?}"
    );
    let unlinked = output.of_type("activity").into_iter().filter(|root| root.links.is_empty()).count();
    assert!(unlinked <= usize::from(variables.is_empty()), "{unlinked} traces follow from nothing");
    output
}

#[test]
fn a_range_too_large_for_a_trace_continues_in_linked_ones() {
    let mut run = Run::new(40);
    run.region(MARKER, "main", |run| {
        (0..3_000).for_each(|_| _ = run.launch("k()"));
        (0..3_000).for_each(|_| _ = run.kernel("direct()"));
        (0..300).for_each(|_| run.mark("tick"));
    });
    let output = check(&[run], &[]);
    assert!(
        output
            .of_type("kernel")
            .iter()
            .filter(|it| it.name == "k")
            .all(|it| output.parent(it).name == "hipLaunchKernel")
    );
}

#[test]
fn a_small_range_keeps_its_kernels_where_a_trace_ends() {
    let mut run = Run::new(40);
    run.region(MARKER, "main", |run| {
        (0..300)
            .for_each(|_| _ = run.region(MARKER, "step", |run| (0..30).for_each(|_| _ = run.kernel("k()"))));
    });
    let output = check(&[run], &[]);
    assert!(output.of_type("kernel").iter().all(|kernel| output.parent(kernel).name == "step"));
}

#[test]
fn a_graph_with_long_names_and_counters_stays_under_its_launch() {
    let (mut run, name) = (Run::new(40), format!("void k<{}>()", "long, ".repeat(250)));
    for _ in 0..8 {
        run.region(HIP, "hipGraphLaunch", |run| {
            (0..500).for_each(|_| run.kernel(&name).counters = vec![("SQ_WAVES", 1.0)])
        });
    }
    let output = check(&[run], &[]);
    assert!(
        output
            .of_type("kernel")
            .iter()
            .all(|it| output.parent(it).name == "hipGraphLaunch" && it.get("rocm.counter.SQ_WAVES") == "1")
    );
    assert_eq!(output.total("rocm.graph.launches"), 8.0);
}

#[test]
fn one_call_may_have_more_calls_and_kernels_than_a_trace_holds() {
    let mut run = Run::new(40);
    run.region(HIP, "hipGraphLaunch", |run| {
        (0..6_000).for_each(|_| _ = run.kernel("k()"));
        (0..6_000).for_each(|_| _ = run.region(HSA, "hsa_signal_load", |_| {}));
    });
    check(&[run], &[]);
}

#[test]
fn ranks_share_the_trace_of_their_parent() {
    let rank = |pid| {
        let mut run = Run::new(pid);
        (0..1_000).for_each(|_| _ = run.launch("k()"));
        run
    };
    let output = check(&[rank(10), rank(20), rank(30), rank(40)], &[("TRACEPARENT", PARENT)]);
    for pid in ["10", "20", "30", "40"] {
        let is_adopted = |span: &&crate::support::EmittedSpan| {
            span.parent.is_some_and(|parent| parent.0.get() == 0xb7ad_6b71_6920_3331)
        };
        assert!(output.spans.iter().filter(is_adopted).any(|span| span.get("process.pid") == pid));
    }
}
