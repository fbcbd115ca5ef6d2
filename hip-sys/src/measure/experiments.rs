//! The calls that show HIP's layout. They run in the child, with a tracer of their own, and allocate nothing.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{ptr, slice};

use super::Probe;
use super::child::Memory;
use super::results::{Comparison, Incompatibility, QUERIES, Results};
use super::sandbox::{self, Ending};
use crate::call::Passed;
use crate::calls::{API_DATA_BYTES, READ};
use crate::{DISABLED, DOMAIN_API, ENABLED, Layout, Runtime, SUCCESS, Status};

const REGISTERS: usize = 6;
/// The words that a function is given, first in registers and then on the stack.
pub const ARGUMENT_WORDS: usize = REGISTERS + 24;
/// Stands for memory that nobody has written. It is no valid address.
const UNWRITTEN: u64 = 0xA5A5_A5A5_A5A5_A5A5;
const CORRELATION_ID: u64 = 0x1D1D_1D1D_1D1D_1D1D;
const USER_WORDS: [u64; 2] = [0x5EED_0001_5EED_0001, 0x5EED_0002_5EED_0002];

/// The HIP to measure.
pub struct Target<'a> {
    pub runtime: &'a Runtime,
    pub probe: &'a Probe,
    /// HIP's thread-local variables.
    pub thread_locals: Range<usize>,
}

/// What the tracer does with the next call.
#[derive(Clone, Copy)]
enum TracerMode {
    Decline,
    /// Fills the stack from the call's data upwards with addresses that fault, a different one for each word.
    FindEnter,
    /// Traces it as the bridge would, and reads its status.
    Trace(Layout),
    /// Compares its arguments with the bindings, and abandons it before its body runs.
    Compare(Layout, &'static str, &'static [Passed]),
}

/// What the tracer has seen of a call.
#[derive(Clone, Copy, Default)]
struct Observation {
    /// The operation, and the address of its data.
    call: Option<[usize; 2]>,
    /// Where HIP has called the tracer from.
    caller: usize,
    enters: u32,
    exits: u32,
    incompatibility: Option<Incompatibility>,
    has_kept_id: bool,
    status: Status,
    comparison: Option<Comparison>,
}

struct Experiments<'a> {
    target: &'a Target<'a>,
    memory: &'a Memory,
    mode: Cell<TracerMode>,
    seen: Cell<Observation>,
}

/// Why the experiments end early.
enum Stop {
    Incompatibility(Incompatibility),
    Blocked,
    /// The experiments can't determine the layout in this process.
    Inconclusive,
}

impl From<Incompatibility> for Stop {
    fn from(incompatibility: Incompatibility) -> Self {
        Self::Incompatibility(incompatibility)
    }
}

static EXPERIMENTS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Adds to `results` whatever earlier children have not determined.
///
/// # Safety
/// Only in the child that has `memory`, on a thread that has been in a call of `target`.
pub unsafe fn run(target: &Target, results: *mut Results, memory: &Memory) {
    let experiments =
        Experiments { target, memory, mode: Cell::new(TracerMode::Decline), seen: Cell::default() };
    EXPERIMENTS.store(ptr::from_ref(&experiments).cast_mut().cast(), Relaxed);
    // SAFETY: the caller's promise. The parent reads the results only once the child has ended.
    unsafe {
        let results = &mut *results;
        sandbox::enter(memory);
        match experiments.run(results) {
            Err(Stop::Incompatibility(incompatibility)) => results.set_incompatibility(incompatibility),
            Err(Stop::Blocked) => results.was_blocked = 1,
            Ok(()) | Err(Stop::Inconclusive) => {}
        }
    }
}

