//! What the SDK's numbers for the operations of a kind stand for. They differ between releases, so they are
//! learned from their names.

use std::sync::OnceLock;

use rocprofiler_sys::{Callback, Kind, Sdk};

pub struct Operations<T>(OnceLock<Vec<(u32, T)>>);

impl<T: Copy> Operations<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Keeps the operations whose names have a `meaning`, and gives their numbers.
    pub fn learn(&self, sdk: &Sdk, kind: Kind, meaning: impl Fn(&str) -> Option<T>) -> Vec<u32> {
        let pair = |(number, name): (u32, String)| Some((number, meaning(&name)?));
        let pairs = self.0.get_or_init(|| sdk.operations(kind).into_iter().filter_map(pair).collect());
        pairs.iter().map(|(number, _)| *number).collect()
    }

    pub fn of(&self, callback: Callback) -> Option<T> {
        self.0.get()?.iter().find(|(number, _)| *number == callback.operation).map(|(_, meaning)| *meaning)
    }
}
