//! What the page says of a selection, and where that and the tables' rows lead.

use itertools::Itertools;
use rocm_otel_browser::Browser;
use serde_json::{Value, json};

use super::folder;
use super::job::Job;
use super::lines::{CUMULATIVE, gemm_metrics, identified, records, span, spans};
use super::page::{assert_shows, colour_at, launches, on_page, place, window};

/// One launch of a graph, whose 52 kernels take 10 ms each.
fn graph() -> Vec<String> {
    let launch = identified(span("api", "hipGraphLaunch", 0, 30, json!({"thread.id": 1})), 1, 0);
    let kernel = |n: u64| {
        let pairs = json!({"rocm.queue.id": 0, "rocm.kernel.id": format!("{n}")});
        identified(span("kernel", &format!("node_{n}"), 40 + 10 * n, 50 + 10 * n, pairs), 10 + n, 1)
    };
    vec![spans(7, None, vec![launch]), spans(7, Some(0), (0..52).map(kernel).collect())]
}

fn work(name: &str, start: u64, end: u64, queue: u64) -> Value {
    span("kernel", name, start, end, json!({"rocm.queue.id": queue, "rocm.kernel.id": name}))
}

/// Three steps, of which the second is slow. In it, GPU 0 is busy for 150 ms with overlapping work of two processes,
/// and GPU 1 for 100 ms with a kernel that began earlier.
fn steps() -> Vec<String> {
    let slow = json!({
        "rocm.step.gpu_time": 0.12, "rocm.slow.excess": 0.3, "rocm.slow.cause": "gc", "rocm.slow.detail": "<b>train.py:12",
    });
    let steps = [(0, 200, json!({})), (200, 700, slow), (800, 1_000, json!({}))];
    let steps = steps
        .into_iter()
        .zip(1..)
        .map(|((from, to, pairs), id)| identified(span("step", "decode", from, to, pairs), id, 0));
    vec![
        spans(7, None, steps.collect()),
        spans(
            7,
            Some(0),
            vec![work("gemm", 0, 150, 0), work("gemm", 210, 290, 0), work("gemm", 250, 310, 1)],
        ),
        spans(7, Some(1), vec![work("gemm", 100, 300, 2)]),
        spans(8, Some(0), vec![work("other", 300, 360, 3)]),
    ]
}

pub fn select(browser: &mut Browser, lane: &str, ms: f64) {
    let point = place(browser, lane, ms);
    browser.click(point, 1);
}

/// The starts of the spans that are marked, in milliseconds.
fn marked(browser: &mut Browser) -> Value {
    browser.evaluate(
        "view.spans.filter((span) => view.matched[span]).map((span) => view.spans.columns.start[span] / 1e6)",
    )
}

#[test]
fn a_graphs_launch_leads_back_to_the_kernel_and_lists_all_of_them() {
    on_page(&folder(&graph(), &[]), "", |browser| {
        select(browser, "queue 0", 345.0);
        assert_shows(browser, "#details", &["node_30 kernel", "Ran on GPU 0 MI300X · gpu0"]);
        browser.press("Enter");
        assert_shows(
            browser,
            "#details",
            &["Back to node_30 10.0 ms (31 of 52)", "node_7 10.0 ms and 44 more"],
        );
        browser.reload();
        browser.press("Enter");
        assert_eq!(browser.text("#details h2"), "node_30");

        browser.click_on("#details .link", "hipGraphLaunch");
        browser.click_on("#details .link", "and 44 more");
        assert_shows(browser, "#details", &[&(0..52).map(|n| format!("node_{n} 10.0 ms")).join(" ")]);
        browser.press("Enter");
        assert_eq!(browser.text("#details h2"), "node_8", "the focus is on the first that was hidden");
    });
}

