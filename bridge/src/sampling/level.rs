//! The detail that is in force: the one chosen, unless a capture overrides it.

use std::sync::Mutex;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_config::Detail;

use crate::os::guard::lock;

pub struct Level {
    /// A `Detail` as a number, so that a call pays one load to know it.
    current: AtomicU8,
    /// The chosen detail, and when the capture ends.
    choice: Mutex<(Detail, Option<u64>)>,
}

impl Level {
    pub fn new(detail: Detail) -> Self {
        Self { current: AtomicU8::new(detail as u8), choice: Mutex::new((detail, None)) }
    }

    #[inline]
    pub fn current(&self) -> Detail {
        const AUTO: u8 = Detail::Auto as u8;
        const TAIL: u8 = Detail::Tail as u8;
        const ALL: u8 = Detail::All as u8;
        const METRICS: u8 = Detail::Metrics as u8;
        match self.current.load(Relaxed) {
            AUTO => Detail::Auto,
            TAIL => Detail::Tail,
            ALL => Detail::All,
            METRICS => Detail::Metrics,
            _ => Detail::Off,
        }
    }

    /// The detail outside a capture, and when a running capture ends.
    pub fn choice(&self) -> (Detail, Option<u64>) {
        *lock(&self.choice)
    }

    /// Sets the detail, and ends any capture.
    pub fn choose(&self, detail: Detail) {
        self.change(|choice| *choice = (detail, None));
    }

    pub fn capture(&self, until: u64) {
        self.change(|(_, end)| *end = (*end).max(Some(until)));
    }

    pub fn expire(&self, now: u64) {
        self.change(|(_, end)| *end = end.filter(|end| now < *end));
    }

    fn change(&self, change: impl FnOnce(&mut (Detail, Option<u64>))) {
        let mut choice = lock(&self.choice);
        change(&mut choice);
        let detail = if choice.1.is_some() { Detail::All } else { choice.0 };
        self.current.store(detail as u8, Relaxed);
    }
}
