//! What `import` shows on stderr while it works: a bar on a terminal, and the exporter's warnings.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::console;

/// A bar that is hidden unless stderr is a terminal. Warnings appear above it.
pub fn start() -> ProgressBar {
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    let warnings = Warnings { bar: bar.clone(), shown: Mutex::default() };
    // It fails only if it has been done before.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(warnings));
    bar
}

/// Restarts the bar for a phase of `length` bytes or records.
pub fn phase(bar: &ProgressBar, name: &'static str, length: u64, amounts: &str) {
    let template = format!("{{msg:9}} {{bar:30}} {{percent:>3}}%  {amounts}");
    bar.set_style(ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.update(|state| {
        state.set_pos(0);
        state.set_len(length);
    });
    bar.set_message(name);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
}

struct Warnings {
    bar: ProgressBar,
    /// Every process's exporter would give the same warnings, so each is shown once.
    shown: Mutex<HashSet<String>>,
}

impl<S: Subscriber> Layer<S> for Warnings {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level() <= Level::WARN && metadata.target().starts_with("rocm_otel")
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            let warning = format!("{value:?}");
            if self.shown.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.clone()) {
                self.bar.suspend(|| console::eprint(warning));
            }
        });
    }
}
