//! GPU time by range, by operator and by line.

use std::collections::BTreeMap;

use itertools::Itertools;
use rocm_otel_model::FrameType;
use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::profile::{CodeLocation, Cost, Profile};
use crate::work::ratio;

#[derive(Serialize)]
pub struct Breakdown {
    /// Both lists have the costliest first, and add up to the total.
    pub operators: Vec<Part<Operator>>,
    pub lines: Vec<Part<Line>>,
    #[serde(skip)]
    pub ranges: RangeTimes,
    #[serde(skip)]
    pub total: Cost,
    /// The part of the total whose stacks are not known, because there were too many.
    #[serde(skip)]
    pub overflow: Cost,
    #[serde(skip)]
    pub estimated: bool,
}

/// The work that has one operator, or one line.
#[derive(Serialize)]
pub struct Part<T> {
    #[serde(flatten)]
    pub key: T,
    pub calls: u64,
    pub gpu_seconds: f64,
    pub share: f64,
    pub estimated: bool,
}

/// The default stands for the work that has none.
#[derive(Default, PartialEq, Serialize)]
pub struct Operator {
    pub name: Option<String>,
}

/// The default stands for the work that has none.
#[derive(Default, PartialEq, Serialize)]
pub struct Line {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl<T: Default + PartialEq> Part<T> {
    pub fn is_known(&self) -> bool {
        self.key != T::default()
    }
}

/// The work that was launched in ranges, at any depth.
#[derive(Default)]
pub struct RangeTimes {
    pub by_name: BTreeMap<String, Cost>,
    /// In nanoseconds.
    pub in_any: f64,
}

impl Breakdown {
    /// `is_sampled` says that some GPU work has no span, and so may not have been timed.
    pub fn of(profile: &Profile, is_sampled: bool) -> Self {
        let estimated = is_sampled || profile.is_weighted;
        let text = |number| (number != 0).then(|| profile.strings.text(number).to_owned());
        let operators = profile.operators.iter().map(|(&name, &cost)| (Operator { name: text(name) }, cost));
        let lines = profile.lines.iter().map(|(&CodeLocation { function, file, line }, &cost)| {
            (Line { function: text(function), file: text(file), line: (line != 0).then_some(line) }, cost)
        });
        Self {
            operators: parts(operators, profile.total, estimated),
            lines: parts(lines, profile.total, estimated),
            ranges: RangeTimes::of(profile),
            total: profile.total,
            overflow: profile.overflow,
            estimated,
        }
    }

    /// Whether any work has a range, an operator or a line.
    pub fn has_any(&self) -> bool {
        !self.ranges.by_name.is_empty()
            || self.operators.iter().any(Part::is_known)
            || self.lines.iter().any(Part::is_known)
    }
}

fn parts<T>(costs: impl Iterator<Item = (T, Cost)>, total: Cost, estimated: bool) -> Vec<Part<T>> {
    let part = |(key, cost): (T, Cost)| Part {
        key,
        calls: cost.count.round() as u64,
        gpu_seconds: cost.nanoseconds / 1e9,
        share: ratio(cost.nanoseconds, total.nanoseconds),
        estimated,
    };
    costs.map(part).sorted_by(|a, b| b.gpu_seconds.total_cmp(&a.gpu_seconds)).collect()
}

impl RangeTimes {
    fn of(profile: &Profile) -> Self {
        let (mut by_name, mut in_any) = (BTreeMap::<u32, Cost>::new(), 0.0);
        // The ranges around the node, with their depths. One that is inside itself counts only the outer time.
        let (mut open, mut names) = (Vec::<(usize, u32)>::new(), FxHashSet::default());
        for visit in profile.walk() {
            while let Some((_, name)) = open.pop_if(|(depth, _)| *depth >= visit.depth) {
                names.remove(&name);
            }
            let frame = visit.frame.map(|frame| profile.tree.frames[frame]);
            let range = frame.filter(|it| it.frame_type == FrameType::Range).map(|it| it.location.function);
            if let Some(name) = range.filter(|name| names.insert(*name)) {
                *by_name.entry(name).or_default() += visit.cost;
                in_any += if open.is_empty() { visit.cost.nanoseconds } else { 0.0 };
                open.push((visit.depth, name));
            }
        }
        let by_name = by_name.into_iter().map(|(name, cost)| (profile.strings.text(name).to_owned(), cost));
        Self { by_name: by_name.collect(), in_any }
    }
}
