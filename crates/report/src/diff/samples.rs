//! How much the executions of each kernel, range and line vary within one run.

use std::collections::BTreeMap;

use itertools::Itertools;
use rocm_otel_model::SlowCause;

use crate::aggregate::entry_mut;
use crate::recording::Linked;

/// There are at least half this many batches, once there are as many executions.
const MAX_BATCHES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Step,
    Kernel,
    Copy,
    Range,
    Line,
}

/// By subject and name.
#[derive(Default)]
pub struct Samples(pub BTreeMap<Subject, BTreeMap<String, Batches>>);

impl Samples {
    pub fn add(&mut self, subject: Subject, name: &str, nanoseconds: u64) {
        entry_mut(self.0.entry(subject).or_default(), name).add(nanoseconds as f64);
    }

    pub fn add_operations(&mut self, recording: &Linked) {
        for operation in recording.operations.iter().filter(|it| !it.is_outlier) {
            let own = if operation.part == SlowCause::Copy { Subject::Copy } else { Subject::Kernel };
            let ranges =
                recording.launch_of(operation).into_iter().flat_map(|call| recording.ranges_of(call));
            let ranges = ranges.unique().map(|name| (Subject::Range, name));
            for (subject, name) in ranges.chain([(own, operation.name), (Subject::Line, operation.location)])
            {
                self.add(subject, recording.strings.text(name), operation.end - operation.start);
            }
        }
    }
}

/// Sums of consecutive executions. Neighbours share the state of the GPU and of its clock, so they are not independent,
/// but long batches nearly are. This is the method of batch means.
#[derive(Default)]
pub struct Batches {
    /// The count and the nanoseconds of each.
    batches: Vec<(f64, f64)>,
    /// How often their size has doubled.
    doublings: i32,
}

impl Batches {
    fn add(&mut self, nanoseconds: f64) {
        match self.batches.last_mut() {
            Some((count, sum)) if *count < 2f64.powi(self.doublings) => {
                (*count, *sum) = (*count + 1.0, *sum + nanoseconds)
            }
            _ => {
                if self.batches.len() == MAX_BATCHES {
                    self.batches =
                        self.batches.iter().tuples().map(|(a, b)| (a.0 + b.0, a.1 + b.1)).collect();
                    self.doublings += 1;
                }
                self.batches.push((1.0, nanoseconds));
            }
        }
    }

    pub fn count(&self) -> f64 {
        self.batches.iter().map(|(count, _)| count).sum()
    }

    pub fn mean(&self) -> f64 {
        self.batches.iter().map(|(_, sum)| sum).sum::<f64>() / self.count()
    }

    /// The standard error of the mean, and its degrees of freedom, if there are enough executions to tell.
    pub fn error(&self) -> Option<(f64, f64)> {
        const MIN_BATCHES: usize = 5;
        let (batches, mean) = (self.batches.len() as f64, self.mean());
        let squares: f64 = self.batches.iter().map(|(count, sum)| (sum - mean * count).powi(2)).sum();
        let error = (squares * batches / (batches - 1.0)).sqrt() / self.count();
        (self.batches.len() >= MIN_BATCHES).then_some((error, batches - 1.0))
    }
}
