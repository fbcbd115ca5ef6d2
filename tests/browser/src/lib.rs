//! The report's page in headless Chromium, used through real mouse and key events. Faults panic.

mod devtools;

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rocm_otel_runtimes::chromium;
use serde_json::{Value, json};

use devtools::DevTools;

/// A place in the window, in CSS pixels.
pub type Point = (f64, f64);

/// One tab, at first of 1,400 by 860 pixels.
pub struct Browser(DevTools);

impl Browser {
    /// Starts the browser that [`chromium::provide`] gives.
    pub fn start() -> anyhow::Result<Self> {
        let mut tools = DevTools::start(&chromium::provide()?);
        for domain in ["Page", "Runtime", "Log", "Network"] {
            tools.call(&format!("{domain}.enable"), json!({}));
        }
        tools.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        let mut browser = Self(tools);
        browser.resize(1_400, 860);
        Ok(browser)
    }

    /// Gives the window this size, in CSS pixels.
    pub fn resize(&mut self, width: u32, height: u32) {
        let window = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.0.call("Emulation.setDeviceMetricsOverride", window);
    }

    /// Opens a page, and waits until it has drawn itself.
    pub fn open(&mut self, page: &Path) {
        let bytes = page.canonicalize().unwrap().into_os_string().into_encoded_bytes();
        let escape = |&byte: &u8| if byte == b'/' { "/".to_owned() } else { format!("%{byte:02x}") };
        self.0.events.clear();
        let url = format!("file://{}", bytes.iter().map(escape).collect::<String>());
        self.load("Page.navigate", json!({"url": url}));
    }

    /// Loads the page again from its URL.
    pub fn reload(&mut self) {
        self.fragment();
        self.load("Page.reload", json!({}));
    }

    /// The URL's fragment, once the page has brought it up to date.
    pub fn fragment(&mut self) -> String {
        assert!((0..600).any(|_| self.evaluate("address.isSaved") == true), "the URL is not kept up to date");
        self.evaluate("location.hash.slice(1)").as_str().unwrap().to_owned()
    }

    /// Enters another fragment, as in the address bar.
    pub fn enter_fragment(&mut self, fragment: &str) {
        self.traverse(&format!("location.hash = {}", json!(fragment)));
    }

    /// Goes forward in the history by so many entries, or back if that is negative.
    pub fn go(&mut self, entries: i32) {
        self.traverse(&format!("history.go({entries})"));
    }

