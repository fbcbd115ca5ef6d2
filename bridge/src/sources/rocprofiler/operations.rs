//! Maps the SDK's operation numbers of one kind to values. The numbers differ between releases, so they are looked
//! up by name.

use std::sync::OnceLock;

use rocprofiler_sys::{Callback, Kind, Sdk};

pub struct Operations<T>(OnceLock<Vec<(u32, T)>>);

impl<T: Copy> Operations<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Stores the operations whose names have a `meaning`, and returns their numbers.
    pub fn learn(&self, sdk: &Sdk, kind: Kind, meaning: impl Fn(&str) -> Option<T>) -> Vec<u32> {
        let pair = |(number, name): (u32, String)| Some((number, meaning(&name)?));
        let pairs = self.0.get_or_init(|| sdk.operations(kind).into_iter().filter_map(pair).collect());
        pairs.iter().map(|(number, _)| *number).collect()
    }

    pub fn of(&self, callback: Callback) -> Option<T> {
        self.0.get()?.iter().find(|(number, _)| *number == callback.operation).map(|(_, meaning)| *meaning)
    }
}
