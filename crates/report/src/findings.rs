//! What the figures mean, in sentences that the terminal and the page share.

use itertools::Itertools;
use rocm_otel_model::{Repair, SlowCause};
use serde::Serialize;

use crate::aggregate::ProcessId;
use crate::last_launches::{Death, Thread};
use crate::ranks::{Communicator, Gaps, Hang, Stall};
use crate::slowest::SlowUnit;
use crate::summary::{ProcessSummary, Summary};
use crate::text::units;

/// How many findings of one kind are listed.
const MAX: usize = 4;
/// The table has the other slow steps and requests.
const MAX_SLOW: usize = 2;
/// The repairs that make some figure of the report too low, and what each counts.
const LOSSY_REPAIRS: [(Repair, &str); 6] = [
    (Repair::DroppedRecord, "records that were dropped"),
    (Repair::MissingRecord, "timed operations that were never reported"),
    (Repair::UncountedReplay, "replays of graphs that were not wholly counted"),
    (Repair::UnsizedCopy, "copies of unknown size"),
    (Repair::ImpossibleTime, "operations without usable times"),
    (Repair::HangOverflow, "hangs that were not reported"),
];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Death,
    Hang,
    Straggler,
    Gap,
    Slow,
    /// The page has no room for all spans.
    Cap,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub text: String,
}

/// The most serious first.
pub fn findings(summary: &Summary) -> Vec<Finding> {
    let ranks = &summary.ranks;
    let stalls = ranks.stalls.iter().map(|it| stall(summary, it));
    let lasting = || ranks.hangs.iter().filter(|hang| !hang.ended);
    let mut pairs: Vec<_> = lasting().filter_map(|hang| pair(summary, hang)).collect();
    pairs.sort_by_key(|(is_held_up, _)| *is_held_up);
    let is_explained = !ranks.stalls.is_empty() || !pairs.is_empty();
    let pairs = pairs.into_iter().map(|(_, text)| text);
    let unexplained = lasting().filter(|_| !is_explained).map(|hang| {
        let (process, time) = (process(&summary.processes[hang.process]), units::seconds(hang.seconds));
        format!("The process {process} was still {} after {time}, when its files ended.", hang.name)
    });
    let stragglers = ranks.communicators.iter().filter_map(|it| stragglers(summary, it));
    // Where a job's gaps are named, those of each of its communicators would only repeat them.
    let mut gaps: Vec<_> =
        ranks.jobs.iter().flat_map(|job| gaps(&job.gaps, format!("the job {}", job.id).trim_end())).collect();
    let in_jobs = !gaps.is_empty();
    let largest = ranks.communicators.iter().map(|it| it.size).max();
    for it in ranks.communicators.iter().filter(|it| !in_jobs || Some(it.size) == largest) {
        if !ranks.jobs.iter().any(|job| job.gaps == it.gaps) {
            gaps.extend(self::gaps(&it.gaps, &format!("communicator {}", it.id)));
        }
    }

    gaps.extend(summary.processes.iter().filter(|it| it.missing_kernels > 0).map(|it| {
        let (process, missing) = (process(it), units::count(it.missing_kernels as f64));
        format!("The files of the process {process} end early: at least {missing} of its kernels are in none of the figures.")
    }));

    let mut findings = Vec::new();
    for (kind, mut texts) in [
        (Kind::Death, summary.deaths.iter().filter_map(death).collect()),
        (Kind::Hang, stalls.chain(pairs).chain(unexplained).collect::<Vec<_>>()),
        (Kind::Straggler, stragglers.collect()),
        (Kind::Gap, gaps),
    ] {
        if texts.len() > MAX + 1 {
            let rest = units::count(texts.split_off(MAX).len() as f64);
            texts.push(format!("There are {rest} more like these, which --json lists."));
        }
        findings.extend(texts.into_iter().map(|text| Finding { kind, text }));
    }
    let slow = summary.slow.slowest.iter().take(MAX_SLOW);
    findings.extend(slow.map(|unit| Finding { kind: Kind::Slow, text: slow_unit(summary, unit) }));
    findings
}

