//! The timeline in headless Chromium, opened from its file and used with the mouse and the keys.

use std::path::Path;
use std::{env, fs};

use rocm_otel_browser::{Browser, Point};
use rocm_otel_runtimes::available;
use serde_json::json;

use super::folder;
use super::hangs::hung;
use super::job::Job;
use super::lines::{CUMULATIVE, gemm_metrics, identified, records, span, spans};
use crate::Sandbox;

const LAUNCHES: u64 = 20;

/// Runs `test` on the page of a folder. Nothing may go wrong in it, and it may fetch nothing.
pub fn on_page(sandbox: &Sandbox, flags: &str, test: impl FnOnce(&mut Browser)) {
    let Some(mut browser) = available(Browser::start()) else { return };
    sandbox.shell(&format!("rocm-otel report {flags} .")).success();
    browser.open(&sandbox.path("report.html"));
    test(&mut browser);
    if let Some(folder) = env::var_os("ROCM_OTEL_TEST_SCREENSHOTS") {
        let name = std::thread::current().name().unwrap().replace("report::", "").replace("::", "-");
        browser.screenshot(&Path::new(&folder).join(name + ".png"));
    }
    assert_eq!(browser.incidents(), [""; 0]);
}

/// One second. Every 50 ms one of two threads launches a kernel of 20 ms on its own queue: a `gemm`, or at last a
/// `softmax`.
pub fn launches() -> Vec<String> {
    let mut calls = vec![identified(span("range", "forward", 0, 1_000, json!({"thread.id": 11})), 1, 0)];
    let mut kernels = Vec::new();
    for n in 0..LAUNCHES {
        let (start, name) = (50 * n, if n < 17 { "gemm" } else { "softmax" });
        let call = json!({"thread.id": 11 + n % 2, "rocm.correlation_id": 700 + n});
        calls.push(identified(span("api", "hipLaunchKernel", start + 5, start + 15, call), 100 + n, 1));
        let kernel = json!({"rocm.queue.id": n % 2, "rocm.kernel.id": name, "rocm.kernel.name": format!("void Tiled::{name}<half>()"), "rocm.correlation_id": 700 + n});
        kernels.push(identified(span("kernel", name, start + 20, start + 40, kernel), 200 + n, 100 + n));
    }
    vec![spans(7, None, calls), spans(7, Some(0), kernels)]
}

/// The place of a time in the last row of a lane. It is worked out from the window, not asked of the spans.
pub fn place(browser: &mut Browser, lane: &str, ms: f64) -> Point {
    let lane = format!("view.layout.lanes.find((lane) => lane.title === {lane:?})");
    let x = format!("GUTTER + ({ms} * 1e6 - view.from) / view.interval * view.width");
    let y = format!("view.scroller.offsetTop + timeline.offset + {lane}.top + {lane}.height - 8");
    serde_json::from_value(browser.evaluate(&format!("[{x}, {y}]"))).unwrap()
}

/// The colour that the timeline shows at a place.
fn colour(browser: &mut Browser, (x, y): Point) -> [i64; 3] {
    let pixel = format!(
        "[...timeline.painter.context.getImageData({x}, {y} - view.scroller.offsetTop, 1, 1).data].slice(0, 3)"
    );
    serde_json::from_value(browser.evaluate(&pixel)).unwrap()
}

pub fn colour_at(browser: &mut Browser, lane: &str, ms: f64) -> [i64; 3] {
    let place = place(browser, lane, ms);
    colour(browser, place)
}

/// The interval that is in view, in milliseconds.
pub fn window(browser: &mut Browser) -> (f64, f64) {
    serde_json::from_value(browser.evaluate("[view.from, view.to].map((time) => Math.round(time / 1e6))"))
        .unwrap()
}

#[track_caller]
pub fn assert_shows(browser: &mut Browser, selector: &str, words: &[&str]) {
    let text = browser.text(selector);
    words.iter().for_each(|words| assert!(text.contains(words), "no \"{words}\" in {selector}: {text}"));
}

const WHITE: [i64; 3] = [255; 3];

