//! Chooses, for each process, between its profiles and its spans.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;
use std::path::{Path, PathBuf};

use rocm_otel_import::otlp::{self, Attributes, Line};
use rocm_otel_model::names::attr;

use super::from_spans::PendingSpans;
use super::{Profile, from_profiles};
use crate::aggregate::ProcessId;

/// Makes a [`Profile`] of lines, which must come in the order that [`otlp::read`] gives them.
#[derive(Default)]
pub struct Reader {
    profile: Profile,
    /// The processes that have profiles.
    profiled: HashSet<u64>,
    /// The [`otlp::common_stem`] of the files that are being read, and their spans.
    stem: PathBuf,
    pending: PendingSpans,
}

impl Reader {
    pub fn add(&mut self, path: &Path, line: &Line) {
        for group in &line.resource_profiles {
            if from_profiles::add(&mut self.profile, group, &line.dictionary) {
                self.profiled.insert(process(&group.resource.attributes));
            }
        }
        for group in &line.resource_spans {
            let (resource, stem) = (&group.resource.attributes, otlp::common_stem(path));
            if stem != self.stem {
                mem::take(&mut self.pending).finish(&mut self.profile);
                self.stem = stem;
            }
            let (process, is_on_gpu) = (process(resource), !resource.text(attr::HW_ID).is_empty());
            if !self.profiled.contains(&process) {
                group.spans().for_each(|span| self.pending.add(&mut self.profile, span, process, is_on_gpu));
            }
        }
    }

    pub fn finish(mut self) -> Profile {
        self.pending.finish(&mut self.profile);
        self.profile
    }
}

/// A hash of the process's id, without the rank, which it may be given while it runs.
fn process(resource: &Attributes) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(ProcessId { rank: None, ..ProcessId::of(resource) })
}