    /// The value of an expression, in which `view`, `timeline`, `flame`, `flameGraph` and `address` are the page's, after the next frame.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let expression = format!(
            "app.then(async ({{ view, timeline, flame, flameGraph, address }}) => {{ await new Promise(requestAnimationFrame); return ({expression}); }})"
        );
        let request = json!({"expression": expression, "awaitPromise": true, "returnByValue": true});
        let mut answer = self.0.call("Runtime.evaluate", request);
        assert!(answer["exceptionDetails"].is_null(), "{expression} threw {answer}");
        answer["result"]["value"].take()
    }

    /// What an element shows, with each run of white space as one space.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({selector:?}).innerText"));
        text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Lets the pages that are opened from now on be ones without the report's script.
    pub fn expect_static_pages(&mut self) {
        self.0.call("Page.addScriptToEvaluateOnNewDocument", json!({"source": "app = Promise.resolve({})"}));
    }

    /// The middle of the first element that matches `selector` and whose text begins with `text`.
    pub fn find(&mut self, selector: &str, text: &str) -> Point {
        let all = format!("[...document.querySelectorAll({selector:?})]");
        let found = format!("{all}.find((it) => it.textContent.startsWith({}))", json!(text));
        let middle = "[box.x + box.width / 2, box.y + box.height / 2]";
        let scrolled = "(it.scrollIntoView({ block: 'nearest' }), it.getBoundingClientRect())";
        serde_json::from_value(
            self.evaluate(&format!("[{found}].map((it) => {scrolled}).map((box) => {middle})[0]")),
        )
        .unwrap()
    }

    /// Moves the mouse there.
    pub fn hover(&mut self, point: Point) {
        self.mouse("mouseMoved", point, json!({}));
    }

    /// Clicks so many times.
    pub fn click(&mut self, point: Point, times: u32) {
        self.hover(point);
        for count in 1..=times {
            for event in ["mousePressed", "mouseReleased"] {
                self.mouse(event, point, json!({"button": "left", "clickCount": count}));
            }
        }
    }

    /// Clicks the element that [`Self::find`] finds.
    pub fn click_on(&mut self, selector: &str, text: &str) {
        let point = self.find(selector, text);
        self.click(point, 1);
    }

    /// Drags with the left button.
    pub fn drag(&mut self, from: Point, to: Point) {
        self.hover(from);
        for (event, point) in [("mousePressed", from), ("mouseMoved", to), ("mouseReleased", to)] {
            self.mouse(
                event,
                point,
                json!({"button": "left", "buttons": u8::from(event != "mouseReleased"), "clickCount": 1}),
            );
        }
    }

    /// Turns the wheel by so many pixels, which are positive for down.
    pub fn wheel(&mut self, point: Point, pixels: f64) {
        self.hover(point);
        self.mouse("mouseWheel", point, json!({"deltaX": 0, "deltaY": pixels}));
    }

    /// Presses a key, which is a character or a name such as `Enter`.
    pub fn press(&mut self, key: &str) {
        // The browser's own actions, such as moving the focus, go by the code and the text.
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "ArrowLeft" => (37, ""),
            "ArrowUp" => (38, ""),
            "ArrowRight" => (39, ""),
            "ArrowDown" => (40, ""),
            _ => (0, if key.chars().count() == 1 { key } else { "" }),
        };
        for (event, text) in [("keyDown", text), ("keyUp", "")] {
            let event = json!({"type": event, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.0.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Presses the key of each character.
    pub fn type_text(&mut self, text: &str) {
        text.chars().for_each(|key| self.press(&key.to_string()));
    }

    /// Sets the system's preference, `light` or `dark`, and waits until the page has followed it.
    pub fn prefer(&mut self, scheme: &str) {
        self.0.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        let has_followed = format!("document.documentElement.dataset.theme === {scheme:?}");
        assert!((0..100).any(|_| self.evaluate(&has_followed) == true), "the page did not turn {scheme}");
    }

    /// Writes what the window shows to a PNG file.
    pub fn screenshot(&mut self, path: &Path) {
        self.evaluate("0");
        let answer = self.0.call("Page.captureScreenshot", json!({}));
        fs::write(path, STANDARD.decode(answer["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    /// Since the page was opened: its exceptions, the browser's complaints, and its requests for anything else.
    pub fn incidents(&mut self) -> Vec<String> {
        self.evaluate("0");
        let is_incident = |event: &&Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Page.javascriptDialogOpening") => true,
            Some("Log.entryAdded") => event["params"]["entry"]["level"] == "error",
            Some("Network.requestWillBeSent") => {
                event["params"]["type"] != "Document" && event["params"]["request"]["url"] != "data:,"
            }
            _ => false,
        };
        self.0.events.iter().filter(is_incident).map(Value::to_string).collect()
    }

    fn load(&mut self, method: &str, parameters: Value) {
        self.0.events.retain(|event| event["method"] != "Page.loadEventFired");
        self.0.call(method, parameters);
        self.0.wait_for("Page.loadEventFired");
        self.evaluate("0");
    }

    /// Runs a statement that leads to another entry of the history, and waits until the page is there.
    fn traverse(&mut self, statement: &str) {
        self.fragment();
        self.evaluate(&format!(
            "new Promise((done) => {{ addEventListener('popstate', () => done(0)); {statement}; }})"
        ));
    }

    fn mouse(&mut self, event: &str, (x, y): Point, mut fields: Value) {
        (fields["type"], fields["x"], fields["y"]) = (event.into(), x.into(), y.into());
        self.0.call("Input.dispatchMouseEvent", fields);
    }
}
