//! Compares two runs. `docs/diff.md` is the reference, and lists the names in the JSON, which are public.

mod run;
mod samples;
mod show;
mod significance;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::ensure;
use itertools::Itertools;
use serde::{Serialize, Serializer};

use self::run::{Key, Measure, Run};
pub(crate) use self::samples::{Samples, Subject};
use crate::aggregate::Aggregator;
use crate::findings;

/// A significant change is at least this share of its own time, and unless it is a step's, of all GPU time.
const LEAST_CHANGE: f64 = 0.05;
const LEAST_SHARE: f64 = 0.005;

/// What differs between two runs. Each list has the largest change first.
#[derive(Serialize)]
pub struct Diff {
    version: u32,
    before: Side,
    after: Side,
    /// Times and calls are divided by each run's number of steps.
    per_step: bool,
    total: Change,
    steps: Vec<Change>,
    kernels: Vec<Change>,
    copies: Vec<Change>,
    ranges: Vec<Change>,
    lines: Vec<Change>,
}

/// One of the runs.
#[derive(Serialize)]
pub struct Side {
    path: String,
    steps: u64,
    /// Why its figures may be incomplete.
    caveats: Vec<String>,
    errors: Vec<String>,
    #[serde(skip)]
    run: Run,
}

#[derive(Serialize)]
struct Change {
    name: String,
    before_seconds: f64,
    after_seconds: f64,
    #[serde(serialize_with = "whole_if_possible")]
    before_calls: f64,
    #[serde(serialize_with = "whole_if_possible")]
    after_calls: f64,
    significant: bool,
    p_value: f64,
    estimated: bool,
}

fn whole_if_possible<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 {
        serializer.serialize_u64(*number as u64)
    } else {
        serializer.serialize_f64(*number)
    }
}

impl Side {
    /// Reads the output `files` of the run that the user calls `path`. It fails if they have no GPU work.
    pub fn read(path: String, files: &[PathBuf]) -> anyhow::Result<Self> {
        let (summary, _, samples) = crate::summarise(files, Aggregator::with_samples(), |_| {});
        let run = Run::of(&summary, &samples.unwrap_or_default());
        let damage = summary.errors.iter().take(1).map(|why| format!(": {why}")).join("");
        ensure!(run.total(|_| true).time > 0.0, "{path} has no timed GPU work to compare{damage}");
        Ok(Self {
            path,
            steps: run.steps,
            caveats: findings::gaps_in_files(&summary),
            errors: summary.errors,
            run,
        })
    }
}

impl Change {
    fn of(name: &str, before: (&Measure, f64), after: (&Measure, f64), p_value: f64) -> Self {
        Self {
            name: name.to_owned(),
            before_seconds: before.0.time / before.1 / 1e9,
            after_seconds: after.0.time / after.1 / 1e9,
            before_calls: before.0.calls / before.1,
            after_calls: after.0.calls / after.1,
            significant: false,
            p_value,
            estimated: before.0.estimated || after.0.estimated,
        }
    }

    fn seconds(&self) -> f64 {
        self.after_seconds - self.before_seconds
    }

    fn is_large(&self) -> bool {
        self.seconds().abs() >= LEAST_CHANGE * self.before_seconds
    }
}

impl Diff {
    /// Compares them, for each step if both have steps.
    pub fn of(before: Side, after: Side) -> Self {
        let (runs, none) = ([&before.run, &after.run], Measure::default());
        let per_step = runs.iter().all(|run| run.steps > 0);
        let divisors = runs.map(|run| if per_step { run.steps as f64 } else { 1.0 });
        // Work that runs as often however many steps there are, as start-up does, is no part of the steps.
        let has_same_calls = |key: &Key| {
            let [old, new] = runs.map(|run| run.measures.get(key).map(|it| it.calls));
            old == new
        };
        let work_differs = |run: &&Run| run.total(|key| !has_same_calls(key)).time > 0.0;
        let grows_with_steps = divisors[0] != divisors[1] && runs.iter().all(work_differs);
        let is_start_up = |key: &Key| grows_with_steps && key.0 != Subject::Step && has_same_calls(key);
        let totals = runs.map(|run| run.total(|key| !is_start_up(key)));
        let [old, new] = [0, 1].map(|side| (&totals[side], divisors[side]));
        let mut total = Change::of("GPU time", old, new, significance::p_value(old, new));

        // A run without code locations, or without ranges, has not lost their time.
        let is_in_both = |subject| runs.iter().all(|run| run.measures.keys().any(|(own, _)| *own == subject));
        let subjects =
            [Subject::Step, Subject::Range, Subject::Line].into_iter().filter(|it| is_in_both(*it));
        let subjects: BTreeSet<_> = subjects.chain([Subject::Kernel, Subject::Copy]).collect();
        let keys: BTreeSet<_> = runs.iter().flat_map(|run| run.measures.keys()).collect();
        let mut changes = Vec::new();
        for key @ (subject, name) in
            keys.into_iter().filter(|key| subjects.contains(&key.0) && !is_start_up(key))
        {
            let measures = runs.map(|run| run.measures.get(key).unwrap_or(&none));
            let divisors = match subject {
                Subject::Step => measures.map(|it| it.calls.max(1.0)),
                _ => divisors,
            };
            let [old, new] = [0, 1].map(|side| (measures[side], divisors[side]));
            let p_value = significance::p_value(old, new);
            // A step may be missing from a sample, and an inferred one may only have another name.
            if *subject != Subject::Step || measures.iter().all(|it| it.calls > 0.0) {
                changes.push((*subject, Change::of(name, old, new, p_value)));
            }
        }

        let p_values = changes.iter().map(|(_, it)| it.p_value).chain([total.p_value]).collect_vec();
        let critical = significance::critical_value(&p_values);
        let is_clear = |it: &Change| Some(it.p_value) <= critical && it.is_large();
        let least = LEAST_SHARE * total.before_seconds.min(total.after_seconds);
        for (subject, it) in &mut changes {
            it.significant = is_clear(it) && (*subject == Subject::Step || it.seconds().abs() >= least);
        }
        total.significant = is_clear(&total);
        changes.sort_by(|(_, a), (_, b)| b.seconds().abs().total_cmp(&a.seconds().abs()));
        let [steps, kernels, copies, ranges, lines] =
            [Subject::Step, Subject::Kernel, Subject::Copy, Subject::Range, Subject::Line].map(|subject| {
                changes.extract_if(.., |(own, _)| *own == subject).map(|(_, it)| it).collect()
            });
        Self { version: 1, before, after, per_step, total, steps, kernels, copies, ranges, lines }
    }

    /// Whether GPU time has grown by more than `percent`, and by more than the noise.
    pub fn has_grown_by(&self, percent: f64) -> bool {
        self.total.seconds() > percent / 100.0 * self.total.before_seconds
            && self.total.p_value <= significance::LEVEL
    }

    /// A message for each file or line that could not be read.
    pub fn errors(&self) -> impl Iterator<Item = &String> {
        self.before.errors.iter().chain(&self.after.errors)
    }

    /// As indented JSON that is safe to print.
    pub fn to_json(&self) -> serde_json::Result<String> {
        crate::text::json(self)
    }
}
