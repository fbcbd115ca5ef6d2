//! The flame graph in headless Chromium, used with the mouse and the keys.

use itertools::Itertools;
use rocm_otel_browser::{Browser, Point};
use serde_json::json;

use super::folder;
use super::lines::{identified, span, spans};
use super::page::{assert_shows, on_page};
use super::profiles::{gpu, model, operator, origin, profile, range, sample, with_profiles};
use crate::Sandbox;

/// The place in a row at a share of the width. It is worked out from the window, not asked of the stacks.
fn place(browser: &mut Browser, row: u32, share: f64) -> Point {
    let y = format!("box.top + ({row} + 0.5) * FRAME_HEIGHT - flame.scroller.scrollTop");
    let point =
        format!("[byId('flame').getBoundingClientRect()].map((box) => [box.width * {share}, {y}])[0]");
    serde_json::from_value(browser.evaluate(&point)).unwrap()
}

/// The colour near the top of a row, above its text.
fn colour(browser: &mut Browser, row: u32, share: f64) -> String {
    let (x, y) =
        (format!("flame.width * {share}"), format!("{row} * FRAME_HEIGHT + 2 - flame.scroller.scrollTop"));
    browser
        .evaluate(&format!("flameGraph.painter.context.getImageData({x}, {y}, 1, 1).data.join()"))
        .to_string()
}

fn click(browser: &mut Browser, row: u32, share: f64) {
    let point = place(browser, row, share);
    browser.click(point, 1);
}

/// The GPU time that is in view, in milliseconds.
fn window(browser: &mut Browser) -> (f64, f64) {
    serde_json::from_value(browser.evaluate("[flame.from, flame.to].map((time) => Math.round(time / 1e6))"))
        .unwrap()
}

fn front(browser: &mut Browser) -> String {
    browser.text("#panes [aria-pressed=true]")
}

#[test]
fn a_click_zooms_to_a_frame_and_leads_to_its_longest_span() {
    on_page(&model(), "", |browser| {
        browser.click_on("#panes button", "Flame graph");
        assert_shows(browser, "#flame-heading", &["1.00 s range Python native code operator GPU work"]);
        let line = place(browser, 4, 0.3);
        browser.hover(line);
        assert_shows(browser, "#tooltip", &["Block.forward (model.py:21) Python · 700 ms · 70.0%"]);
        click(browser, 2, 0.75);
        assert_eq!(window(browser), (700.0, 800.0));
        assert_shows(browser, "#details", &["attention range GPU time 100 ms · 10.0% Executions 1"]);
        click(browser, 6, 0.02);
        assert_shows(
            browser,
            "#details",
            &["softmax GPU work", "Under aten::softmax Block.forward (model.py:20)"],
        );
        let (left, right) = (place(browser, 3, 0.2), place(browser, 3, 0.7));
        browser.drag(left, right);
        assert_eq!(window(browser), (650.0, 750.0));
        click(browser, 0, 0.5);
        assert_eq!(window(browser), (0.0, 1_000.0));
        assert_shows(
            browser,
            "#details",
            &["Launches gemm 700 ms copy host_to_device 150 ms softmax 100 ms"],
        );

        click(browser, 5, 0.3);
        assert_shows(browser, "#details", &["torch/nn/linear.py:125", "Longest span gemm 400 ms"]);
        browser.click_on("#details .link", "gemm");
        assert_eq!(front(browser), "Timeline");
        assert_shows(
            browser,
            "#details",
            &["kernel on queue 0 · 400 ms", "Code model.py:21 Block.forward Operator aten::linear"],
        );
        browser.click_on("#details .link", "model.py:21");
        assert_eq!([front(browser), browser.text("#matches")], ["Flame graph", "1 of 1 · 70.0%"]);
    });
}

#[test]
fn the_keys_walk_the_tree_and_a_frame_without_links_leads_to_matching_spans() {
    on_page(&model(), "", |browser| {
        browser.press("g");
        ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight"].into_iter().for_each(|key| browser.press(key));
        assert_eq!(browser.text("#details h2"), "attention");
        browser.press("f");
        assert_eq!(window(browser), (700.0, 800.0));
        browser.press("s");
        assert_eq!(window(browser), (670.0, 830.0));
        ["ArrowDown", "ArrowDown"].into_iter().for_each(|key| browser.press(key));
        assert_shows(browser, "#details", &["Matching spans model.py:20 (1)"]);
        browser.press("Enter");
        assert_eq!(
            [front(browser), browser.text("#matches"), browser.text("#details h2")],
            ["Timeline", "1 of 1", "softmax"]
        );

        // No span names `main`, so it leads to its kernel. A selection out of sight is brought into it.
        ["Escape", "g", "ArrowUp"].into_iter().for_each(|key| browser.press(key));
        assert_shows(browser, "#details", &["main Python · train.py:9", "Matching spans softmax"]);
        ["f", "ArrowLeft"].into_iter().for_each(|key| browser.press(key));
        assert_eq!(window(browser), (0.0, 700.0));
        browser.press("Enter");
        assert_shows(browser, "#details", &["gemm kernel on queue 0 · 400 ms"]);
    });
}

