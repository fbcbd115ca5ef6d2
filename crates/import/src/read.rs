//! Reads files into processes. The files of one process are joined, and a run in several formats is kept once.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use rocm_otel_model::{Symbol, Work};

use crate::capture::{Operation, Process};
use crate::content::{self, ByteCounter};
use crate::error::FileKind;
use crate::formats::{self, Parsed, csv};
use crate::open::InputFile;

/// The contents of a set of files.
#[derive(Debug, Default)]
pub struct Capture {
    /// The processes that have any record.
    pub processes: Vec<Process>,
    /// How many files they come from.
    pub files: usize,
    /// The files in the folders that are not captures.
    pub skipped: Vec<PathBuf>,
    /// What the user should know, a sentence each.
    pub notes: Vec<String>,
    /// A message for each file that could not be read. None of its records are in `processes`.
    pub errors: Vec<String>,
}

/// Reads `files`, and calls `progress` with the number of further bytes read.
pub fn read(files: &[&InputFile], progress: &dyn Fn(u64)) -> Capture {
    let mut capture = Capture::default();
    let mut folders = BTreeMap::<_, Vec<&InputFile>>::new();
    files.iter().for_each(|file| folders.entry(file.folder()).or_default().push(file));
    let mut foreign = Vec::new();
    // CSV names no host, so the folder does if there are several. Identical nodes have the same GPU addresses.
    let has_hosts = !files.iter().filter_map(|it| it.host()).all_equal();
    for files in folders.into_values() {
        let (mut found, mut tables, mut table_format) = (Vec::new(), Vec::new(), 0);
        for &file in &files {
            let counter = ByteCounter { taken: Cell::new(0), report: progress };
            let outcome = content::open(&file.path, &counter).and_then(formats::read);
            progress(file.bytes.saturating_sub(counter.taken.get()));
            capture.files += usize::from(outcome.is_ok());
            match outcome {
                Ok((format, Parsed::Processes(all))) => {
                    found.extend(all.into_iter().map(|one| (format, file, one)))
                }
                Ok((format, Parsed::Table(table))) => {
                    let path = file.path.display();
                    capture.notes.extend(table.note.iter().map(|note| format!("{path}: {note}")));
                    tables.push((file, table));
                    table_format = format;
                }
                Err(error) => match error.kind() {
                    // `import out/*` names the summaries too.
                    FileKind::Foreign if file.is_named => foreign.push((file, error)),
                    FileKind::Foreign => capture.skipped.push(file.path.clone()),
                    FileKind::Unknown if !file.is_named && !file.is_named_like_a_capture() => {
                        capture.skipped.push(file.path.clone());
                    }
                    FileKind::Unknown | FileKind::Damaged => capture.errors.push(error.in_file(&file.path)),
                },
            }
        }
        for (file, mut process) in csv::assemble(tables) {
            process.host.name = file.host().filter(|_| has_hosts).unwrap_or_default().to_owned();
            found.push((table_format, file, process));
        }
        capture.add_folder(found);
    }
    capture.note_ignored();
    for (file, error) in foreign {
        if capture.processes.is_empty() || !file.name().ends_with("stats.csv") {
            capture.errors.push(error.in_file(&file.path));
        } else {
            capture.skipped.push(file.path.clone());
        }
    }
    capture.note_gaps();
    capture
}

impl Capture {
    /// How many records there are in all.
    pub fn counts(&self) -> Counts {
        Counts::of(&self.processes)
    }

