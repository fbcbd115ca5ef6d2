//! Measures the [`Layout`] of a HIP that has started. `docs/contributing/rocm-internals.md` describes the method.
//!
//! `experiments` makes the calls, in a process that `child` creates and `sandbox` confines with seccomp. It writes its
//! `results` to shared memory, and this file draws the conclusion.

mod child;
mod experiments;
mod results;
mod sandbox;
mod seccomp;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_void};
use std::fmt;
use std::time::{Duration, Instant};

use rocm_otel_preload::Object;

use self::child::Child;
use self::experiments::Target;
pub use self::results::Incompatibility;
use self::results::{Comparison, Results};
use self::seccomp::Filter;
use crate::calls::{API_DATA_BYTES, READ};
use crate::{Class, Layout, Runtime};

/// A child that meets a lock which another thread held is replaced, up to this many in all.
const MAX_CHILDREN: usize = 16;
/// For all children together, once Linux has made the first. A child notices by itself that it hangs, so this
/// is for a host that is too crowded to run it, or a kernel without seccomp.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A child gets a copy of the page tables, which stalls the whole process in proportion to its memory.
const LARGE_PROCESS_BYTES: u64 = 2 << 30;

/// The symbols that a measurement needs. Looking them up takes the loader's lock, so it is done beforehand.
#[derive(Debug)]
pub struct Probe {
    object: Option<Object>,
    /// The address of each function in [`READ`], or 0.
    functions: Vec<usize>,
    /// The same for their `_spt` variants.
    per_thread_functions: Vec<usize>,
}

/// A HIP that can be traced through its callback.
#[derive(Clone, Debug)]
pub struct Measured {
    /// Its layout.
    pub layout: Layout,
    /// Why the layout is that of the release's headers, if it is not measured.
    pub unmeasured: Option<String>,
    /// The functions that this HIP has and whose arguments must not be read.
    pub unread: Vec<&'static str>,
    read: BTreeSet<&'static str>,
    per_thread_callers: BTreeMap<&'static str, usize>,
}

/// Why a HIP can't be traced through its callback. It displays as a clause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The measurement has found this incompatibility.
    Incompatibility(Incompatibility),
    /// Tracing is unsafe or useless without the arguments of this function.
    Arguments(&'static str),
    /// The measurement could not be made, for this reason.
    Unmeasured(String),
}

impl Probe {
    /// It calls nothing in HIP, which may be starting.
    pub fn new(runtime: &Runtime) -> Self {
        let object = Object::containing(runtime.register_tracer_callback as *const c_void);
        let library = object.as_ref().and_then(Object::open);
        let address = |name: &str| Some(library.as_ref()?.definition(&CString::new(name).ok()?)?.addr());
        let [functions, per_thread_functions] = ["", "_spt"].map(|suffix| {
            READ.iter().map(|(name, _)| address(&[name, suffix].concat()).unwrap_or(0)).collect()
        });
        drop(library);
        Self { object, functions, per_thread_functions }
    }

    /// Measures `runtime`, whose release has the layout `from_headers` if that is known. No HIP call is made in this
    /// process.
    ///
    /// # Safety
    /// It must be the runtime that this was made for, and this thread must have got as far as the tracer
    /// callback in a call of it.
    pub unsafe fn measure(
        &self,
        runtime: &Runtime,
        from_headers: Option<Layout>,
    ) -> Result<Measured, Refusal> {
        let thread_locals = self.object.as_ref().and_then(Object::thread_locals).unwrap_or_default();
        let target = Target { runtime, probe: self, thread_locals };
        let mut results = Results::NONE;
        let failure = match reason_not_to_clone(from_headers.is_some()) {
            Some(reason) => Some(reason.to_owned()),
            // SAFETY: the caller's promise.
            None => unsafe { experiment(&target, &mut results) }.err(),
        };
        self.conclude(&results, failure, from_headers)
    }

    /// Takes what the measurement has not determined `from_headers`, unless it has contradicted them.
    fn conclude(
        &self,
        results: &Results,
        failure: Option<String>,
        from_headers: Option<Layout>,
    ) -> Result<Measured, Refusal> {
        if let Some(incompatibility) = results.incompatibility() {
            return Err(Refusal::Incompatibility(incompatibility));
        }
        let from_headers = from_headers.filter(|_| [0, API_DATA_BYTES].contains(&results.api_data_bytes));
        let (layout, unmeasured) = match results.layout() {
            Some(layout) => (layout, None),
            None => {
                let why = failure.unwrap_or_else(|| results.inconclusive_reason().to_owned());
                (from_headers.ok_or_else(|| Refusal::Unmeasured(why.clone()))?, Some(why))
            }
        };
        let (mut read, mut unread) = (BTreeSet::new(), Vec::new());
        for (index, (&(name, _), address)) in READ.iter().zip(&self.functions).enumerate() {
            match results.comparison(index) {
                Comparison::Agrees => _ = read.insert(name),
                Comparison::Untried | Comparison::NotTraced | Comparison::Alias if from_headers.is_some() => {
                    _ = read.insert(name)
                }
                _ if *address == 0 => {}
                _ if is_essential(name) => return Err(Refusal::Arguments(name)),
                Comparison::Alias => {}
                _ => unread.push(name),
            }
        }
        let callers = READ.iter().map(|(name, _)| *name).zip(results.per_thread_callers);
        let per_thread_callers = callers.filter(|(_, caller)| *caller != 0).collect();
        Ok(Measured { layout, unmeasured, unread, read, per_thread_callers })
    }
}