impl Experiments<'_> {
    fn run(&self, results: &mut Results) -> Result<(), Stop> {
        let runtime = self.target.runtime;
        // SAFETY: the tracer lasts as long as the child.
        self.attempt(TracerMode::Decline, || unsafe { (runtime.register_tracer_callback)(Some(tracer)) })?;
        // A failure here has nothing to do with the layout.
        let untraced = self.fail_and_succeed(TracerMode::Decline).map_err(|stop| match stop {
            Stop::Incompatibility(_) => Stop::Inconclusive,
            stop => stop,
        })?;
        results.has_run = 1;

        let layout = match results.layout() {
            Some(layout) => layout,
            None => self.find_layout(results, untraced)?,
        };
        let mut outcome = Ok(());
        for (index, (&(name, arguments), &address)) in
            READ.iter().zip(&self.target.probe.functions).enumerate()
        {
            if address != 0 && results.comparison(index) == Comparison::Untried {
                let mode = TracerMode::Compare(layout, name, arguments);
                let compared = self.compare(address, mode).and_then(|comparison| {
                    results.set_comparison(index, comparison, self.find_per_thread_caller(index, mode)?);
                    Ok(())
                });
                outcome = compared.and(outcome);
            }
        }
        outcome
    }

    /// HIP reports a `_spt` variant as the plain function, which has just been compared, but calls the tracer from
    /// another address. Returns that address, or 0.
    fn find_per_thread_caller(&self, index: usize, mode: TracerMode) -> Result<usize, Stop> {
        let plain = self.seen.get().caller;
        let Some(&variant @ 1..) = self.target.probe.per_thread_functions.get(index) else { return Ok(0) };
        let agrees = self.compare(variant, mode)? == Comparison::Agrees;
        let caller = self.seen.get().caller;
        Ok(if agrees && plain != 0 && caller != plain { caller } else { 0 })
    }

    fn find_layout(&self, results: &mut Results, untraced: [Outcome; 2]) -> Result<Layout, Stop> {
        // The search corrupts HIP's stack frame, which even a compatible build may not survive. The traced calls below
        // decide.
        let bytes = self.find_enter()?.map_or(API_DATA_BYTES, |enter| enter.saturating_sub(Layout::ENTER));
        results.api_data_bytes = bytes;
        for query in QUERIES {
            let layout = Layout::new(bytes, query).ok_or(Incompatibility::UserWords)?;
            let traced = self.fail_and_succeed(TracerMode::Trace(layout))?;
            for Outcome { seen, .. } in traced {
                seen.incompatibility.map_or(Ok(()), Err)?;
                ((seen.enters, seen.exits) == (1, 1)).then_some(()).ok_or(Incompatibility::Phases)?;
            }
            let is_right = |(traced, untraced): (&Outcome, &Outcome)| {
                [traced.seen.status, traced.returned, traced.last_error]
                    == [untraced.returned, untraced.returned, untraced.last_error]
            };
            if traced.iter().zip(&untraced).all(is_right) {
                traced.iter().all(|it| it.seen.has_kept_id).then_some(()).ok_or(Stop::Inconclusive)?;
                results.set_status_query(query);
                return Ok(layout);
            }
        }
        Err(Incompatibility::Status.into())
    }

    /// HIP jumps to the word that it takes for the enter function, and the address of the fault tells which.
    fn find_enter(&self) -> Result<Option<usize>, Stop> {
        // SAFETY: HIP has started.
        let peek = || _ = unsafe { (self.target.runtime.peek_at_last_error)() };
        let (ending, seen) = self.attempt(TracerMode::FindEnter, peek)?;
        let call =
            seen.call.filter(|[_, data]| self.memory.stack.contains(data)).ok_or(Stop::Inconclusive)?;
        Ok(match ending {
            // The upper half of the operation's register is undefined.
            Ending::Crashed { address, arguments: [operation, data] }
                if self.memory.guard.contains(&address) && [operation as u32 as usize, data] == call =>
            {
                Some((address - self.memory.guard.start) * 8)
            }
            Ending::Hung => return Err(Incompatibility::Hangs.into()),
            _ => None,
        })
    }

    /// Makes a call that fails and one that succeeds, which tells whether an error outlives later calls.
    fn fail_and_succeed(&self, mode: TracerMode) -> Result<[Outcome; 2], Stop> {
        let runtime = self.target.runtime;
        let outcome = |call: &dyn Fn() -> Status| {
            let (mut returned, mut last_error) = (SUCCESS, SUCCESS);
            let (ending, seen) = self.attempt(mode, || {
                clear_stack();
                returned = call();
                // SAFETY: HIP has started.
                last_error = unsafe { (runtime.peek_at_last_error)() };
            })?;
            match ending {
                Ending::Returned => Ok(Outcome { seen, returned, last_error }),
                Ending::Hung => Err(Stop::Incompatibility(Incompatibility::Hangs)),
                _ => Err(Stop::Incompatibility(seen.incompatibility.unwrap_or(Incompatibility::Crashes))),
            }
        };
        // SAFETY: HIP has started, and the pointer is valid.
        let outcomes =
            unsafe { [outcome(&|| (runtime.set_device)(-1))?, outcome(&|| (runtime.get_device)(&mut 0))?] };
        let [failure, success] = outcomes.map(|it| it.returned);
        (failure != SUCCESS && success == SUCCESS).then_some(outcomes).ok_or(Incompatibility::Status.into())
    }

    /// Each word is different, and points to zeroes, since HIP's log follows pointers.
    fn argument_words(&self) -> [usize; ARGUMENT_WORDS] {
        let spacing = self.memory.zeroed.len() / ARGUMENT_WORDS.next_power_of_two();
        std::array::from_fn(|index| self.memory.zeroed.start + index * spacing)
    }

    fn compare(&self, function: usize, mode: TracerMode) -> Result<Comparison, Stop> {
        #[repr(C)]
        struct OnStack([usize; ARGUMENT_WORDS - REGISTERS]);
        type Any = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, OnStack);

        let [a, b, c, d, e, f, rest @ ..] = self.argument_words();
        // SAFETY: a function ignores the words beyond its parameters, and a crash is contained.
        let call = || unsafe { std::mem::transmute::<usize, Any>(function)(a, b, c, d, e, f, OnStack(rest)) };
        let (_, seen) = self.attempt(mode, call)?;
        let has_been_accepted = seen.call.is_some();
        Ok(seen.comparison.unwrap_or(if has_been_accepted {
            Comparison::Differs
        } else {
            Comparison::NotTraced
        }))
    }

    /// Runs `call`, whose first traced call the tracer treats by `mode`.
    fn attempt(&self, mode: TracerMode, mut call: impl FnMut()) -> Result<(Ending, Observation), Stop> {
        self.mode.set(mode);
        self.seen.take();
        // SAFETY: this is the child, and neither the calls nor the tracer own anything.
        match unsafe { sandbox::attempt(&mut call) } {
            Ending::Blocked => Err(Stop::Blocked),
            ending => Ok((ending, self.seen.get())),
        }
    }

    fn note(&self, change: impl FnOnce(&mut Observation)) {
        let mut seen = self.seen.get();
        change(&mut seen);
        self.seen.set(seen);
    }

    /// Records an incompatibility unless an enter or exit function got the call's operation and data, as the tracer
    /// left them.
    unsafe fn check_phase(&self, layout: Layout, operation: u32, data: *mut c_void) {
        // SAFETY: the data is the call's, in which the tracer has set all that is read.
        let incompatibility = unsafe {
            match () {
                () if self.seen.get().call != Some([operation as usize, data.addr()]) => {
                    Incompatibility::Phases
                }
                () if layout.user_words(data) != USER_WORDS => Incompatibility::UserWords,
                () if layout.correlation_id(data) != CORRELATION_ID => Incompatibility::CorrelationId,
                () => return,
            }
        };
        self.note(|seen| seen.incompatibility = Some(incompatibility));
    }

    fn thread_locals(&self) -> &[u64] {
        let Range { start, end } = self.target.thread_locals;
        let start = start.next_multiple_of(8).max(8);
        // SAFETY: it is within this thread's block, or empty.
        unsafe { slice::from_raw_parts(start as *const u64, end.saturating_sub(start) / 8) }
    }
}