    /// Adds the processes of one folder, each with the index of its format. rocprofv3 can write a run in several.
    fn add_folder(&mut self, mut found: Vec<(usize, &InputFile, Process)>) {
        found.iter_mut().for_each(|(.., process)| process.finish());
        found.sort_by_key(|(format, ..)| *format);
        let mut kept: Vec<(usize, &InputFile, Process)> = Vec::new();
        for (format, file, process) in found {
            let is_original = |(its_format, its_file, its): &&(usize, &InputFile, Process)| {
                let is_unpacked = its_file.path != file.path && its_file.name() == file.name();
                (*its_format != format || is_unpacked) && is_same_run(its, &process)
            };
            match kept.iter().find(is_original) {
                Some((_, original, _)) => self.notes.push(format!(
                    "{} repeats the run in {}, which is imported once",
                    file.path.display(),
                    original.path.display()
                )),
                None => kept.push((format, file, process)),
            }
        }
        self.processes
            .extend(kept.into_iter().map(|(_, file, process)| Process { rank: file.rank(), ..process }));
    }

    /// Adds a note for each kind of ignored record, and drops the processes that have no records.
    fn note_ignored(&mut self) {
        let mut ignored = BTreeMap::<_, u64>::new();
        for (what, count) in self.processes.iter().flat_map(|process| &process.ignored) {
            *ignored.entry(*what).or_default() += count;
        }
        self.notes.extend(ignored.iter().map(|(what, count)| format!("Left out: {count} {what}")));
        self.processes.retain(|process| Counts::of(std::slice::from_ref(process)).records() > 0);
    }

    fn note_gaps(&mut self) {
        let mut note =
            |count: usize, what: &str| self.notes.extend((count > 0).then(|| format!("{what}: {count}")));
        let operations = || self.processes.iter().flat_map(|process| &process.operations);
        let named = |name| operations().filter(|it| it.work == Work::Kernel(name)).count();
        let untimed = operations().filter(|it| !it.is_timed()).count();
        let reversed = self.processes.iter().flat_map(Process::heads).filter(|it| it.end < it.start).count();
        let not_finite = operations().flat_map(|it| &it.counters).filter(|it| !it.1.is_finite()).count();
        note(untimed, "Kernels and copies without timestamps, which are in the metrics and have no spans");
        note(reversed, "Records that end before they start, and are given no length");
        note(not_finite, "Counter values that are no numbers, and are left out");
        note(named(Symbol::unknown()), "Kernels named `unknown`, for want of a name");
        note(named(Symbol::overflow()), "Kernels named `(overflow)`, for want of room for so many names");
    }
}

/// Whether both have the same first record of some kind, to the nanosecond. Counter collection in early releases has no
/// times, so it is compared by its pid and its kernels.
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

/// The number of records of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Counts {
    pub calls: u64,
    pub kernels: u64,
    pub copies: u64,
    pub markers: u64,
    pub allocations: u64,
    pub scratch: u64,
    /// One for each dispatch and counter.
    pub counter_values: u64,
    pub samples: u64,
}

impl Counts {
    /// The counts, each with its name.
    pub fn named(&self) -> [(&'static str, u64); 8] {
        [
            ("calls", self.calls),
            ("kernels", self.kernels),
            ("copies", self.copies),
            ("markers", self.markers),
            ("allocations and frees", self.allocations),
            ("scratch events", self.scratch),
            ("counter values", self.counter_values),
            ("device samples", self.samples),
        ]
    }

    /// The number of records that [`Sink::advance`](crate::Sink::advance) is told of.
    pub fn records(&self) -> u64 {
        self.named().iter().map(|(_, count)| count).sum::<u64>() - self.counter_values
    }

    fn of(processes: &[Process]) -> Self {
        let sum = |count: fn(&Process) -> usize| processes.iter().map(count).sum::<usize>() as u64;
        Self {
            calls: sum(|it| it.calls.len()),
            kernels: sum(|it| it.operations.iter().filter(|operation| operation.is_kernel()).count()),
            copies: sum(|it| it.operations.iter().filter(|operation| !operation.is_kernel()).count()),
            markers: sum(|it| it.markers.len()),
            allocations: sum(|it| it.allocations.len()),
            scratch: sum(|it| it.scratch.len()),
            counter_values: sum(|it| it.operations.iter().map(|operation| operation.counters.len()).sum()),
            samples: sum(|it| it.samples.len()),
        }
    }
}
