//! The names that took the most time.

use std::cmp::Reverse;
use std::sync::Arc;

use rocm_otel_model::{Attributes, OwnedValue};
use rustc_hash::FxHashMap;

const TOP: usize = 5;

#[derive(Default)]
pub(crate) struct Ranking(FxHashMap<&'static str, u64>);

impl Ranking {
    pub(crate) fn add(&mut self, name: &'static str, time: u64) {
        *self.0.entry(name).or_default() += time;
    }

    /// Sets `several` to the top names, and `one` to the first, since Jaeger can't search inside an array.
    pub(crate) fn describe(&self, attributes: &mut Attributes, one: &'static str, several: &'static str) {
        let mut ranked: Vec<_> = self.0.iter().map(|(name, time)| (Reverse(*time), *name)).collect();
        ranked.sort_unstable();
        let top = ranked.iter().take(TOP).map(|(_, name)| Arc::from(*name));
        attributes.set_some(one, ranked.first().map(|(_, name)| *name));
        attributes.set_some(several, (!ranked.is_empty()).then(|| OwnedValue::Strs(top.collect())));
    }
}
