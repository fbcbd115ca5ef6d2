//! Joins the simulated model's journal with the ledger, which tells what each request's GPU time really was.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::{Ledger, Operation};

/// A step's kernel has this many work-items, and so many more for each token.
const STEP_ITEMS: u64 = 800 * 64;
const TOKEN_ITEMS: u64 = 16 * 64;

/// What a step did for one sequence.
#[derive(Clone, Debug)]
pub struct Part {
    /// The number at the end of the request's prompt, or 0.
    pub request: u32,
    /// `prefill` or `decode`.
    pub phase: String,
    /// The tokens that it computed.
    pub tokens: u64,
}

/// A step of one worker.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The kernel of its forward pass. Any others take a microsecond each.
    pub kernel: Operation,
    /// The seconds between that kernel and those of the steps before and after it.
    pub idle: f64,
    /// The sequences that it served.
    pub parts: Vec<Part>,
}

impl Batch {
    /// The tokens of the parts that are `wanted`.
    pub fn tokens(&self, wanted: impl Fn(&Part) -> bool) -> u64 {
        self.parts.iter().filter(|part| wanted(part)).map(|part| part.tokens).sum()
    }

    /// Their share of the kernel's seconds.
    pub fn seconds(&self, wanted: impl Fn(&Part) -> bool) -> f64 {
        self.kernel.duration() as f64 / 1e9 * self.tokens(wanted) as f64 / self.tokens(|_| true) as f64
    }

    /// The seconds by which its kernel would be shorter without its prefills.
    pub fn added_by_prefills(&self) -> f64 {
        let decodes = self.tokens(|part| part.phase == "decode");
        let items_without = if decodes == 0 { 0 } else { STEP_ITEMS + TOKEN_ITEMS * decodes };
        self.kernel.duration() as f64 / 1e9 * (1.0 - items_without as f64 / self.kernel.size as f64)
    }
}

/// The steps whose kernels ran, in order for each process.
pub(super) fn read(journal: &Path, ledger: &Ledger) -> Vec<Batch> {
    let mut kernels = BTreeMap::<u32, Vec<&Operation>>::new();
    for kernel in ledger.kernels.iter().rev().filter(|kernel| kernel.size >= STEP_ITEMS) {
        kernels.entry(kernel.pid).or_default().push(kernel);
    }
    let part = |word: &str| {
        let [request, phase, tokens] = word.split(':').collect::<Vec<_>>()[..] else { panic!("{word}") };
        Part { request: request.parse().unwrap(), phase: phase.into(), tokens: tokens.parse().unwrap() }
    };
    // A real model runner's first step begins with kernels of one work-item.
    let preparing = ledger.kernels.iter().rev().filter(|kernel| kernel.size == 1);
    let mut ends: BTreeMap<_, _> = preparing.map(|kernel| (kernel.pid, kernel.begin)).collect();
    let batch = |line: &str| {
        let mut words = line.split(' ');
        let pid = words.next()?.parse().unwrap();
        let later = kernels.get_mut(&pid)?;
        let kernel = *later.pop()?;
        let before = ends.insert(pid, kernel.end).map_or(0, |end| kernel.begin - end);
        let after = later.last().map_or(0, |next| next.begin - kernel.end);
        let batch = Batch { kernel, idle: (before + after) as f64 / 1e9, parts: words.map(part).collect() };
        assert_eq!(kernel.size, STEP_ITEMS + TOKEN_ITEMS * batch.tokens(|_| true), "{batch:?}");
        Some(batch)
    };
    fs::read_to_string(journal).unwrap_or_default().lines().filter_map(batch).collect()
}
