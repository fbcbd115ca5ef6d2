//! RCCL's calls from their start to their return, however they were intercepted.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rccl_sys::{Comm as Handle, Function, IN_PROGRESS, SUCCESS, Status};
use rocm_otel_model::{Annotation, AnnotationKind, Communicator, CorrelationId, Export, Record, SpanType};

use super::communicators::{BEING_CREATED, Comm, PENDING_NONBLOCKING};
use super::request::{Count, Origin, Request, Transfer, fnv1a};
use super::thread::{MAX_MEMBERS, Member, Outermost, State};
use super::{communicators, plugin_variable, report, thread};
use crate::channel::Counter;
use crate::sampling::Decision;
use crate::state::Bridge;
use crate::{os, recorder};

/// `NCCL_SPLIT_NOCOLOR`: the rank joins none of the new communicators.
const SPLIT_NOCOLOR: c_int = -1;

/// A call that has begun.
#[derive(Clone, Copy)]
pub struct Entered {
    pub function: Function,
    pub request: Request,
    pub start: u64,
}

/// Begins a call. A nested call counts as part of the outer one.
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
            Request::GroupEnd => _ = state.update_heartbeat(entered),
            _ => state.begin_member(entered),
        }
    });
}

/// Ends the call that [`enter`] began last.
///
/// # Safety
/// The pointers in its request must be as valid as RCCL needs them to be. A split's must last until its group ends.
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
            // SAFETY: guaranteed by the caller.
            _ => unsafe { state.end_member(entered, end, status) },
        }
        if state.groups.0 == 0 {
            // SAFETY: guaranteed by the caller.
            unsafe { state.register_communicators(status) };
            report::record_call(state, entered, end, status);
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
                BEING_CREATED.fetch_add(origin.count(), Relaxed);
                plugin_variable::before_loading(self.route());
                None
            }
            _ => None,
        };
        if self.outermost.is_none() {
            self.launches.clear();
            self.tasks.clear();
            let (function, start) = match self.groups {
                (0, _) => (entered.function.name(), entered.start),
                (_, start) => (report::GROUP, start),
            };
            self.outermost = Some(Outermost { start, decided: decide(function, start) });
        }
        if let Some(mut comm_state) = comm.as_deref().map(Comm::comm_state) {
            match entered.request {
                Request::End(..) => comm_state.is_destroying = true,
                _ => comm_state.launching_thread = recorder::with(|recorder, _| recorder.producer.thread()),
            }
        }
        self.members.push(Member { entered, end: entered.start, status: SUCCESS, comm, created: Vec::new() });
        if self.groups.0 == 0 {
            self.update_heartbeat(entered);
        }
    }

    /// Shows the call to hang detection, since it can wait for other ranks before it launches anything.
    fn update_heartbeat(&mut self, Entered { function, start, .. }: Entered) -> Option<()> {
        let first = self.members.first()?;
        let mut position = report::position(first);
        if let (Some(comm), true) = (&first.comm, position.pattern.is_transfer()) {
            position.sequence = comm.comm_state().peek(position.pattern, position.counterpart);
        }
        let function = self.symbol(function.name().as_bytes());
        recorder::with(|recorder, _| {
            recorder.producer.heartbeat().enter_collective(function, position, start)
        })
    }

    /// # Safety
    /// As for [`exit`].
    unsafe fn end_member(&mut self, entered: Entered, end: u64, status: Status) {
        let (route, is_ready) = (self.route(), status == SUCCESS);
        let Some(member) = self.members.last_mut() else { return };
        (member.end, member.status) = (end, status);
        let accepted = is_ready || status == IN_PROGRESS;
        if let Request::Create { handles, origin: origin @ (Origin::Shared { .. } | Origin::Local(_)) } =
            entered.request
            && accepted
            && !handles.is_null()
        {
            // SAFETY: RCCL has just written that many handles. They are copied now, since the array may be gone
            // when the group ends.
            member.created = unsafe { std::slice::from_raw_parts(handles, origin.count() as usize) }.to_vec();
        }
        if let Request::Transfer(transfer) = &mut member.entered.request {
            if is_ready {
                // If it was created through `dlsym` and no plugin saw that, its id can't match the other ranks'.
                let comm = member.comm.get_or_insert_with(|| communicators::bind(transfer.comm.addr()));
                let id = || communicators::take_pending_split().unwrap_or_else(|| os::random::<1>()[0]);
                // SAFETY: RCCL has just accepted the handle.
                comm.identify(|| unsafe { query_identity(route, transfer.comm, id()) });
            }
            let size = member.comm.as_ref().and_then(|comm| comm.identity()?.size);
            if let (Count::ForEachRank(counts), Some(size), true) = (transfer.count, size, accepted) {
                // SAFETY: RCCL has just read that many counts.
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

    /// Registers the communicators created by the outermost call, which has returned `status`.
    ///
    /// # Safety
    /// As for [`exit`].
    unsafe fn register_communicators(&mut self, status: Status) {
        let route = self.route();
        for member in &mut self.members {
            let Request::Create { handles, origin } = member.entered.request else { continue };
            let is_ready = status == SUCCESS && member.status == SUCCESS;
            let is_pending =
                !is_ready && [status, member.status].iter().all(|it| rccl_sys::failure(*it).is_none());
            PENDING_NONBLOCKING.fetch_add(if is_pending { origin.count() } else { 0 }, Relaxed);
            BEING_CREATED.fetch_sub(origin.count(), Relaxed);
            if !(is_ready || is_pending) || handles.is_null() {
                continue;
            }
            let id = match origin {
                Origin::Shared { id, .. } => id,
                Origin::Local(_) => os::random::<1>()[0],
                Origin::Split(parent, color) => {
                    split_id(parent, color).unwrap_or_else(|| os::random::<1>()[0])
                }
            };
            match origin {
                Origin::Split(_, SPLIT_NOCOLOR) => {}
                Origin::Split(..) if is_pending => communicators::register_pending_split(id),
                // SAFETY: RCCL has just written it.
                Origin::Split(..) => member.created.push(unsafe { handles.read() }),
                Origin::Shared { .. } | Origin::Local(_) => {}
            }
            for (index, handle) in (0..).zip(std::mem::take(&mut member.created)) {
                let known = match origin {
                    Origin::Shared { size, rank, .. } => Some((rank as u32, size as u32)),
                    Origin::Local(size) => Some((index, size as u32)),
                    Origin::Split(..) => None,
                };
                let known = known.map(|(rank, size)| Communicator { id, rank, size: Some(size) });
                match known {
                    _ if handle.is_null() => {}
                    Some(identity) if is_pending => communicators::register_pending(handle.addr(), identity),
                    _ => {
                        let comm = communicators::bind(handle.addr());
                        // SAFETY: the communicator is ready.
                        comm.identify(|| known.or_else(|| unsafe { query_identity(route, handle, id) }));
                        comm.record_open_state(true);
                        member.comm.get_or_insert(Arc::clone(&comm));
                    }
                }
            }
        }
    }
}

/// Makes the sampling decision for a call or a group. If it is exported, a range represents it until it ends.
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

/// The id of a communicator that is split from `parent`. All ranks get the same, since they split in the same order.
fn split_id(parent: Handle, color: c_int) -> Option<u64> {
    let parent = communicators::by_handle(parent.addr())?;
    let mut comm_state = parent.comm_state();
    comm_state.splits += 1;
    Some(fnv1a(parent.identity()?.id, comm_state.splits.to_le_bytes().into_iter().chain(color.to_le_bytes())))
}

/// # Safety
/// `comm` must be a communicator that is ready.
unsafe fn query_identity(route: &rccl_sys::Route, comm: Handle, id: u64) -> Option<Communicator> {
    // SAFETY: guaranteed by the caller.
    let (rank, size) =
        unsafe { (route.ask(Function::ncclCommUserRank, comm)?, route.ask(Function::ncclCommCount, comm)) };
    Some(Communicator { id, rank, size })
}
