//! By how much each step's prefills delay the other requests.
//!
//! A step with only prefills delays the others by all its GPU time, whether it serves them too or they have to wait for
//! it. One that also decodes would have run anyway, so only its excess over recent steps without prefills counts.

use rocm_otel_model::{SpanRef, Step};
use rustc_hash::FxHashMap;

use super::steps::FinishedStep;

/// The usual time of a step without prefills is averaged over about this many, since it changes with the batch.
const WINDOW: f64 = 4.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Delay {
    pub(super) seconds: f64,
    /// How many of the steps behind it had no measured GPU time.
    pub(super) estimates: u64,
}

#[derive(Default)]
pub(super) struct Contention {
    /// What the prefills of all finished steps have added.
    pub(super) total: Delay,
    without_prefills: Option<f64>,
}

/// The prefills of one step.
#[derive(Default)]
pub(super) struct Prefills {
    /// The seconds that they have added.
    added: f64,
    weight: f64,
    by_request: FxHashMap<SpanRef, f64>,
}

impl Prefills {
    /// The seconds that those of other requests have added.
    pub(super) fn of_others(&self, request: SpanRef) -> f64 {
        self.by_request.get(&request).map_or(self.added, |own| self.added * (1.0 - own / self.weight))
    }
}

impl Contention {
    pub(super) fn add_step(&mut self, step: &Step, finished: &FinishedStep) -> Prefills {
        let gpu_time = finished.gpu_time.unwrap_or(0.0);
        let (mut prefills, mut other_weight) = (Prefills::default(), 0.0);
        let phase = step.phases.iter().position(|phase| phase == Step::PREFILL);
        for part in &step.requests {
            match phase.is_some() && part.phase.map(usize::from) == phase {
                true => *prefills.by_request.entry(part.context.span).or_default() += part.weight,
                false => other_weight += part.weight,
            }
        }
        // The tokens also count those of requests that are not traced.
        let [prefill_tokens, decode_tokens] = step.tokens.map(|tokens| tokens as f64);
        prefills.weight = prefills.by_request.values().sum::<f64>().max(prefill_tokens);
        let other_weight = decode_tokens.max(other_weight);
        prefills.added = match self.without_prefills {
            usual if prefills.weight == 0.0 => {
                let usual = usual.unwrap_or(gpu_time);
                if other_weight > 0.0 {
                    self.without_prefills = Some(usual + (gpu_time - usual) / WINDOW);
                }
                0.0
            }
            Some(usual) if other_weight > 0.0 => (gpu_time - usual).max(0.0),
            _ => gpu_time * prefills.weight / (prefills.weight + other_weight),
        };
        self.total.seconds += prefills.added;
        self.total.estimates +=
            u64::from(prefills.weight > 0.0 && (finished.estimated || finished.gpu_time.is_none()));
        prefills
    }
}
