//! Tells a change from noise.

use itertools::Itertools;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::run::Measure;

/// Noise alone makes anything significant in at most this share of comparisons of two runs.
pub const LEVEL: f64 = 0.01;
/// What differs between runs and shows in neither, such as the GPU's clock, as a relative error.
const BETWEEN_RUNS: f64 = 0.01;
/// Estimated counts are taken to differ if one is this many times the other, and the larger is at least so many.
const CLEAR_RATIO: f64 = 2.0;
const CLEAR_CALLS: f64 = 20.0;

/// The probability that noise alone makes the times differ this much, by Welch's test on their logarithms. Each measure
/// comes with the number that its time is divided by.
pub fn p_value((before, before_divisor): (&Measure, f64), (after, after_divisor): (&Measure, f64)) -> f64 {
    let is_counted = !before.has_estimated_calls && !after.has_estimated_calls;
    if before.calls == 0.0 || after.calls == 0.0 {
        let calls = before.calls + after.calls;
        return f64::from(!(calls >= CLEAR_CALLS || is_counted && calls > 0.0));
    }
    let calls = (after.calls / after_divisor / (before.calls / before_divisor)).ln();
    let calls = if is_counted || calls.abs() >= CLEAR_RATIO.ln() { calls } else { 0.0 };
    let change = calls + (after.mean / before.mean).ln();
    // The spans and the metrics are different samples, and must agree.
    let shown = after.time / after_divisor - before.time / before_divisor;
    if !change.is_finite() || change * shown <= 0.0 {
        return 1.0;
    }
    let variances = [before, after].map(|it| ((it.error / it.mean).powi(2), it.degrees));
    let variance = variances.iter().map(|(it, _)| it).sum::<f64>() + BETWEEN_RUNS.powi(2);
    let degrees = variance.powi(2) / variances.iter().map(|(it, degrees)| it * it / degrees).sum::<f64>();
    let statistic = change.abs() / variance.sqrt();
    let distribution = StudentsT::new(0.0, 1.0, degrees.min(1e4)).ok().filter(|_| statistic.is_finite());
    distribution.map_or(1.0, |it| 2.0 * it.sf(statistic))
}

/// The largest p-value that is significant among these, by Holm's correction for their number.
pub fn critical_value(p_values: &[f64]) -> Option<f64> {
    let sorted = p_values.iter().copied().sorted_by(f64::total_cmp).enumerate();
    sorted.take_while(|(rank, p)| p * (p_values.len() - rank) as f64 <= LEVEL).last().map(|(_, p)| p)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holms_correction_stops_at_the_first_value_that_fails() {
        assert_eq!(critical_value(&[0.5, 0.003, 0.002, 0.006]), Some(0.003));
        assert_eq!(critical_value(&[0.004, 0.004, 0.004]), None);
    }

    #[test]
    fn the_p_value_is_that_of_students_distribution() {
        // With 10 degrees of freedom, 5% of the distribution lies beyond ±2.228.
        let measure = |mean: f64| Measure {
            calls: 1.0,
            time: mean,
            mean,
            error: mean,
            degrees: 5.0,
            ..Measure::default()
        };
        let p = p_value((&measure(1.0), 1.0), (&measure((2.228 * 2f64.sqrt()).exp()), 1.0));
        assert!((p - 0.05).abs() < 1e-4, "{p}");
    }
}
