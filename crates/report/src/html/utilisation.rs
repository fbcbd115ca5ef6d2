//! GPU utilisation that the page can't compute from its spans: over the whole run, and where spans are sampled.

use serde_json::{Value, json};

use crate::summary::Summary;

const PARTS: usize = 2_048;

/// For each equal part of the run, the mean of the GPUs' busy shares.
pub fn overall(summary: &Summary) -> Vec<f32> {
    let (origin, last) = summary.extent;
    let place =
        |time: u64| (time.clamp(origin, last) - origin) as f64 / (last - origin).max(1) as f64 * PARTS as f64;
    let mut mean = vec![0.0; PARTS];
    for gpu in &summary.gpus {
        let mut shares = [0.0; PARTS];
        let exact = gpu.busy.iter().map(|&(start, end)| (start, end, 1.0));
        let estimated =
            gpu.estimates.iter().flat_map(|(_, periods)| periods).map(|it| (it.start, it.end, it.share()));
        for (start, end, share) in exact.chain(estimated) {
            let (from, to) = (place(start), place(end));
            for (part, sum) in shares.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                *sum += share * (to.min((part + 1) as f64) - from.max(part as f64));
            }
        }
        for (mean, share) in mean.iter_mut().zip(shares) {
            *mean += (share.min(1.0) / summary.gpus.len() as f64) as f32;
        }
    }
    mean
}

/// For each process whose spans are a sample and each of its GPUs: the busy nanoseconds so far at each export.
pub fn estimates(summary: &Summary) -> Vec<Value> {
    let mut estimates = Vec::new();
    for gpu in &summary.gpus {
        for (process, periods) in &gpu.estimates {
            let since = |time: u64| time.saturating_sub(summary.extent.0);
            let first = periods.first().map_or(0, |period| since(period.start));
            let (mut times, mut totals) = (vec![first], vec![0.0]);
            for (index, period) in periods.iter().enumerate() {
                times.push(since(period.end));
                totals.push(totals[index] + period.share().min(1.0) * (period.end - period.start) as f64);
            }
            estimates.push(json!({"process": process, "gpu": gpu.id, "times": times, "totals": totals}));
        }
    }
    estimates
}
