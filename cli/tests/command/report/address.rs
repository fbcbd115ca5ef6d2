//! The page's state in its URL.

use rocm_otel_browser::Browser;
use serde_json::{Value, json};

use super::details::select;
use super::folder;
use super::job::Job;
use super::page::{assert_shows, launches, on_page, window};
use super::profiles::model;

/// All that the reader sees, once the URL has it.
fn state(browser: &mut Browser) -> Value {
    browser.fragment();
    let shown = ["#panes [aria-pressed=true]", "#tabs [aria-selected=true]", "#matches", "#details"]
        .map(|it| browser.text(it));
    let places =
        "[view, flame].map((it) => [it.from, it.to, it.selected, it.scroller.scrollTop].map(Math.round))";
    json!([
        shown,
        browser.evaluate(places),
        browser.evaluate("[byId('search').value, view.layout.tracks.length]")
    ])
}

#[test]
fn each_view_survives_a_reload_and_back_and_forward_lead_through_them() {
    on_page(&model(), "", |browser| {
        let changes: [fn(&mut Browser); 10] = [
            |browser| select(browser, "queue 0", 300.0),
            |browser| browser.type_text("wwd"),
            |browser| browser.click_on("#tabs button", "Lines"),
            |browser| browser.type_text("/gemm &#%=é"),
            |browser| browser.click_on("#show-flame", ""),
            |browser| browser.press("ArrowDown"),
            |browser| browser.type_text("ww"),
            |browser| browser.press("t"),
            |browser| browser.press("m"),
            |browser| browser.press("c"),
        ];
        let mut states = vec![state(browser)];
        assert_eq!(browser.fragment(), "");
        for change in changes {
            change(browser);
            let changed = state(browser);
            assert!(!states.contains(&changed), "{changed}");
            browser.reload();
            assert_eq!(state(browser), changed);
            states.push(changed);
        }
        for earlier in states.iter().rev().skip(1) {
            browser.go(-1);
            assert_eq!(&state(browser), earlier);
        }
        for later in &states[1..] {
            browser.go(1);
            assert_eq!(&state(browser), later);
        }
    });
}

#[test]
fn a_link_finds_its_span_far_down_and_in_a_page_of_another_part_of_the_run() {
    let mut job = Job::of(40);
    job.collective("all_reduce", 1, |rank| rank);
    on_page(&job.write(), "", |browser| {
        browser.type_text(r#"/rocm.communicator.rank="33""#);
        browser.press("Enter");
        let before = state(browser);
        assert!(before[1][0][3].as_u64().unwrap() > 1_000, "{before}");
        browser.reload();
        assert_eq!(state(browser), before);
    });

    let (sandbox, mut link) = (folder(&launches(), &[]), String::new());
    on_page(&sandbox, "", |browser| {
        select(browser, "queue 1", 780.0);
        browser.press("f");
        link = browser.fragment();
    });
    on_page(&sandbox, "--from 500ms", |browser| {
        browser.enter_fragment(&link);
        assert_shows(browser, "#details", &["kernel on queue 1", "rocm.correlation_id 715"]);
        assert_eq!(window(browser), (765.0, 795.0));
    });
}

#[test]
fn a_damaged_url_does_no_harm() {
    const KEYS: [&str; 11] = [
        "view",
        "tab",
        "collapsed",
        "span",
        "from",
        "stretch",
        "zoom",
        "scroll",
        "frame",
        "flame-zoom",
        "flame-scroll",
    ];
    on_page(&model(), "", |browser| {
        let first = state(browser);
        let huge = "99999999999999999";
        for value in [
            "",
            "-1",
            "NaN-Infinity",
            "1e3-0x10",
            "__proto__",
            "%E0%A4%",
            &format!("{huge}-{huge}"),
            &"9".repeat(400),
        ] {
            browser.enter_fragment(&KEYS.map(|key| format!("{key}={value}")).join("&"));
            assert_eq!(state(browser), first, "{value}");
        }
        browser.reload();
        assert_eq!(state(browser), first);

        // What is sound still holds, and text stays text.
        browser.enter_fragment("zoom=9-3&tab=Ranges&=&&span=0-&search=<img src=x onerror=alert(1)>&other=1");
        browser.reload();
        assert_eq!(browser.text("#tabs [aria-selected=true]"), "Ranges");
        assert_eq!(state(browser)[1], first[1]);
        assert_eq!(
            browser.evaluate("[byId('search').value, document.images.length]"),
            json!(["<img src=x onerror=alert(1)>", 0])
        );
    });
}
