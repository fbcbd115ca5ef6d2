//! Resolves the user's counter names to what each GPU can count.

use std::collections::BTreeSet;

use rocm_otel_model::{CounterRecord, Record, Symbol};
use rocprofiler_sys::{Agent, Counter, CounterSet};

use super::explain;
use crate::sources::rocprofiler::Session;
use crate::state::Bridge;

const SUGGESTIONS: usize = 3;

/// What one GPU counts.
pub struct Selection {
    pub set: CounterSet,
    names: Vec<(u64, Symbol)>,
}

impl Selection {
    /// One value for each counter: the sum of its hardware instances.
    pub fn values(&self, readings: impl Iterator<Item = (u64, f64)>) -> Vec<(Symbol, f64)> {
        let mut sums = vec![None; self.names.len()];
        for (counter, value) in readings {
            if let Some((sum, _)) = sums.iter_mut().zip(&self.names).find(|(_, (id, _))| *id == counter) {
                *sum.get_or_insert(0.0) += value;
            }
        }
        self.names.iter().zip(sums).filter_map(|((_, name), sum)| Some((*name, sum?))).collect()
    }
}

/// The selection of each visible GPU that can count something. Each problem is logged once for each GPU model.
pub fn select(session: &Session, bridge: &Bridge, names: &[String]) -> Vec<(u64, Selection)> {
    let (mut selections, mut warnings) = (Vec::new(), BTreeSet::new());
    for gpu in session.agents().iter().filter(|agent| agent.is_gpu && agent.visible) {
        match select_on(session, bridge, gpu, names, &mut warnings) {
            Ok(selection) => selections.extend(selection.map(|selection| (gpu.id, selection))),
            Err(why) => {
                warnings.insert(format!("{} can't count {}: {}", gpu.arch, names.join(","), explain(&why)));
            }
        }
    }
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    selections
}

fn select_on(
    session: &Session,
    bridge: &Bridge,
    gpu: &Agent,
    names: &[String],
    warnings: &mut BTreeSet<String>,
) -> Result<Option<Selection>, rocprofiler_sys::Error> {
    let offered = session.sdk.counters(gpu.id)?;
    let find = |name: &String| {
        offered.iter().find(|counter| counter.name == *name).or_else(|| {
            let (arch, nearest) = (&gpu.arch, nearest(name, &offered).join(", "));
            warnings.insert(format!(
                "{arch} has no counter {name:?}; the nearest are {nearest}, and `rocm-otel counters` lists all"
            ));
            None
        })
    };
    let found: Vec<_> = names.iter().filter_map(find).collect();
    if found.is_empty() {
        return Ok(None);
    }
    let set = session.sdk.create_set(gpu.id, &found.iter().map(|counter| counter.id).collect::<Vec<_>>())?;
    let define = |counter: &Counter| {
        let (name, description) = (Symbol::essential(&counter.name), counter.description.clone());
        session.delivery.send(bridge, Record::Counter(CounterRecord::Defined { name, description }));
        (counter.id, name)
    };
    Ok(Some(Selection { set, names: found.into_iter().map(define).collect() }))
}

fn nearest<'a>(name: &str, offered: &'a [Counter]) -> Vec<&'a str> {
    let name = name.to_ascii_uppercase();
    let similarity =
        |counter: &Counter| strsim::normalized_damerau_levenshtein(&name, &counter.name.to_ascii_uppercase());
    let mut ranked: Vec<_> = offered.iter().map(|counter| (similarity(counter), &*counter.name)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    ranked.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect()
}
