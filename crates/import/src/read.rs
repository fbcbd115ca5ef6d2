//! Reads files into processes: each by its format, those of one process together, and no run twice.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rocm_otel_model::{Symbol, Work};

use crate::capture::{Head, Operation, Process};
use crate::contents::Contents;
use crate::error::{Error, Kind};
use crate::files::Source;
use crate::formats::{self, Parsed, csv};
use crate::input::{self, Meter};

/// All that some files hold.
#[derive(Debug, Default)]
pub struct Capture {
    /// The processes that have any record.
    pub processes: Vec<Process>,
    /// How many files they come from.
    pub files: usize,
    /// The files in the folders that are no captures.
    pub passed_over: Vec<PathBuf>,
    /// What the user should know, a sentence each.
    pub notes: Vec<String>,
    /// The files that could not be read. Nothing of them is in `processes`.
    pub errors: Vec<Error>,
}

/// Reads `sources`, and calls `progress` with the number of further bytes read.
pub(crate) fn read(sources: &[&Source], progress: &dyn Fn(u64)) -> Capture {
    let mut capture = Capture::default();
    let mut folders = BTreeMap::<_, Vec<&Source>>::new();
    sources.iter().for_each(|source| folders.entry(source.folder()).or_default().push(source));
    let mut foreign = Vec::new();
    // CSV names no host, and the GPUs of identical nodes have the same addresses.
    let has_hosts = sources.iter().filter_map(|it| it.host()).collect::<BTreeSet<_>>().len() > 1;
    for sources in folders.into_values() {
        let (mut found, mut tables, mut table_format) = (Vec::new(), Vec::new(), 0);
        for &source in &sources {
            let meter = Meter { taken: Cell::new(0), report: progress };
            let outcome = input::open(&source.path, &meter).and_then(formats::read);
            progress(source.bytes.saturating_sub(meter.taken.get()));
            capture.files += usize::from(outcome.is_ok());
            match outcome {
                Ok((format, Parsed::Processes(all))) => {
                    found.extend(all.into_iter().map(|one| (format, source, one)))
                }
                Ok((format, Parsed::Table(table))) => {
                    capture
                        .notes
                        .extend(table.note.iter().map(|note| format!("{}: {note}", source.path.display())));
                    tables.push((source, table));
                    table_format = format;
                }
                Err(fault) => match fault.kind() {
                    // `import out/*` names the summaries too.
                    Kind::Foreign if source.is_named => foreign.push((source, fault)),
                    Kind::Foreign => capture.passed_over.push(source.path.clone()),
                    Kind::Unknown if !source.is_named && !source.is_named_like_a_capture() => {
                        capture.passed_over.push(source.path.clone());
                    }
                    Kind::Unknown | Kind::Damaged => capture.errors.push(fault.in_file(&source.path)),
                },
            }
        }
        for (source, mut process) in csv::assemble(tables) {
            process.host.name = source.host().filter(|_| has_hosts).unwrap_or_default().to_owned();
            found.push((table_format, source, process));
        }
        capture.admit(found);
    }
    capture.note_left_out();
    for (source, fault) in foreign {
        if capture.processes.is_empty() || !source.name().ends_with("stats.csv") {
            capture.errors.push(fault.in_file(&source.path));
        } else {
            capture.passed_over.push(source.path.clone());
        }
    }
    capture.note_gaps();
    capture
}

impl Capture {
    /// How many records there are in all.
    pub fn contents(&self) -> Contents {
        let mut all = Contents::default();
        self.processes.iter().for_each(|process| all += process.contents());
        all
    }

    /// Adds the processes of one folder, each with the index of its format. rocprofv3 can write a run in several.
    fn admit(&mut self, mut found: Vec<(usize, &Source, Process)>) {
        found.iter_mut().for_each(|(.., process)| process.complete());
        found.sort_by_key(|(format, ..)| *format);
        let mut kept: Vec<(usize, &Source, Process)> = Vec::new();
        for (format, source, process) in found {
            let is_original = |(its_format, its_source, its): &&(usize, &Source, Process)| {
                let is_unpacked = its_source.path != source.path && its_source.name() == source.name();
                (*its_format != format || is_unpacked) && is_same_run(its, &process)
            };
            match kept.iter().find(is_original) {
                Some((_, original, _)) => self.notes.push(format!(
                    "{} repeats the run in {}, which is imported once",
                    source.path.display(),
                    original.path.display()
                )),
                None => kept.push((format, source, process)),
            }
        }
        self.processes
            .extend(kept.into_iter().map(|(_, source, process)| Process { rank: source.rank(), ..process }));
    }

    /// Notes the records that have no counterpart, and drops the processes that have no others.
    fn note_left_out(&mut self) {
        let mut left_out = BTreeMap::<_, u64>::new();
        for (what, count) in self.processes.iter().flat_map(|process| &process.left_out) {
            *left_out.entry(*what).or_default() += count;
        }
        self.notes.extend(left_out.iter().map(|(what, count)| format!("Left out: {count} {what}")));
        self.processes.retain(|process| process.contents().records() > 0);
    }

    fn note_gaps(&mut self) {
        let operations = || self.processes.iter().flat_map(|process| &process.operations);
        let unsound = |head: &Head| head.end < head.start;
        let counts = [
            (
                operations().filter(|operation| !operation.is_timed()).count(),
                "Kernels and copies without timestamps, which are in the metrics and have no spans",
            ),
            (
                self.processes.iter().flat_map(Process::heads).filter(|head| unsound(head)).count(),
                "Records that end before they start, and are given no length",
            ),
            (
                operations()
                    .flat_map(|operation| &operation.counters)
                    .filter(|(_, value)| !value.is_finite())
                    .count(),
                "Counter values that are no numbers, and are left out",
            ),
            (
                operations().filter(|operation| operation.work == Work::Kernel(Symbol::unknown())).count(),
                "Kernels named `unknown`, for want of a name",
            ),
            (
                operations().filter(|operation| operation.work == Work::Kernel(Symbol::overflow())).count(),
                "Kernels named `(overflow)`, for want of room for so many names",
            ),
        ];
        let notes = counts.into_iter().filter(|(count, _)| *count > 0);
        self.notes.extend(notes.map(|(count, what)| format!("{what}: {count}")));
    }
}

/// Whether the first record of some kind is in both, to the nanosecond. Early counter collection has no
/// times, and is known by its pid and its kernels.
fn is_same_run(one: &Process, other: &Process) -> bool {
    let firsts = |process: &Process| {
        let kernel =
            process.operations.iter().find(|operation| operation.is_kernel() && operation.is_timed());
        let heads = [
            process.calls.first().map(|call| call.head),
            process.markers.first().map(|marker| marker.head),
            kernel.or(process.operations.last()).map(|operation| operation.head),
            process.allocations.first().map(|allocation| allocation.head),
            process.scratch.first().map(|scratch| scratch.head),
        ];
        heads.map(|head| head.map(|head| (head.start, head.end)).filter(|times| *times != (0, 0)))
    };
    if one.extent().is_none() && other.extent().is_none() {
        let identity = |it: &Operation| (it.dispatch, it.head.correlation, it.work);
        return one.pid.is_some()
            && one.pid == other.pid
            && one.operations.iter().map(identity).eq(other.operations.iter().map(identity));
    }
    let is_other_pid = one.pid.zip(other.pid).is_some_and(|(one, other)| one != other);
    !is_other_pid
        && firsts(one).into_iter().zip(firsts(other)).any(|(one, other)| one.is_some() && one == other)
}