#[test]
fn a_click_leads_from_a_launch_to_its_kernel_and_back() {
    on_page(&folder(&launches(), &[]), "", |browser| {
        let tracks = browser.evaluate("view.layout.tracks.map((track) => track.title)");
        assert_eq!(tracks, json!(["chat", "thread 11", "thread 12", "GPU 0", "queue 0", "queue 1"]));
        let launch = place(browser, "thread 12", 160.0);
        browser.hover(launch);
        assert_shows(browser, "#tooltip", &["hipLaunchKernel api · 10.0 ms"]);
        browser.click(launch, 1);
        assert_shows(
            browser,
            "#details",
            &["hipLaunchKernel api on thread 12", "Launched gemm 20.0 ms", "Within forward"],
        );
        browser.click_on("#details .link", "gemm");
        assert_shows(
            browser,
            "#details",
            &["gemm kernel on queue 1 · 20.0 ms", "rocm.correlation_id 703", "Tiled::gemm<half>"],
        );
        browser.click_on("#details .link", "hipLaunchKernel");
        assert_shows(browser, "#details", &["api on thread 12", "rocm.correlation_id 703"]);

        // The same by keys, where the kernel is out of sight.
        browser.press("ArrowRight");
        browser.press("f");
        assert_eq!(window(browser), (253.0, 268.0));
        browser.press("Enter");
        assert_shows(browser, "#details", &["kernel on queue 1", "rocm.correlation_id 705"]);
        let (from, to) = window(browser);
        assert!(from < 270.0 && to > 280.0, "{from} to {to}");
        browser.press("Escape");
        assert_shows(browser, "#details", &["No span is selected"]);
    });
}

#[test]
fn the_wheel_the_keys_and_drags_zoom_and_move() {
    on_page(&folder(&launches(), &[]), "", |browser| {
        assert_eq!(window(browser), (0.0, 1_000.0));
        let (kernel, gap) = (place(browser, "queue 0", 438.0), place(browser, "queue 0", 450.0));
        assert!(colour(browser, kernel) != WHITE && colour(browser, gap) == WHITE);
        let anchor = place(browser, "queue 0", 420.0);
        (0..3).for_each(|_| browser.wheel(anchor, -200.0));
        let (from, to) = window(browser);
        assert!(
            to - from < 200.0 && (place(browser, "queue 0", 420.0).0 - anchor.0).abs() < 10.0,
            "{from} to {to}"
        );
        assert_ne!(colour(browser, (anchor.0 + 100.0, anchor.1)), WHITE, "the kernel has grown");

        let later = place(browser, "queue 0", 470.0);
        browser.drag(later, anchor);
        assert!((window(browser).0 - from - 50.0).abs() <= 2.0);
        browser.click_on("#zoom-all", "");
        browser.press("w");
        assert_eq!(window(browser), (188.0, 813.0));
        browser.type_text("ddddd");
        assert_eq!(window(browser), (375.0, 1_000.0));

        browser.press("0");
        let ((left, _), (right, _)) = (place(browser, "queue 0", 100.0), place(browser, "queue 0", 300.0));
        let (_, y) = browser.find("#overview", "");
        browser.drag((left, y), (right, y));
        let (from, to) = window(browser);
        assert!((from - 100.0).abs() <= 1.0 && (to - 300.0).abs() <= 1.0, "{from} to {to}");
        let kernel = place(browser, "queue 0", 230.0);
        browser.click(kernel, 2);
        assert_eq!(window(browser), (215.0, 245.0));
    });
}