fn slow_unit(summary: &Summary, unit: &SlowUnit) -> String {
    let kind = if unit.inferred { "The inferred step" } else { "The step" };
    let mut subject = match unit.number {
        Some(number) => format!("{kind} {number} ({})", unit.name),
        None => {
            format!("The {} of the trace {}", unit.name, unit.trace_id.as_deref().unwrap_or("without an id"))
        }
    };
    if summary.processes.len() > 1 {
        subject += &format!(" in {}", process(&summary.processes[unit.process]));
    }
    let spent = match SlowCause::ALL.into_iter().find(|it| it.as_str() == unit.cause) {
        Some(SlowCause::Host) => "with the GPU idle and the thread outside HIP",
        Some(SlowCause::Gc) => "in the garbage collector",
        Some(SlowCause::Copy) => "in copies",
        Some(SlowCause::Allocation) => "in allocating or freeing memory",
        Some(SlowCause::Compilation) => "in compiling or loading code",
        Some(SlowCause::Kernel) => "in the usual kernels, which ran longer",
        Some(SlowCause::MoreWork) => "in more kernels than usual",
        Some(SlowCause::Queue) => "behind other work on the GPU",
        Some(SlowCause::Collective) => "in waiting for other ranks",
        Some(SlowCause::Throttling) => "in kernels while the GPU was throttled",
        Some(SlowCause::Unknown) => "in a way that nothing recorded explains",
        None => &format!("in {}", unit.cause),
    };
    let [time, excess] = [unit.seconds, unit.excess_seconds].map(units::seconds);
    let detail = unit.detail.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
    format!(
        "{subject} took {time}, which is {excess} more than usual. Most of that was spent {spent}{detail}."
    )
}

fn death(death: &Death) -> Option<String> {
    let (who, thread) = (named(&death.service, &death.id), death.threads.iter().find(|it| it.was_busy()));
    let mut text = match death.certain {
        _ if death.gpu_fault => format!("A kernel of the process {who} faulted."),
        true => format!("The process {who} ended abruptly."),
        false => {
            format!("The process {who} ended abruptly or still runs, and its last 0.1 s may be missing.")
        }
    };
    let Some(thread @ &Thread { thread: id, .. }) = thread else { return death.gpu_fault.then_some(text) };
    if let Some(call) = &thread.call {
        text += &format!(" Thread {id} was in {call}.");
    }
    let more = if thread.unfinished().count() > MAX { "…, " } else { "" };
    let names = thread.unfinished().map(|launch| launch.name.as_str()).tail(MAX).collect_vec();
    if !names.is_empty() {
        text += &format!(" Thread {id} had not yet waited for: {more}{}.", names.join(", "));
    }
    Some(text)
}

fn stall(summary: &Summary, stall: &Stall) -> String {
    let communicator = summary.ranks.communicators.iter().find(|it| it.id == stall.communicator);
    let who = |ranks| communicator.map(|it| who(summary, it, ranks)).unwrap_or_default();
    let collective = format!("{} {} of communicator {}", stall.operation, stall.sequence, stall.communicator);
    let (arrived, time) = (ranks(&stall.arrived_ranks), units::seconds(stall.seconds));
    let waited = format!("R{} waited for {time} or more.", &arrived[1..]);
    let mut sentences = match (&stall.absent_ranks[..], &stall.unknown_ranks[..]) {
        ([], []) => vec![format!(
            "Every rank enqueued {collective}, and it had not finished after {time}. \
             Look at the network, or for a GPU that is stuck in earlier work."
        )],
        ([], unknown) => vec![
            format!(
                "{} may never have arrived at {collective}: the files are missing or end too soon to tell.",
                who(unknown)
            ),
            waited,
        ],
        (absent, _) => vec![format!("{} never arrived at {collective}.", who(absent)), waited],
    };
    if !stall.blocked_ranks.is_empty() {
        sentences.push(format!("Another collective holds up {}.", ranks(&stall.blocked_ranks)));
    }
    if !stall.absent_ranks.is_empty() && !stall.unknown_ranks.is_empty() {
        let unknown = ranks(&stall.unknown_ranks);
        sentences.push(format!("The files of {unknown} are missing or end too soon to tell."));
    }
    sentences.join(" ")
}