#[test]
fn a_step_a_stretch_and_the_view_have_each_gpus_busy_and_idle_time() {
    on_page(&folder(&steps(), &[]), "", |browser| {
        assert_shows(
            browser,
            "#details",
            &["GPU 0 300 ms busy, 700 ms idle 30.0% GPU 1 200 ms busy, 800 ms idle"],
        );
        select(browser, "steps", 400.0);
        let of_step = "GPU 0 150 ms busy, 350 ms idle 30.0% GPU 1 100 ms busy, 400 ms idle 20.0%";
        assert_shows(browser, "#details", &[of_step]);
        browser.press("m");
        assert_shows(browser, "#details", &["500 ms selected", of_step]);
        browser.type_text("f");
        browser.press("Escape");
        assert_shows(browser, "#details", &["750 ms in view", "GPU 0 225 ms busy, 525 ms idle"]);

        browser.press("0");
        let axis = browser.evaluate("view.scroller.offsetTop + 10").as_f64().unwrap();
        let [from, to] = [400.0, 180.0].map(|ms| (place(browser, "steps", ms).0, axis));
        let before = colour_at(browser, "queue 1", 380.0);
        browser.drag(from, to);
        assert_shows(
            browser,
            "#details",
            &["220 ms selected", "GPU 0 150 ms busy", "GPU 1 120 ms busy, 100 ms idle"],
        );
        assert_ne!(colour_at(browser, "queue 1", 380.0), before);
    });
}

#[test]
fn busy_time_says_where_spans_are_missing() {
    let metrics = [records(7, "kernel", "skipped", 99), gemm_metrics(7, CUMULATIVE, 1_000, 102, 0.9)];
    on_page(&folder(&steps()[..2], &metrics), "", |browser| {
        assert_shows(browser, "#details", &["~900 ms busy", "a mean over the metrics' export interval"]);
        select(browser, "steps", 400.0);
        assert_shows(
            browser,
            "#details",
            &["GPU 0 ~120 ms busy, ~380 ms idle", "other work than the step's"],
        );
    });
    on_page(&folder(&steps(), &[]), "--max-spans 7", |browser| {
        browser.press("0");
        assert_shows(
            browser,
            "#details",
            &["300 ms busy, 500 ms idle", "covers the 800 ms whose spans are in this page"],
        );
    });
}

#[test]
fn a_slow_step_stands_out_and_its_cause_comes_first() {
    on_page(&folder(&steps(), &[]), "", |browser| {
        let [first, slow, third] = [190.0, 690.0, 990.0].map(|ms| colour_at(browser, "steps", ms));
        assert!(first == third && slow != first);
        browser.click_on("#facts .link", "▼ 1 slow");
        assert_eq!(window(browser), (75.0, 825.0));
        assert_shows(browser, "#panel", &["decode", "300 ms gc <b>train.py:12"]);
        assert_shows(
            browser,
            "#details dl",
            &["Slow by 300 ms", "Cause gc the GPU was idle", "Due to <b>train.py:12"],
        );
    });
}

/// Thirty passes of a loop that launches a kernel of 10 ms and waits for it. Before pass 20, the host takes 200 ms more.
fn stalled_loop(declares_steps: bool) -> Vec<String> {
    let (mut calls, mut kernels) = (Vec::new(), Vec::new());
    for n in 0..30 {
        let [start, end] = [n, n + 1].map(|n| 15 * n + if n > 20 { 200 } else { 0 });
        let step = if declares_steps { 300 + n } else { 0 };
        let call =
            |name, from, to, id| identified(span("api", name, from, to, json!({"thread.id": 1})), id, step);
        calls.extend([
            call("hipLaunchKernel", end - 12, end - 11, 100 + n),
            call("hipStreamSynchronize", end - 11, end, 400 + n),
        ]);
        kernels.push(identified(work("gemm", end - 10, end, 0), 200 + n, 100 + n));
        if declares_steps {
            calls.push(identified(
                span("step", "train", start, end, json!({"rocm.step.number": n})),
                step,
                0,
            ));
        }
    }
    vec![spans(7, None, calls), spans(7, Some(0), kernels)]
}