#[test]
fn a_search_or_a_top_kernel_marks_its_spans_and_steps_through_them() {
    on_page(&folder(&launches(), &[]), "", |browser| {
        assert_shows(browser, "#panel", &["gemm 17 340 ms 20.0 ms 20.0 ms 20.0 ms 85.0% softmax 3 60.0 ms"]);
        let colours = |browser: &mut Browser| [38.0, 938.0].map(|ms| colour_at(browser, "queue 0", ms));
        let [gemm, softmax] = colours(browser);
        browser.type_text("/tiled::SOFT");
        assert_eq!(browser.text("#matches"), "3 matches");
        assert_eq!(window(browser), (0.0, 1_000.0), "letters in the box are no commands");
        assert!(colours(browser)[0] != gemm && colours(browser)[1] == softmax);
        (0..2).for_each(|_| browser.press("Enter"));
        assert_eq!(browser.text("#matches"), "2 of 3");
        assert_shows(browser, "#details", &["softmax", "rocm.correlation_id 718"]);
        browser.type_text("x");
        assert_eq!(browser.text("#matches"), "0 matches");

        browser.click_on("#panel td", "gemm");
        browser.click_on("#next", "");
        assert_eq!(browser.text("#matches"), "1 of 17");
        browser.click_on("#panel th button", "calls");
        browser.click_on("#panel th button", "calls");
        assert_shows(browser, "#panel tbody tr", &["softmax"]);
    });
}

#[test]
fn text_has_enough_contrast_in_light_and_dark() {
    // WCAG's contrast of each colour of text with each ground that it is put on.
    const MIN_CONTRAST: &str = "(() => {
        const light = (name) => [1, 3, 5].map((at) => parseInt(timeline.painter.theme.colour(name).slice(at, at + 2), 16) / 255)
            .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
            .reduce((sum, c, index) => sum + c * [0.2126, 0.7152, 0.0722][index], 0.05);
        const pairs = [...SPAN_COLOURS.map((name) => ['ink', `span-${name}`]), ['faint', 'hover'], ['bad', 'bad-wash'], ['warn', 'warn-wash'],
            ...['ink', 'faint', 'accent', 'bad', 'warn'].flatMap((ink) => [[ink, 'paper'], [ink, 'shade']])];
        return Math.min(...pairs.map((pair) => pair.map(light)).map(([a, b]) => Math.max(a / b, b / a)));
    })()";
    on_page(&folder(&launches(), &[]), "", |browser| {
        for (scheme, is_light) in [("light", true), ("dark", false)] {
            browser.prefer(scheme);
            assert_eq!(colour_at(browser, "queue 0", 70.0) == WHITE, is_light);
            let contrast = browser.evaluate(MIN_CONTRAST).as_f64().unwrap();
            assert!(contrast >= 4.5, "{contrast} in {scheme}");
        }
        browser.click_on("#theme", "");
        assert_eq!(colour_at(browser, "queue 0", 70.0), WHITE);
    });
}

#[test]
fn names_stay_text_everywhere_in_the_page() {
    const NAME: &str = "</script><img src=x onerror=alert(1)><!--/* data */\"'&amp;${alert(2)}\u{202e}\x1b";
    const SHOWN: &str =
        r#"</script><img src=x onerror=alert(1)><!--/* data */"'&amp;${alert(2)}\u{202e}\u{1b}"#;
    let kernel = span(
        "kernel",
        NAME,
        500,
        900,
        json!({"rocm.queue.id": 0, "rocm.kernel.id": NAME, "rocm.kernel.name": NAME, NAME: 1}),
    );
    let host = vec![
        span("range", NAME, 0, 1_000, json!({"thread.id": 1, "error.type": NAME})),
        span("range", &"long".repeat(50_000), 0, 900, json!({"thread.id": 2})),
        span("hang", NAME, 0, 1_000, json!({"rocm.hang.last_kernels": [NAME]})),
        span("__proto__", "constructor", 0, 10, json!({"__proto__": NAME})),
    ];
    let quoted = json!(NAME).to_string();
    let traces = [spans(7, None, host), spans(7, Some(0), vec![kernel])]
        .map(|line| line.replace("\"chat\"", &quoted).replace("\"node1\"", &quoted));
    on_page(&folder(&traces, &[]), "", |browser| {
        for selector in ["h1", "#findings"] {
            assert_shows(browser, selector, &[SHOWN]);
        }
        for lane in ["thread 1", "queue 0"] {
            let span = place(browser, lane, 700.0);
            browser.hover(span);
            assert_shows(browser, "#tooltip", &[SHOWN]);
            browser.click(span, 1);
            assert_shows(browser, "#details h2", &[SHOWN]);
        }
        for tab in ["Ranges", "GPUs", "Hangs", "Failed calls", "Kernels"] {
            browser.click_on("#tabs button", tab);
            assert_shows(browser, "#panel", &[SHOWN]);
        }
        browser.click_on("#panel td", "</script>");
        assert_eq!(browser.text("#matches"), "1 of 1", "the range and the hang of that name are no kernels");
        browser.reload();
        assert_eq!(browser.text("#matches"), "1 of 1");
        assert_shows(browser, "#details h2", &[SHOWN]);
        assert_eq!(browser.evaluate("[document.images.length, document.scripts.length]"), json!([0, 1]));
    });
}