/// Describes a send or a receive that waits for its peer. Also returns whether the peer has a hang of its own.
fn pair(summary: &Summary, hang: &Hang) -> Option<(bool, String)> {
    let communicator =
        summary.ranks.communicators.iter().find(|it| Some(&it.id) == hang.communicator.as_ref())?;
    let (rank, peer, operation) = (hang.rank?, hang.peer?, hang.operation.as_ref()?);
    let mut others = summary.ranks.hangs.iter().filter(|it| !it.ended && !std::ptr::eq(*it, hang));
    let is_held_up = communicator.rank(peer).is_some_and(|peer| others.any(|it| it.process == peer.process));
    let text = format!(
        "{} has kept rank {rank} waiting in a {operation} of communicator {} for {} or more{}.",
        who(summary, communicator, &[peer]),
        communicator.id,
        units::seconds(hang.seconds),
        if is_held_up { ", and is itself waiting" } else { "" },
    );
    Some((is_held_up, text))
}

fn stragglers(summary: &Summary, communicator: &Communicator) -> Option<String> {
    let arrivals = &communicator.arrivals;
    let stragglers = || arrivals.stragglers.iter().filter_map(|&rank| communicator.rank(rank));
    let verb = match arrivals.stragglers.len() {
        0 => return None,
        1 => "is a straggler",
        _ => "are stragglers",
    };
    Some(format!(
        "{} {verb} in communicator {}: last in {} of {} collectives compared, which cost each other rank {}.",
        who(summary, communicator, &arrivals.stragglers),
        communicator.id,
        units::count(stragglers().map(|rank| rank.last as f64).sum()),
        units::count(arrivals.compared as f64),
        units::seconds(stragglers().map(|rank| rank.delay_seconds).sum()),
    ))
}

/// Why a communicator has no straggler.
pub fn no_straggler_reason(communicator: &Communicator) -> Option<&'static str> {
    let arrivals = &communicator.arrivals;
    Some(match arrivals {
        _ if !arrivals.stragglers.is_empty() => return None,
        _ if arrivals.compared == 0 => {
            "The files hold no collective whose times can be compared across ranks."
        }
        _ if arrivals.late == 0 => "No straggler: the ranks arrived together.",
        _ => "No straggler: no rank is last more often than chance would have it.",
    })
}

fn gaps(gaps: &Gaps, whole: &str) -> Vec<String> {
    let lists = [(&gaps.missing_ranks, "missing"), (&gaps.cut_off_ranks, "cut off")];
    let lists = lists.into_iter().filter(|(list, _)| !list.is_empty());
    lists.map(|(list, state)| format!("The files of {} of {whole} are {state}.", ranks(list))).collect()
}

/// `Rank 3 (pid 7 on node1)`, or `Ranks 8-15 (on node2)`.
fn who(summary: &Summary, communicator: &Communicator, list: &[u32]) -> String {
    let known = list.iter().filter_map(|&rank| communicator.rank(rank));
    let known: Vec<_> = known.map(|it| &summary.processes[it.process]).collect();
    let common_host = known.iter().map(|process| &process.id.host).all_equal_value();
    let place = match (&known[..], common_host) {
        _ if known.len() < list.len() => String::new(),
        ([one], _) => match one.id.rank.filter(|&rank| rank != u64::from(list[0])) {
            Some(rank) => format!(" (rank {rank} of the job, {})", process(one)),
            None => format!(" ({})", process(one)),
        },
        (_, Ok(host)) if !host.is_empty() => format!(" (on {host})"),
        _ => String::new(),
    };
    format!("R{}{place}", &ranks(list)[1..])
}

/// `pid 7 on node1`.
pub fn process(process: &ProcessSummary) -> String {
    named(&process.service, &process.id)
}

pub fn named(service: &str, id: &ProcessId) -> String {
    let name = id.pid.map_or_else(|| service.to_owned(), |pid| format!("pid {pid}"));
    if id.host.is_empty() { name } else { format!("{name} on {}", id.host) }
}

fn ranks(list: &[u32]) -> String {
    format!("rank{} {}", if list.len() == 1 { "" } else { "s" }, units::numbers(list))
}

