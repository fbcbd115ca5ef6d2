//! RCCL's calls from their start to their return, however they were intercepted.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rccl_sys::{Comm as Handle, Function, IN_PROGRESS, SUCCESS, Status};
use rocm_otel_model::{
    Annotation, AnnotationKind, CollectiveKey, Communicator, CorrelationId, Export, Record, SpanType,
};

use super::communicators::{COMING, Comm, EXPECTED};
use super::request::{Count, Origin, Request, Transfer, fold};
use super::thread::{MAX_MEMBERS, Member, Opening, State};
use super::{communicators, plugin_variable, report, thread};
use crate::channel::Counter;
use crate::sampling::Decision;
use crate::state::Bridge;
use crate::{os, recorder};

/// `NCCL_SPLIT_NOCOLOR`: the rank is in none of the parts.
const NO_PART: c_int = -1;

/// A call that has begun.
#[derive(Clone, Copy)]
pub struct Entered {
    pub function: Function,
    pub request: Request,
    pub start: u64,
}

/// A call begins. One that is made inside another is part of that.
pub fn enter(function: Function, request: Request) {
    thread::with(|state| {
        if state.current.is_some() {
            return state.nested += 1;
        }
        let entered = Entered { function, request, start: os::now() };
        state.current = Some(entered);
        match request {
            Request::GroupStart | Request::GroupDiscard => {}
            Request::GroupEnd if state.groups.0 != 1 || state.members.is_empty() => {}
            Request::GroupEnd => _ = state.show_wait(entered),
            _ => state.begin_member(entered),
        }
    });
}

/// The call that [`enter`] was last told of returns.
///
/// # Safety
/// The pointers in its request must be as valid as RCCL needs them to be: a split's until the end of its group.
pub unsafe fn exit(status: Status) {
    thread::with(|state| {
        if let Some(nested) = state.nested.checked_sub(1) {
            return state.nested = nested;
        }
        let Some(entered) = state.current.take() else { return };
        let (end, (depth, start)) = (os::now(), &mut state.groups);
        match entered.request {
            Request::GroupStart if status != SUCCESS => return,
            Request::GroupStart => {
                *start = if *depth == 0 { entered.start } else { *start };
                return *depth = depth.saturating_add(1);
            }
            Request::GroupEnd | Request::GroupDiscard => *depth = depth.saturating_sub(1),
            // SAFETY: the caller's promise.
            _ => unsafe { state.end_member(entered, end, status) },
        }
        if state.groups.0 == 0 {
            // SAFETY: the caller's promise.
            unsafe { state.settle_communicators(status) };
            report::exchange(state, entered, end, status);
        }
    });
}

impl State {
    fn begin_member(&mut self, entered: Entered) {
        let comm = match entered.request {
            Request::Transfer(Transfer { comm, .. }) | Request::End(_, comm) => {
                communicators::by_handle(comm.addr())
            }
            Request::Create { origin, .. } => {
                EXPECTED.fetch_add(origin.count(), Relaxed);
                plugin_variable::before_loading(self.route);
                None
            }
            _ => None,
        };
        if self.opening.is_none() {
            self.launches.clear();
            self.tasks.clear();
            let (function, start) = match self.groups {
                (0, _) => (entered.function.name(), entered.start),
                (_, start) => (report::GROUP, start),
            };
            self.opening = Some(Opening { start, decided: decide(function, start) });
        }
        if let Some(mut ledger) = comm.as_deref().map(Comm::ledger) {
            match entered.request {
                Request::End(..) => ledger.ending = true,
                _ => ledger.claimant = recorder::with(|recorder, _| recorder.producer.thread()),
            }
        }
        self.members.push(Member { entered, end: entered.start, status: SUCCESS, comm, made: Vec::new() });
        if self.groups.0 == 0 {
            self.show_wait(entered);
        }
    }

    /// Lets the worker see the call, which can wait for other ranks before it launches anything.
    fn show_wait(&mut self, Entered { function, start, .. }: Entered) -> Option<()> {
        let first = self.members.first()?;
        let mut position = report::position(first);
        if let (Some(comm), true) = (&first.comm, position.pattern.is_transfer()) {
            position = CollectiveKey {
                sequence: comm.ledger().peek(position.pattern, position.counterpart),
                ..position
            };
        }
        let function = self.symbol(function.name().as_bytes());
        recorder::with(|recorder, _| {
            recorder.producer.heartbeat().enter_collective(function, position, start)
        })
    }

