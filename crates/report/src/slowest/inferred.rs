//! Finds the repeated steps of a program that declares none: periods that run the same kernels.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use rocm_otel_model::SlowCause;

use super::Candidate;
use super::periods::{self, MIN_REPEATS, Period};
use crate::recording::{Linked, Role};

const MAX_KINDS: usize = 64;
/// A period with the kernels of a kind and others besides is one of that kind, if that is this many times as common.
const RARITY: usize = 5;
/// A program with this many requests is judged by those, since it may rightly idle between them.
const MIN_REQUESTS: usize = 5;

#[derive(Default)]
pub struct Steps {
    /// For each kind: its name, and a name for those of its steps that lack the time before their first call.
    names: Vec<[String; 2]>,
    /// In order, with the index of their kind.
    periods: Cell<Vec<(usize, Period)>>,
}

/// Whether a period launches a graph, and the names of its kernels.
type Signature = (bool, BTreeSet<u32>);

pub fn steps(recording: &Linked) -> Steps {
    let count = |role| recording.declared.iter().filter(|it| it.role == role).count();
    if count(Role::Step) > 0 || count(Role::Request) >= MIN_REQUESTS {
        return Steps::default();
    }
    let signature = |period: &Period| -> Signature {
        let kernels = period.members.operations(recording).filter(|it| it.part != SlowCause::Copy);
        (period.has_graph, kernels.map(|it| it.name).collect())
    };
    let groups = periods::of(recording).into_iter().into_group_map_by(signature);
    let (mut kinds, mut names, mut periods) = (Vec::<(Signature, usize)>::new(), Vec::new(), Vec::new());
    for (own, group) in groups.into_iter().sorted_by(|a, b| (b.1.len(), &a.0).cmp(&(a.1.len(), &b.0))) {
        let is_variant_of = |((has_graph, kernels), count): &(Signature, usize)| {
            *has_graph == own.0
                && *count >= RARITY * group.len()
                && !kernels.is_empty()
                && kernels.is_subset(&own.1)
        };
        let kind = kinds.iter().position(is_variant_of).unwrap_or(kinds.len());
        if kind == kinds.len() {
            if group.len() < MIN_REPEATS || kind == MAX_KINDS {
                continue;
            }
            let name = unique(name(recording, &group), &names);
            names.push([name.clone(), name + "\0"]);
            kinds.push((own, group.len()));
        }
        periods.extend(group.into_iter().map(|period| (kind, period)));
    }
    periods.sort_by_key(|(_, period)| period.members.start);
    Steps { names, periods: periods.into() }
}

/// After the kernel that most periods spend longest in, so that a few slow ones don't rename them.
fn name(recording: &Linked, periods: &[Period]) -> String {
    let costliest = |period: &Period| {
        let kernels = period.members.operations(recording).filter(|it| it.part != SlowCause::Copy);
        let times = kernels.map(|it| (it.name, u128::from(it.end - it.start))).into_grouping_map().sum();
        times.into_iter().max_by_key(|&(name, time)| (time, name)).map(|(name, _)| name)
    };
    let votes = periods.iter().filter_map(costliest).counts();
    let kernel = votes.into_iter().max_by_key(|&(name, votes)| (votes, Reverse(name)));
    let kind = if periods[0].has_graph { "graph" } else { "loop" };
    kernel.map_or(kind.to_owned(), |(name, _)| format!("{kind} of {}", recording.strings.text(name)))
}

fn unique(name: String, taken: &[[String; 2]]) -> String {
    let is_free = |name: &String| taken.iter().all(|[other, _]| other != name);
    let numbered = (2..).map(|number| format!("{name} ({number})"));
    [name.clone()].into_iter().chain(numbered).find(is_free).unwrap_or(name)
}

impl Steps {
    /// Uses up the steps. They borrow their names from here.
    pub fn candidates<'a>(&'a self, recording: &'a Linked) -> impl Iterator<Item = Candidate<'a>> {
        self.periods.take().into_iter().map(|(kind, Period { members, is_contiguous, .. })| {
            let names = &self.names[kind];
            let unit = members.unit(recording, &names[usize::from(!is_contiguous)]);
            Candidate { name: &names[0], unit, members, declared: None, number: None }
        })
    }
}