#[test]
fn a_search_or_a_row_marks_frames_and_gives_their_share_once() {
    on_page(&model(), "", |browser| {
        browser.click_on("#tabs button", "Ranges");
        assert_shows(
            browser,
            "#panel",
            &["20.0% of all GPU time is in no range", "800 ms 80.0% mlp 1 10.0 ms"],
        );
        browser.press("g");
        let colours = |browser: &mut Browser| [0.3, 0.75].map(|share| colour(browser, 4, share));
        let [mlp, attention] = colours(browser);
        browser.type_text("/FORWARD");
        assert_eq!(browser.text("#matches"), "4 matches · 80.0%");
        browser.press("Enter");
        assert_eq!([browser.text("#matches"), browser.text("#details h2")], ["1 of 4 · 80.0%", "forward"]);

        browser.click_on("#tabs button", "Lines");
        assert_shows(
            browser,
            "#panel",
            &["model.py:21 Block.forward 3 700 ms 70.0%", "(no line) – 1 50.0 ms"],
        );
        browser.click_on("#panel td", "model.py:20");
        assert_eq!(browser.text("#matches"), "1 of 1 · 10.0%");
        browser.click_on("#panel td", "model.py:21");
        assert!(
            colours(browser)[0] != colours(browser)[1]
                && colours(browser)[1] != attention
                && mlp == attention
        );

        browser.press("t");
        assert_eq!(browser.text("#matches"), "3 matches");
        browser.click_on("#tabs button", "Operators");
        assert_shows(browser, "#panel", &["aten::linear 3 700 ms 70.0% (no operator) 2 200 ms"]);
        browser.click_on("#panel td", "aten::softmax");
        assert_eq!([front(browser), browser.text("#details h2")], ["Flame graph", "aten::softmax"]);
    });
}

#[test]
fn types_of_frame_differ_in_both_themes_and_a_narrow_window_shows_all() {
    on_page(&model(), "", |browser| {
        browser.resize(380, 760);
        browser.click_on("#panes button", "Flame graph");
        let mut colours = Vec::new();
        for scheme in ["light", "dark"] {
            browser.prefer(scheme);
            // A range, Python, native code, an operator, a kernel, and nothing.
            let places = [(1, 0.6), (3, 0.6), (1, 0.9), (6, 0.6), (7, 0.6), (7, 0.9)];
            colours.extend(places.map(|(row, share)| colour(browser, row, share)));
        }
        assert!(colours.iter().all_unique(), "{colours:?}");
        click(browser, 5, 0.3);
        assert_shows(browser, "#details", &["Linear.forward Python · torch/nn/linear.py:125"]);
        browser.type_text("/linear");
        let widths = "[document.documentElement.scrollWidth <= innerWidth, flame.width > 340, byId('details').offsetWidth > 340]";
        assert_eq!(browser.evaluate(widths), json!([true, true, true]));
    });
}

#[test]
fn names_stay_text_and_are_shown_whole() {
    let name = format!("</script><img src=x onerror=alert(1)>\n\u{202e}{}end", "long ".repeat(200));
    let shown = name.replace('\n', r"\u{a}").replace('\u{202e}', r"\u{202e}");
    let frames = [range(&name), ("cpython", &name, &name, 1), operator(&name), gpu(&name)];
    let kernel = identified(span("kernel", &name, 0, 5, origin(&frames)), 1, 0);
    let sandbox = with_profiles(
        folder(&[spans(7, Some(0), vec![kernel])], &[]),
        &[profile(7, &[sample(&frames, 5, 1, 1)])],
    );
    on_page(&sandbox, "", |browser| {
        for (tab, matches) in [("Operators", "1 of 4"), ("Lines", "1 of 1")] {
            browser.click_on("#tabs button", tab);
            browser.click_on("#panel td", "</script>");
            assert_shows(browser, "#matches", &[matches]);
            assert_eq!(browser.text("#details h2"), shown);
        }
        browser.press("Enter");
        assert_shows(browser, "#details", &[&format!("Code {shown}:1")]);
        assert_eq!(browser.evaluate("[document.images.length, document.scripts.length]"), json!([0, 1]));
    });
}

#[test]
fn tens_of_thousands_of_deep_stacks_are_drawn_quickly_and_a_search_finds_one() {
    const STACKS: u32 = 30_000;
    let stack = |n: u32| {
        let outer = (0..32).map(|depth| ("cpython", "call", "torch/module.py", depth + 1));
        let inner = [n / 1_000, n / 30 % 40, n].map(|line| ("cpython", "layer", "model.py", line + 1));
        let frames: Vec<_> =
            outer.chain(inner).chain([gpu(if n == 12_345 { "needle" } else { "hay" })]).collect();
        sample(&frames, (1 + n % 7).into(), 1, 0)
    };
    let sandbox = with_profiles(Sandbox::new(), &[profile(7, &(0..STACKS).map(stack).collect::<Vec<_>>())]);
    on_page(&sandbox, "", |browser| {
        assert_eq!(front(browser), "Flame graph", "there are no spans");
        browser.evaluate("flame.scroller.scrollTop = 1e6");
        // The work of a frame is bounded by the pixels, which unlike its time does not depend on the machine.
        let boxes = "(() => { let count = 0; const { painter } = flameGraph; const { box } = painter;
            painter.box = (...all) => (count++, box.apply(painter, all)); flameGraph.draw(); painter.box = box; return count; })()";
        assert!((2_000..5_000).contains(&browser.evaluate(boxes).as_u64().unwrap()));
        assert_eq!(colour(browser, 36, 0.2), colour(browser, 36, 0.8), "thin frames leave no gaps");

        browser.type_text("/needle");
        let kernels = "new Set(new Uint32Array(flameGraph.painter.context.getImageData(0, 36 * FRAME_HEIGHT + 2 - flame.scroller.scrollTop, flame.width, 1).data.buffer)).size";
        assert_eq!(browser.evaluate(kernels), 2, "a match that is thinner than a pixel shows");
        browser.evaluate("flame.scroller.scrollTop = 0");
        browser.press("Enter");
        let (from, to) = window(browser);
        assert_eq!(to - from, 50.0);
        click(browser, 36, 0.5);
        assert_shows(
            browser,
            "#details",
            &["needle GPU work GPU time 5.00 ms", "None is in the timeline", "layer (model.py:12346)"],
        );
    });
}