#[test]
fn rows_of_slow_steps_and_of_idle_gaps_lead_to_a_span_or_a_stretch() {
    for (declares_steps, name, heading) in
        [(true, "train", "train step"), (false, "loop of gemm", "215 ms selected loop of gemm (inferred)")]
    {
        on_page(&folder(&stalled_loop(declares_steps), &[]), "", |browser| {
            browser.click_on("#tabs button", "Slowest");
            browser.click_on("#panel td", name);
            browser.reload();
            assert_shows(
                browser,
                "#details",
                &[heading, "Slow by 200 ms", "Cause host", "10.0 ms busy, 205 ms idle"],
            );
            browser.click_on("#tabs button", "Idle time");
            assert_shows(browser, "#panel", &["thread outside HIP"]);
            browser.click_on("#panel .choosable td", "205 ms");
            assert_shows(browser, "#details", &["205 ms selected", "0 ns busy, 205 ms idle"]);
        });
    }
}

#[test]
fn a_row_leads_to_its_longest_execution() {
    let mut traces = steps();
    traces.push(spans(7, None, vec![span("range", "gemm", 0, 900, json!({"thread.id": 1}))]));
    on_page(&folder(&traces, &[]), "", |browser| {
        let ways: [fn(&mut Browser); 3] = [
            |browser| browser.click_on("#panel .link", "200 ms"),
            |browser| {
                let row = browser.find("#panel td", "gemm");
                browser.click(row, 2);
            },
            |browser| {
                browser.click_on("#panel td", "gemm");
                browser.click_on("#longest", "");
            },
        ];
        for way in ways {
            way(browser);
            assert_shows(browser, "#details", &["gemm kernel on queue 2 · 200 ms", "Ran on GPU 1"]);
            assert_eq!(marked(browser), json!([0, 100, 210, 250]));
            browser.press("Escape");
        }
    });
}

#[test]
fn a_row_of_copies_marks_those_of_its_direction() {
    let copies = vec![
        span("copy", "copy host_to_device", 0, 20, json!({"rocm.copy.direction": "host_to_device"})),
        span("copy", "copy", 50, 60, json!({})),
    ];
    on_page(&folder(&[spans(7, Some(0), copies)], &[]), "", |browser| {
        for (direction, start) in [("host_to_device", 0), ("unknown", 50)] {
            browser.click_on("#panel td", direction);
            assert_eq!(marked(browser), json!([start]));
        }
    });
}

#[test]
fn a_row_of_failed_calls_marks_those_and_no_others() {
    let call = |name, start, error: &str| {
        let mut pairs = json!({"thread.id": 1, "note": "hipErrorOutOfMemory"});
        if !error.is_empty() {
            pairs["error.type"] = error.into();
        }
        span("api", name, start, start + 5 + start / 10, pairs)
    };
    let calls = vec![
        call("hipMalloc", 0, ""),
        call("hipMalloc", 100, "hipErrorOutOfMemory"),
        call("hipMallocAsync", 200, "hipErrorOutOfMemory"),
        call("hipMalloc", 300, "hipErrorOutOfMemory"),
        call("hipMalloc", 400, "hipErrorOutOfMemoryToo"),
    ];
    on_page(&folder(&[spans(7, None, calls)], &[]), "", |browser| {
        browser.click_on("#tabs button", "Failed calls");
        for (row, starts) in [(2, json!([400])), (3, json!([200])), (1, json!([100, 300]))] {
            browser.click_on(&format!("#panel tbody tr:nth-child({row}) td"), "");
            assert_eq!(marked(browser), starts);
        }
        browser.press("l");
        assert_shows(browser, "#details", &["hipMalloc api on thread 1 · 35.0 ms"]);
    });
}