/// What a reader should know about the figures.
pub fn caveats(summary: &Summary) -> Vec<String> {
    let mut notes = Vec::new();
    if summary.processes.is_empty() {
        notes.push("The files hold no spans, metrics or profiles.".to_owned());
    } else if summary.gpus.is_empty()
        && summary.breakdown.lines.is_empty()
        && !summary.domains.iter().any(|it| it.domain.is_on_gpu())
    {
        notes.push("No GPU work was recorded.".to_owned());
    }
    if summary.domains.iter().any(|it| it.statistics.estimated)
        || summary.gpus.iter().any(|gpu| gpu.estimated)
    {
        notes.push(
            "~ marks an estimate: some of that work has no spans, so its totals come from the metrics."
                .to_owned(),
        );
    }
    if summary.breakdown.has_any() {
        notes.extend(stack_caveats(summary));
    }
    let unknown = summary.idle.iter().map(|it| it.unknown_seconds).filter(|it| *it > 0.0);
    if let Some(longest) = unknown.reduce(f64::max) {
        notes.push(format!(
            "Sampling hides why a GPU was idle in {} of the run. --detail all shows all of it.",
            units::seconds(longest)
        ));
    }
    if summary.idle.iter().tuple_windows().any(|(a, b)| a.gpu == b.gpu && a.is_explained()) {
        notes
            .push("Processes share a GPU. The idle time of each includes the work of the others.".to_owned());
    }
    notes.extend(gaps_in_files(summary));
    notes
}

/// What the files are known to lack.
pub fn gaps_in_files(summary: &Summary) -> Vec<String> {
    let mut notes = Vec::new();
    let lacking = summary.processes.iter().filter(|process| process.lacks_metrics).count();
    if lacking > 0 {
        let all = summary.processes.len();
        notes.push(format!(
            "{lacking} of {all} processes lack metrics, so only their exported spans are counted."
        ));
    }
    let pauses = summary.processes.iter().map(|process| process.paused_seconds);
    if let Some(longest) = pauses.filter(|seconds| *seconds > 0.0).reduce(f64::max) {
        notes.push(format!(
            "Another profiler had a process's calls for {}. What ran meanwhile is missing, and looks idle.",
            units::seconds(longest)
        ));
    }
    let mut losses = LOSSY_REPAIRS.iter().filter_map(|(repair, what)| {
        let count = summary.repairs.get(repair.as_str()).filter(|count| **count > 0)?;
        Some(format!("{what} ({})", units::count(*count as f64)))
    });
    let list = losses.join(", ");
    if !list.is_empty() {
        notes.push(format!("The figures are incomplete, because of {list}."));
    }
    let truncated = &summary.torn_files;
    for path in truncated.iter().take(MAX) {
        notes.push(format!("The last line of {path} is incomplete, and was left out."));
    }
    if truncated.len() > MAX {
        notes.push(format!("So were those of {} more.", units::count((truncated.len() - MAX) as f64)));
    }
    notes
}

/// What limits the figures that come from stacks.
pub fn stack_caveats(Summary { breakdown, domains, .. }: &Summary) -> Vec<String> {
    /// The share by which the stacks may differ from the other tables before that is mentioned.
    const TOLERANCE: f64 = 0.05;
    let mut notes = Vec::new();
    if breakdown.estimated {
        notes.push("GPU time by range, operator, line and stack is an estimate (~), scaled up from a sample of the work.".to_owned());
    }
    let time = |nanoseconds| units::seconds(nanoseconds / 1e9);
    let mut on_gpu = domains.iter().filter(|it| it.domain.is_on_gpu());
    let (in_stacks, all) =
        (breakdown.total.nanoseconds, on_gpu.clone().map(|it| it.statistics.work.nanoseconds).sum::<f64>());
    // The stacks rightly have more than a table that counts only exported spans.
    let is_whole = all > 0.0 && !on_gpu.any(|it| it.partial);
    if in_stacks < (1.0 - TOLERANCE) * all || is_whole && in_stacks > (1.0 + TOLERANCE) * all {
        notes.push(format!(
            "The stacks add up to {} of GPU time, but kernels, copies and fills to {}.",
            time(in_stacks),
            time(all)
        ));
    }
    if breakdown.overflow.nanoseconds > 0.0 {
        notes.push(format!(
            "There are too many stacks, so {} of GPU time is in no range and has no stack.",
            time(breakdown.overflow.nanoseconds)
        ));
    }
    notes
}
