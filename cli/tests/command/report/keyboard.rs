//! The page without a mouse, and in a narrow window.

use rocm_otel_browser::Browser;
use serde_json::json;

use super::folder;
use super::page::{assert_shows, launches, on_page};
use super::profiles::model;

fn press(browser: &mut Browser, keys: &[&str]) {
    keys.iter().for_each(|key| browser.press(key));
}

/// Presses Tab until the focus is on an element that matches `selector`.
#[track_caller]
fn tab_to(browser: &mut Browser, selector: &str) {
    let is_there = format!("document.activeElement.matches({selector:?})");
    let arrives = (0..40).any(|_| {
        browser.press("Tab");
        browser.evaluate(&is_there) == true
    });
    assert!(arrives, "Tab does not lead to {selector}");
}

#[test]
fn the_keys_reach_every_track_the_tabs_the_rows_and_the_details() {
    on_page(&folder(&launches(), &[]), "", |browser| {
        for lane in ["range on thread 11", "api on thread 11", "thread 12", "queue 0", "queue 1", "queue 1"] {
            browser.press("ArrowDown");
            assert_shows(browser, "#details p", &[lane]);
        }
        press(browser, &["ArrowUp", "c"]);
        assert_eq!(browser.evaluate("view.layout.tracks.length"), 1);
        press(browser, &["c", "i", "Tab", "Enter"]);
        assert_shows(browser, "#details", &["hipLaunchKernel api on thread 11"]);

        tab_to(browser, "#divider");
        let height =
            |browser: &mut Browser| browser.evaluate("byId('panels').offsetHeight").as_u64().unwrap();
        let before = height(browser);
        browser.press("ArrowUp");
        assert_eq!(height(browser), before + 40);
        press(browser, &["Tab", "ArrowRight"]);
        assert_shows(browser, "#panel", &["hipLaunchKernel 20"]);
        browser.press("Home");
        tab_to(browser, "tbody tr");
        press(browser, &["ArrowDown", "Enter"]);
        assert_shows(browser, "#details", &["softmax kernel on queue 1"]);
        browser.press("n");
        assert_eq!(browser.text("#matches"), "2 of 3");

        // From a row to the details, only that row's two buttons are stops.
        tab_to(browser, "tbody tr");
        press(browser, &["ArrowUp", "Tab", "Tab", "Tab"]);
        assert_eq!(browser.evaluate("document.activeElement.id"), "details");
    });
}

#[test]
fn enter_on_a_row_of_any_table_leads_to_a_span() {
    on_page(&model(), "", |browser| {
        for (tab, span) in [
            ("Kernels", "gemm kernel on queue 0 · 400 ms"),
            ("Fills", "fill fill on queue 0"),
            ("Operators", "gemm kernel on queue 0 · 400 ms"),
            ("Lines", "gemm kernel on queue 0 · 400 ms"),
            ("Ranges", "forward range"),
            ("GPUs", "gemm kernel on queue 0 · 400 ms"),
        ] {
            press(browser, &["Escape", "g"]);
            browser.click_on("#tabs button", tab);
            tab_to(browser, "tbody tr");
            browser.press("Enter");
            assert_shows(browser, "#details", &[span]);
            assert_eq!(browser.evaluate("document.activeElement.id"), "scroller", "{tab}");
        }
    });
}

#[test]
fn every_control_can_be_clicked_in_a_narrow_or_low_window() {
    // Only what the reader can scroll is scrolled: a box that hides its overflow is put back.
    const OUT_OF_REACH: &str = "[...document.querySelectorAll('button, input, select, #details dd')]
        .filter((it) => it.checkVisibility({ visibilityProperty: true }) && (it.closest('dialog') || !byId('help').open))
        .filter((it) => {
            it.scrollIntoView({ block: 'center', inline: 'center' });
            for (let box = it; box; box = box.parentElement) if (getComputedStyle(box).overflowX === 'hidden') box.scrollLeft = 0;
            const { x, y, width, height } = it.getBoundingClientRect();
            return !it.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }).map((it) => it.id || it.textContent)";
    on_page(&model(), "", |browser| {
        for (width, height) in [(720, 400), (320, 568)] {
            browser.resize(width, height);
            browser.click_on("#panel .link", "400 ms");
            assert_eq!(browser.evaluate(OUT_OF_REACH), json!([]), "at {width}");
            let fits = "[document.documentElement, byId('tabs'), byId('details')].map((it) => it.scrollWidth <= it.clientWidth)";
            assert_eq!(browser.evaluate(fits), json!([true, true, true]), "at {width}");
            assert_eq!(browser.evaluate("view.width > innerWidth / 2"), true);
            browser.press("?");
            assert_eq!(browser.evaluate(OUT_OF_REACH), json!([]), "at {width}");
            browser.click_on("#help button", "Close");
        }
        browser.click_on("#show-timeline", "");
    });
}