/// A release whose headers were checked needs no measurement, so for it no risk or stall is accepted.
fn reason_not_to_clone(has_headers: bool) -> Option<&'static str> {
    match Filter::of_this_thread() {
        Filter::Own => {
            Some("the process has a seccomp filter of its own, which may kill it for making a child")
        }
        Filter::FromContainer if has_headers => {
            Some("the container's seccomp filter may forbid a child process")
        }
        _ if has_headers && child::anonymous_bytes() > LARGE_PROCESS_BYTES => {
            Some("the process has so much memory that making a child would stall it")
        }
        _ => None,
    }
}

/// Runs all the experiments, or returns why they could not finish.
unsafe fn experiment(target: &Target, results: &mut Results) -> Result<(), String> {
    let failed = |why| format!("no child process can be made: {why}");
    let (mut child, mut deadline) = (Child::<Results>::new().map_err(failed)?, None);
    for _ in 0..MAX_CHILDREN {
        results.has_run = 0;
        // SAFETY: the experiments need nothing from another thread, and the caller guarantees that the target is valid.
        let running =
            unsafe { child.start(*results, &|shared, memory| experiments::run(target, shared, memory)) };
        let running = running.map_err(failed)?;
        let is_in_time;
        (*results, is_in_time) = running.wait(*deadline.get_or_insert_with(|| Instant::now() + TIMEOUT));
        match (is_in_time, std::mem::take(&mut results.was_blocked)) {
            (false, _) => return Err("the child process that measures it took too long".to_owned()),
            (true, 0) => return Ok(()),
            (true, _) => std::thread::yield_now(),
        }
    }
    // Another thread's lock would have stopped the untraced calls too.
    if results.has_run != 0 && results.layout().is_none() {
        results.set_incompatibility(Incompatibility::Hangs);
    }
    Err("HIP kept waiting for a lock in the child process that measures it".to_owned())
}

/// Without these, the tracer would use streams and graphs that are gone, or know no launch's stream or device.
fn is_essential(name: &str) -> bool {
    use Class::*;
    matches!(Class::of(name), StreamDestroy | EndCapture | GraphLaunch | SetDevice)
        || ["hipStreamBeginCapture", "hipGraphExecDestroy", "hipLaunchKernel", "hipModuleLaunchKernel"]
            .contains(&name)
}

impl Measured {
    /// Whether the arguments of the function `name` lie where the bindings say.
    pub fn can_read(&self, name: &str) -> bool {
        self.read.contains(name)
    }

    /// The address to which the tracer returns when a call of the function `name` is really of its `_spt` variant.
    pub fn per_thread_caller(&self, name: &str) -> Option<usize> {
        self.per_thread_callers.get(name).copied()
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.unmeasured {
            Some(why) => write!(f, "is taken from the release's headers, since {why}")?,
            None => write!(f, "is measured: {}", self.layout)?,
        }
        match self.unread.as_slice() {
            [] => Ok(()),
            unread => write!(f, "; the arguments of {} are not read", unread.join(", ")),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Incompatibility(incompatibility) => write!(f, "{incompatibility}"),
            Self::Arguments(name) => write!(f, "the arguments of {name} are not where they are expected"),
            Self::Unmeasured(why) => write!(f, "its layout can't be measured, since {why}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generated::calls::{GRAPH_EXECS, STREAMS};

    #[test]
    fn every_function_that_is_read_is_measured() {
        let modules = include_str!("../generated/calls.rs").split("pub mod ").skip(1);
        let tables = STREAMS.iter().chain(GRAPH_EXECS).map(|(name, _)| *name);
        for name in modules.filter_map(|module| module.split(' ').next()).chain(tables) {
            let (_, arguments) = READ.iter().find(|(it, _)| *it == name).expect(name);
            assert!(arguments.iter().all(|it| it.words().end <= experiments::ARGUMENT_WORDS), "{name}");
        }
    }
}
