//! The launching thread's CPU time under each tracer, from blocks that alternate inside one process.
//!
//! Each detail has a process of its own, with the baselines that it is compared with. Changing the detail would make
//! the bridge relearn its kernels, and the export of one would run during the blocks of another.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::Selector;
use crate::bench::{Bench, Counts, Sink, build, rounds};
use crate::row::{NANOSECONDS, PERCENT, RATIO, Row};
use crate::statistics::Median;

pub struct Workload {
    name: &'static str,
    title: &'static str,
    function: &'static str,
    has_targets: bool,
    /// Its own target for `auto` over untraced.
    auto_limit: Option<f64>,
    /// Whether HIP survives the tracers that have it time this work.
    can_be_timed_by_hip: bool,
    /// The most nanoseconds that `auto` may add to a call, over a tracer that declines it.
    max_added: Option<f64>,
    seconds: f64,
}

pub const LAUNCH: Workload = Workload {
    name: "launch",
    title: "Launch",
    function: "hipLaunchKernel",
    has_targets: true,
    auto_limit: None,
    can_be_timed_by_hip: true,
    max_added: None,
    seconds: 3.5,
};
pub const MODULE: Workload = Workload {
    name: "module",
    title: "Module launch",
    function: "hipModuleLaunchKernel",
    seconds: 1.5,
    ..LAUNCH
};
pub const GRAPH: Workload = Workload {
    name: "graph",
    title: "Graph replay",
    function: "hipGraphLaunch",
    has_targets: false,
    auto_limit: Some(1.15),
    can_be_timed_by_hip: false,
    max_added: None,
    // Its blocks are long and vary much, so it takes this to tell 1.10 from 1.15.
    seconds: 20.0,
};
pub const TRIVIAL: Workload = Workload {
    name: "trivial",
    title: "Trivial call",
    function: "hipGetDevice",
    has_targets: false,
    max_added: Some(15.0),
    seconds: 0.3,
    ..LAUNCH
};

/// The tracers that are compared within one process.
struct Comparison {
    name: &'static str,
    /// `ROCM_OTEL_DETAIL` at the start. Even when off, the bridge keeps HIP from deadlocking under other tracers.
    detail: &'static str,
    /// A tracer, the one that it is divided by, and the target. They have the names of `blocks.c`.
    ratios: &'static [Ratio],
}

type Ratio = (&'static str, &'static str, Option<f64>);

const COMPARISONS: [Comparison; 5] = [
    Comparison {
        name: "auto",
        detail: "auto",
        ratios: &[
            ("none", "untraced", None),
            ("some", "untraced", None),
            ("bridge", "untraced", Some(1.2)),
            ("follows", "some", None),
            ("bridge", "some", Some(1.06)),
        ],
    },
    Comparison { name: "metrics", detail: "metrics", ratios: &[("bridge", "untraced", None)] },
    Comparison { name: "off", detail: "auto", ratios: &[("off", "untraced", Some(1.02))] },
    Comparison {
        name: "all",
        detail: "all",
        ratios: &[("every", "untraced", None), ("bridge", "untraced", None), ("bridge", "every", Some(1.1))],
    },
    Comparison {
        name: "obvious",
        detail: "off",
        ratios: &[("obvious", "untraced", None), ("obvious", "every", None)],
    },
];

pub fn tracer_names() -> impl Iterator<Item = &'static str> {
    COMPARISONS.iter().map(|comparison| comparison.name)
}

impl Comparison {
    fn chosen<'a>(bench: &'a Bench) -> impl Iterator<Item = &'static Self> + 'a {
        COMPARISONS.iter().filter(|comparison| bench.options.selects(Selector::Tracer(comparison.name)))
    }

    fn ratios(&self, workload: &Workload) -> impl Iterator<Item = Ratio> {
        let can_run =
            |tracer| workload.can_be_timed_by_hip || ["untraced", "bridge", "off"].contains(&tracer);
        self.ratios.iter().copied().filter(move |(over, under, _)| can_run(over) && can_run(under))
    }

    fn tracers(&self, workload: &Workload) -> Vec<&'static str> {
        let mut tracers: Vec<_> = self.ratios(workload).flat_map(|(over, under, _)| [over, under]).collect();
        tracers.sort_unstable();
        tracers.dedup();
        tracers
    }

    fn title(&self, tracer: &str) -> String {
        match tracer {
            "bridge" | "off" => format!("`{}`", self.name),
            "none" => "do-nothing timing none".into(),
            "some" => "do-nothing timing 1 in 128".into(),
            "follows" => "only following launches".into(),
            "every" => "do-nothing timing all".into(),
            "obvious" => "stock SDK".into(),
            _ => tracer.into(),
        }
    }
}

struct Outcome {
    tracers: Vec<&'static str>,
    rounds: Vec<Vec<f64>>,
    /// The percentage of the wanted spans that did not arrive.
    lost: f64,
    counts: Counts,
}