#[test]
fn a_collective_has_its_rank_and_the_one_that_came_last() {
    let mut job = Job::of(4);
    job.collective("all_reduce", 1, |rank| [0, 2_000, 7_000, 500][rank as usize]);
    job.collective("broadcast", 2, |rank| 100 * rank);
    job.collective("all_reduce", 3, |rank| 100 * rank);
    job.ranks[3].spans.pop();
    let launched = identified(job.ranks[1].spans.remove(0), 1, 0);
    let mut kernel = identified(work("ncclDevKernel", 0, 1, 0), 2, 1);
    (kernel["startTimeUnixNano"], kernel["endTimeUnixNano"]) =
        (launched["startTimeUnixNano"].clone(), launched["endTimeUnixNano"].clone());
    job.ranks[1].spans.extend([launched, kernel]);
    on_page(&job.write(), "", |browser| {
        let mut show = |query: &str, words: &[&str]| {
            browser.type_text(&format!("/{query}"));
            ["Enter", "Escape"].into_iter().for_each(|key| browser.press(key));
            assert_shows(browser, "#details", words);
        };
        let of = |id, rank| format!(r#"rocm.collective.id="{id}" rocm.communicator.rank="{rank}""#);
        let waited =
            "Rank 1 of 4 in all_reduce Came last rank 2 7.00 ms after the first Waited for it 5.00 ms";
        show(&of("broadcast-2", 0), &["Rank 0 of 4 in broadcast Came last Unknown"]);
        show(
            &of("all_reduce-3", 0),
            &["rank 2 200 µs after the first, of the 3 ranks whose times are in this page"],
        );
        show(&of("all_reduce-1", 2), &["Came last rank 2 (this one)"]);
        show("ncclDevKernel", &["kernel on queue 0", waited]);
        show(&of("all_reduce-1", 1), &["collective on thread 1", waited]);

        browser.click_on("#tabs button", "Ranks");
        browser.click_on("#panel td", "pid 103");
        assert_shows(browser, "#details", &["Rank 1 of 4"]);
        let row = browser.find("#panel td", "pid 103");
        browser.click(row, 2);
        assert_shows(browser, "#details", &["Rank 3 of 4"]);
    });
}

#[test]
fn names_that_are_cut_differ_and_can_be_read_whole() {
    let wrapper = |functor| format!("vectorized_elementwise_kernel<{functor}>");
    let full = |element| format!("void gemm<{}{element}, 4>(Arguments)", "Tile<128, 64>, ".repeat(20));
    let functors = ["MulFunctor, float", "MulFunctor, half", "AddFunctor, float", "AddFunctor, half"];
    let mut kernels: Vec<_> =
        (0..).zip(functors).map(|(n, it)| work(&wrapper(it), 100 * n, 100 * n + 100, 0)).collect();
    kernels.extend([(400, "half"), (700, "float")].map(|(start, element)| {
        let pairs = json!({"rocm.queue.id": 0, "rocm.kernel.id": element, "rocm.kernel.name": full(element)});
        span("kernel", "gemm", start, start + 300, pairs)
    }));
    on_page(&folder(&[spans(7, Some(0), kernels)], &[]), "", |browser| {
        let drawn = "(() => { const [texts, { context }] = [[], timeline.painter];
            context.fillText = (text) => texts.push(text); timeline.draw(); delete context.fillText; return texts.slice(0, 6); })()";
        let labels: Vec<String> = serde_json::from_value(browser.evaluate(drawn)).unwrap();
        assert!(labels.iter().all_unique() && labels[..4].iter().all(|it| it.contains('…')), "{labels:?}");
        assert_eq!(labels[4..], ["gemm [half]", "gemm [float]"]);

        browser.click_on("#panel td", "gemm [float]");
        assert_eq!(marked(browser), json!([700]));
        assert_eq!(window(browser), (0.0, 1_000.0));
        for button in 0..2 {
            browser.click_on(&format!("#panel tr:nth-child({}) .expander", button + 1), "");
        }
        assert_shows(browser, "#panel", &[&full("half"), &full("float"), &wrapper(functors[0])]);
        let is_cut =
            "[...document.querySelectorAll('td, .name')].some((it) => it.scrollWidth > it.clientWidth + 1)";
        assert_eq!(browser.evaluate(is_cut), false);
    });
}

#[test]
fn a_range_lists_all_that_it_contains() {
    on_page(&folder(&launches(), &[]), "", |browser| {
        browser.press("ArrowDown");
        assert_shows(
            browser,
            "#details",
            &["forward range", "400 ms busy, 600 ms idle", "Contains hipLaunchKernel"],
        );
        browser.click_on("#details .link", "and 12 more");
        assert_eq!(browser.text("#details").matches("hipLaunchKernel").count(), 20);
    });
}