#[derive(Clone, Copy)]
struct Outcome {
    seen: Observation,
    returned: Status,
    /// What the application would see next.
    last_error: Status,
}

/// Fills the stack with invalid addresses, so that HIP crashes if it calls a pointer that the tracer has not set.
#[inline(never)]
fn clear_stack() {
    black_box(&mut [UNWRITTEN; 4096]);
}

/// # Safety
/// Only in the child, once [`run`] has begun.
unsafe fn experiments<'a>() -> &'a Experiments<'a> {
    // SAFETY: the caller's promise.
    unsafe { &*EXPERIMENTS.load(Relaxed).cast() }
}

crate::callback_with_caller!(tracer => trace);

unsafe extern "C" fn trace(domain: u32, operation: u32, data: *mut c_void, caller: usize) -> c_int {
    // SAFETY: only the child has this tracer. It writes only to the part of the stack that the attempt may overwrite.
    unsafe {
        let it = experiments();
        if domain != DOMAIN_API || it.seen.get().call.is_some() {
            return DISABLED;
        }
        if let TracerMode::Compare(_, name, _) = it.mode.get()
            && it.target.runtime.function_name(operation) != Some(name)
        {
            it.note(|seen| seen.comparison = Some(Comparison::Alias));
            sandbox::abandon();
        }
        it.note(|seen| (seen.call, seen.caller) = (Some([operation as usize, data.addr()]), caller));
        if !(it.memory.stack.start..sandbox::stack_top()).contains(&data.addr()) {
            return DISABLED;
        }
        let words = (sandbox::stack_top() - data.addr()) / 8;
        let fill = |count: usize, value: &dyn Fn(usize) -> u64| {
            (0..count).for_each(|index| data.cast::<u64>().add(index).write_volatile(value(index)))
        };
        match it.mode.get() {
            TracerMode::Decline => return DISABLED,
            TracerMode::FindEnter => fill(words, &|index| (it.memory.guard.start + index) as u64),
            TracerMode::Trace(layout) | TracerMode::Compare(layout, ..)
                if layout.data_bytes() > words * 8 =>
            {
                it.note(|seen| seen.incompatibility = Some(Incompatibility::Phases));
                sandbox::abandon()
            }
            TracerMode::Trace(layout) | TracerMode::Compare(layout, ..) => {
                fill(layout.api_data_bytes() / 8, &|_| UNWRITTEN);
                layout.set_correlation_id(data, CORRELATION_ID);
                layout.set_user_words(data, USER_WORDS);
                layout.set_phases(data, Some(enter), Some(exit));
            }
        }
        ENABLED
    }
}