#[test]
fn utilisation_comes_from_the_spans_or_where_they_are_a_sample_from_the_metrics() {
    const SHARES: &str = "[[0, 500], [500, 1000], [420, 440]].map(([from, to]) =>
        [view.layout.tracks.find((track) => track.kind === 'gpu').curve, Curve.ofShares(view.spans.header.utilisation, view.duration)]
            .map((curve) => Math.round(curve.share(from * 1e6, to * 1e6) * 20) * 5))";
    on_page(&folder(&launches(), &[]), "", |browser| {
        assert_eq!(browser.evaluate(SHARES), json!([[40, 40], [40, 40], [100, 100]]));
    });
    let metrics = [
        [("exported", LAUNCHES), ("skipped", 180), ("lost", 3)]
            .map(|(outcome, count)| records(7, "kernel", outcome, count))
            .concat(),
        gemm_metrics(7, CUMULATIVE, 500, 100, 0.25),
        gemm_metrics(7, CUMULATIVE, 1_000, 203, 0.7),
    ];
    on_page(&folder(&launches(), &metrics), "", |browser| {
        assert_eq!(browser.evaluate(SHARES), json!([[50, 50], [90, 90], [50, 50]]));
        assert_shows(browser, "#facts", &["10.0% of kernels sampled 3 lost"]);
        browser.click_on("#tabs button", "Records");
        assert_shows(browser, "#panel", &["kernel 20 0 180 3", "~ marks an estimate"]);
    });
}

#[test]
fn spans_thinner_than_a_pixel_show_and_a_search_finds_one_among_them() {
    let name = |n| if n == 2_345 { "needle" } else { "hay" };
    let mut kernels: Vec<_> =
        (0..5_000).map(|n| span("kernel", name(n), n, n + 1, json!({"rocm.queue.id": 0}))).collect();
    kernels.push(span("kernel", "late", 5_000, 100_000, json!({"rocm.queue.id": 0})));
    on_page(&folder(&[spans(7, Some(0), kernels)], &[]), "", |browser| {
        let (hay, late) = (colour_at(browser, "queue 0", 1_000.0), colour_at(browser, "queue 0", 50_000.0));
        assert!(hay != WHITE && late != WHITE && hay != late);
        browser.type_text("/needle");
        let depth = |[red, green, blue]: [i64; 3]| 765 - red - green - blue;
        assert!(
            depth(colour_at(browser, "queue 0", 2_345.0)) > 3 * depth(colour_at(browser, "queue 0", 1_000.0))
        );
        browser.press("Enter");
        assert_eq!(window(browser), (2_326.0, 2_366.0));
    });
}

#[test]
fn past_the_limit_the_page_says_what_it_has_and_how_to_see_the_rest() {
    let sandbox = folder(&launches(), &[]);
    on_page(&sandbox, "--max-spans 11", |browser| {
        assert_shows(
            browser,
            "#findings",
            &["has 11 of 41 spans, those from 0 ns to 255 ms", "--from 0.255000s"],
        );
        assert_shows(browser, "#panel", &["gemm 17 340 ms"]);
        assert_eq!(window(browser), (0.0, 255.0));
    });
    on_page(&sandbox, "--max-spans 11 --from 0.255000s", |browser| {
        assert_shows(browser, "#findings", &["has 11 of 41 spans, those from 255 ms to 505 ms"]);
        assert_eq!(
            browser.evaluate("[0, 1].map((span) => view.spans.name(span))"),
            json!(["forward", "hipLaunchKernel"])
        );
    });
}