    /// # Safety
    /// As for [`exit`].
    unsafe fn end_member(&mut self, entered: Entered, end: u64, status: Status) {
        let (route, is_ready) = (self.route, status == SUCCESS);
        let Some(member) = self.members.last_mut() else { return };
        (member.end, member.status) = (end, status);
        let accepted = is_ready || status == IN_PROGRESS;
        if let Request::Create { handles, origin: origin @ (Origin::Shared { .. } | Origin::Local(_)) } =
            entered.request
            && accepted
            && !handles.is_null()
        {
            // SAFETY: RCCL has just written as many. By the end of a group, their place may be gone.
            member.made = unsafe { std::slice::from_raw_parts(handles, origin.count() as usize) }.to_vec();
        }
        if let Request::Transfer(transfer) = &mut member.entered.request {
            if is_ready {
                // Of one that was made through `dlsym`, and that no plugin saw, the other ranks can't be found.
                let comm = member.comm.get_or_insert_with(|| communicators::bind(transfer.comm.addr()));
                let id = || communicators::take_part().unwrap_or_else(|| os::random::<1>()[0]);
                // SAFETY: RCCL has just accepted the handle.
                comm.identify(|| unsafe { ask(route, transfer.comm, id()) });
            }
            let size = member.comm.as_ref().and_then(|comm| comm.identity()?.size);
            if let (Count::ForEachRank(counts), Some(size), true) = (transfer.count, size, accepted) {
                // SAFETY: RCCL has just read as many.
                let counts = unsafe { std::slice::from_raw_parts(counts, size as usize) };
                transfer.count =
                    Count::Elements(counts.iter().fold(0, |sum, count| sum.saturating_add(*count as u64)));
            }
        }
        if self.members.len() > MAX_MEMBERS && matches!(entered.request, Request::Transfer(_)) {
            self.members.pop();
            recorder::with(|recorder, _| recorder.producer.count(Counter::lost(SpanType::Collective), 1));
        }
    }

    /// Registers the communicators that the outermost call has made, which has returned `status`.
    ///
    /// # Safety
    /// As for [`exit`].
    unsafe fn settle_communicators(&mut self, status: Status) {
        let route = self.route;
        for member in &mut self.members {
            let Request::Create { handles, origin } = member.entered.request else { continue };
            let is_ready = status == SUCCESS && member.status == SUCCESS;
            let is_coming =
                !is_ready && [status, member.status].iter().all(|it| rccl_sys::failure(*it).is_none());
            COMING.fetch_add(if is_coming { origin.count() } else { 0 }, Relaxed);
            EXPECTED.fetch_sub(origin.count(), Relaxed);
            if !(is_ready || is_coming) || handles.is_null() {
                continue;
            }
            let id = match origin {
                Origin::Shared { id, .. } => id,
                Origin::Local(_) => os::random::<1>()[0],
                Origin::Part(parent, part) => part_id(parent, part).unwrap_or_else(|| os::random::<1>()[0]),
            };
            match origin {
                Origin::Part(_, NO_PART) => {}
                Origin::Part(..) if is_coming => communicators::promise_part(id),
                // SAFETY: RCCL has just written it.
                Origin::Part(..) => member.made.push(unsafe { handles.read() }),
                Origin::Shared { .. } | Origin::Local(_) => {}
            }
            for (place, handle) in (0..).zip(std::mem::take(&mut member.made)) {
                let known = match origin {
                    Origin::Shared { size, rank, .. } => Some((rank as u32, size as u32)),
                    Origin::Local(size) => Some((place, size as u32)),
                    Origin::Part(..) => None,
                };
                let known = known.map(|(rank, size)| Communicator { id, rank, size: Some(size) });
                match known {
                    _ if handle.is_null() => {}
                    Some(identity) if is_coming => communicators::promise(handle.addr(), identity),
                    _ => {
                        let comm = communicators::bind(handle.addr());
                        // SAFETY: the communicator is ready.
                        comm.identify(|| known.or_else(|| unsafe { ask(route, handle, id) }));
                        comm.announce(true);
                        member.comm.get_or_insert(Arc::clone(&comm));
                    }
                }
            }
        }
    }
}

/// Decides on the unit of a call or a group. If that is exported, a range stands in for it until it ends.
fn decide(function: &str, time: u64) -> Option<(CorrelationId, Decision)> {
    Bridge::recording()?;
    recorder::with(|recorder, thread| {
        let (decision, id) = (recorder.begin(thread, time, false), recorder.new_id());
        if decision.export != Export::No {
            recorder.producer.send(Record::Annotation(Annotation {
                id,
                kind: AnnotationKind::Push,
                text: function.to_owned(),
                thread: recorder.producer.thread(),
                time,
                export: decision.export,
                opens_unit: decision.opens_unit,
            }));
        }
        (id, decision)
    })
}

/// Every rank of a communicator makes its parts in the same order.
fn part_id(parent: Handle, part: c_int) -> Option<u64> {
    let parent = communicators::by_handle(parent.addr())?;
    let mut ledger = parent.ledger();
    ledger.children += 1;
    Some(fold(parent.identity()?.id, ledger.children.to_le_bytes().into_iter().chain(part.to_le_bytes())))
}

/// # Safety
/// `comm` must be a communicator that is ready.
unsafe fn ask(route: &rccl_sys::Route, comm: Handle, id: u64) -> Option<Communicator> {
    // SAFETY: the caller's promise.
    let (rank, size) =
        unsafe { (route.ask(Function::ncclCommUserRank, comm)?, route.ask(Function::ncclCommCount, comm)) };
    Some(Communicator { id, rank, size })
}