unsafe extern "C" fn enter(operation: u32, data: *mut c_void) {
    // SAFETY: only the child has this function, and the tracer has seen that the data is on the stack.
    unsafe {
        let it = experiments();
        match it.mode.get() {
            TracerMode::Trace(layout) => {
                it.check_phase(layout, operation, data);
                // HIP has copied the id that the call's records will carry to a variable of the thread's.
                let [has_kept_id, has_kept_other] =
                    [CORRELATION_ID, UNWRITTEN].map(|word| it.thread_locals().contains(&word));
                it.note(|seen| {
                    (seen.enters, seen.has_kept_id) = (seen.enters + 1, has_kept_id);
                    seen.incompatibility = seen
                        .incompatibility
                        .or((has_kept_other && !has_kept_id).then_some(Incompatibility::CorrelationId));
                });
            }
            TracerMode::Compare(layout, _, arguments) => {
                it.check_phase(layout, operation, data);
                let words = it.argument_words();
                let is_in_place = |argument: &Passed| {
                    let stored = slice::from_raw_parts(data.cast::<u8>(), layout.api_data_bytes());
                    let passed = words.get(argument.words()).unwrap_or_default().iter();
                    let passed = passed.flat_map(|word| word.to_ne_bytes()).take(argument.bytes().len());
                    stored.get(argument.bytes()).is_some_and(|stored| passed.eq(stored.iter().copied()))
                };
                let agrees = it.seen.get().incompatibility.is_none() && arguments.iter().all(is_in_place);
                it.note(|seen| {
                    seen.comparison = Some(if agrees { Comparison::Agrees } else { Comparison::Differs })
                });
                sandbox::abandon();
            }
            TracerMode::Decline | TracerMode::FindEnter => {}
        }
    }
}

unsafe extern "C" fn exit(operation: u32, data: *mut c_void) {
    // SAFETY: as for `enter`. The tracer declines the calls that ask for the status.
    unsafe {
        let it = experiments();
        if let TracerMode::Trace(layout) = it.mode.get() {
            it.check_phase(layout, operation, data);
            let status = it.target.runtime.status(layout.status_query());
            // An exit that comes before the enter function has run is not counted.
            it.note(|seen| (seen.exits, seen.status) = (seen.exits + seen.enters, status));
        }
    }
}