impl Outcome {
    fn times(&self, tracer: &str) -> impl Iterator<Item = f64> {
        let column = self.tracers.iter().position(|own| *own == tracer).expect("the tracer did not run");
        self.rounds.iter().map(move |round| round[column])
    }

    fn note(&self, comparison: &Comparison, over: &str, under: &str) -> String {
        // A median leaves out the rare block that is exported, and a ratio of sums does not.
        let mut note = format!("sums {:.2}", self.times(over).sum::<f64>() / self.times(under).sum::<f64>());
        if over == "obvious" || over == "bridge" && (comparison.name == "all" || self.lost > 0.0) {
            note += &format!(", {:.1}% of spans lost", self.lost);
        }
        if over == "off" && self.counts.get("slot_emptied_ms").is_err() {
            note += ", the slot was not emptied";
        }
        note
    }
}

pub fn compare(bench: &Bench, workload: &Workload) -> Result<Vec<Row>> {
    let (program, mut rows) = (bench.program("blocks")?, Vec::new());
    for comparison in
        Comparison::chosen(bench).filter(|comparison| comparison.ratios(workload).next().is_some())
    {
        let seconds = bench.size(workload.seconds, workload.seconds / 4.0);
        let outcome = run(&program, workload, comparison, comparison.tracers(workload), seconds)?;
        if rows.is_empty() {
            let (measure, time) =
                (format!("{}: untraced", workload.title), Median::of(outcome.times("untraced")));
            rows.push(
                Row::median(measure, time, NANOSECONDS).note(format!("{} rounds", outcome.rounds.len())),
            );
        }
        for (over, under, limit) in comparison.ratios(workload) {
            let measure =
                format!("{}: {} over {}", workload.title, comparison.title(over), comparison.title(under));
            let ratio =
                Median::of(outcome.times(over).zip(outcome.times(under)).map(|(over, under)| over / under));
            let own_limit = workload.auto_limit.filter(|_| comparison.name == "auto");
            let row = Row::median(measure, ratio, RATIO)
                .at_most(own_limit.or(limit.filter(|_| workload.has_targets)));
            rows.push(row.note(outcome.note(comparison, over, under)));
        }
        if comparison.name == "auto" && workload.max_added.is_some() {
            let added =
                outcome.times("bridge").zip(outcome.times("none")).map(|(with, without)| with - without);
            let measure = format!("{}: added by `auto`, over a tracer that declines it", workload.title);
            rows.push(Row::median(measure, Median::of(added), NANOSECONDS).at_most(workload.max_added));
        }
    }
    Ok(rows)
}

/// The spans that are lost by the tracers that export all, run alone so that they have no pause in which to catch up.
pub fn loss(bench: &Bench) -> Result<Vec<Row>> {
    let (program, mut rows) = (bench.program("blocks")?, Vec::new());
    for comparison in Comparison::chosen(bench) {
        let tracer = match comparison.name {
            "all" => "bridge",
            "obvious" => "obvious",
            _ => continue,
        };
        let outcome = run(&program, &LAUNCH, comparison, vec![tracer], bench.size(2.0, 0.5))?;
        let measure = format!("Spans lost flat out: {}", comparison.title(tracer));
        let row = Row::new(measure, outcome.lost, PERCENT).at_most((tracer == "bridge").then_some(0.0));
        rows.push(row.note(format!("{} blocks", outcome.rounds.len())));
    }
    Ok(rows)
}

fn run(
    program: &Path,
    workload: &Workload,
    comparison: &Comparison,
    tracers: Vec<&'static str>,
    seconds: f64,
) -> Result<Outcome> {
    let sink = Sink::start();
    let mut run = sink.run(program).args([workload.name, &seconds.to_string()]).args(&tracers);
    if tracers.contains(&"obvious") {
        run = run.env("OBVIOUS_TRACER", build("rocm-otel-bench-obvious", "libobvious_tracer.so")?);
    }
    let output = run.traced().detail(comparison.detail).succeed().stdout;
    let counts = Counts::read(&output);
    let rounds = rounds(&output)?;

    let (arrived, lost) = if tracers.contains(&"bridge") {
        let telemetry = sink.0.telemetry();
        // A bridge that had stopped tracing because of the other tracers would look cheap.
        let seen = telemetry.total("rocm.api.calls", &[("rocm.api.name", workload.function)]);
        let made = counts.get("bridge_calls")?;
        ensure!(seen >= made, "under {}, the bridge counted {seen} of its {made} calls", comparison.name);
        let counts = telemetry.record_counts();
        ((counts.total("exported") + counts.total("folded")) as f64, counts.total("lost") as f64)
    } else if tracers.contains(&"obvious") {
        let delivered = counts.get("obvious_delivered")?;
        ensure!(delivered > 0.0, "the stock SDK delivered no span");
        (delivered, counts.get("obvious_made")? - delivered)
    } else {
        (0.0, 0.0)
    };
    Ok(Outcome { tracers, rounds, lost: 100.0 * lost / (arrived + lost).max(1.0), counts })
}