#[test]
fn a_straggler_is_named_and_a_collective_leads_to_its_other_ranks() {
    let mut job = Job::of(40);
    (1..=12).for_each(|sequence| {
        job.collective("all_reduce", sequence, |rank| if rank == 33 { 7_000 } else { rank })
    });
    on_page(&job.write(), "", |browser| {
        assert_shows(browser, "#findings", &["Straggler Rank 33 (pid 133 on node33) is a straggler"]);
        browser.click_on("#tabs button", "Ranks");
        assert_shows(browser, "#panel tbody tr", &["33 pid 133 on node33 straggler 0 ns 83.8 ms"]);
        browser.type_text("/all_reduce-5");
        browser.press("Enter");
        assert_shows(browser, "#details", &["shortest kernel first rank 33 1.00 ms rank 39 7.96 ms"]);
        browser.click_on("#details .link", "rank 33");
        assert_shows(browser, "#details", &["rocm.communicator.rank 33"]);
        let in_sight = "view.layout.between(view.scroller.scrollTop, view.scroller.scrollTop + view.scroller.clientHeight)";
        let marked = browser.evaluate(&format!(
            "{in_sight}.filter((it) => it.marks?.length).map((it) => [it.title, it.marks[0][0]])"
        ));
        assert_eq!(marked, json!([["train rank 33", "straggler"]]));
    });
}

#[test]
fn hangs_are_in_the_page_whatever_the_limit() {
    let mut job = hung(&[0, 1, 3]);
    job.ranks[2].export(10, 16, 16, 0.0);
    job.ranks[2].export(130, 16, 16, 0.0);
    on_page(&job.write(), "--max-spans 5", |browser| {
        assert_shows(
            browser,
            "#findings",
            &["Hang Rank 2 (pid 102 on node2) never arrived at all_reduce 17"],
        );
        browser.click_on("#tabs button", "Hangs");
        browser.click_on("#panel td", "pid 103");
        assert_shows(
            browser,
            "#details",
            &["waiting for ncclAllReduce hang on hangs · 120 s", "rocm.communicator.rank 3"],
        );
    });
}

#[test]
fn files_without_spans_give_a_page_too() {
    for metrics in
        [String::new(), records(7, "kernel", "skipped", 9) + &gemm_metrics(7, CUMULATIVE, 1_000, 9, 0.5)]
    {
        on_page(&folder(&[], &[metrics]), "", |browser| {
            browser.click((700.0, 300.0), 2);
            browser.type_text("wf0n");
            assert_shows(browser, "#facts", &["0 spans"]);
        });
    }
}

#[test]
fn the_page_goes_where_it_is_asked_and_through_no_link() {
    let sandbox = folder(&launches(), &[]);
    sandbox.shell("rocm-otel report --json .").success();
    assert!(!sandbox.path("report.html").exists());
    sandbox.shell("rocm-otel report --json --html elsewhere.html .").success();
    sandbox.shell("echo precious >kept; ln -s kept report.html; rocm-otel report .").success();
    assert_eq!(
        fs::read(sandbox.path("report.html")).unwrap(),
        fs::read(sandbox.path("elsewhere.html")).unwrap()
    );
    assert_eq!(fs::read_to_string(sandbox.path("kept")).unwrap(), "precious\n");

    for (script, code, words) in [
        ("rocm-otel report --html missing/page.html .", 1, "can't write missing/page.html: No such file"),
        ("rm report.html; mkdir report.html; rocm-otel report .", 0, "--html names another place"),
    ] {
        let ended = sandbox.shell(script);
        assert!(ended.status.code() == Some(code) && ended.stderr.contains(words), "{ended:?}");
        assert!(ended.stdout.contains("gemm") && !ended.stdout.contains("timeline"), "{ended:?}");
    }
}
