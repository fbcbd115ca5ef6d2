//! Handles the profiler plugin's events. Right after launching a kernel, RCCL reports that kernel's plan, which is
//! the list of tasks that the kernel carries out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rccl_sys::Function;
use rocm_otel_model::{
    Collective, CollectiveRecord, Communicator, ExecutedBy, Method, Pattern, Payload, Record, Symbol,
};

use super::communicators::{BEING_CREATED, Comm, PENDING_NONBLOCKING, ReportedSequence};
use super::report::NO_ID;
use super::thread::{Launch, MAX_MEMBERS, State};
use super::{report, thread};
use crate::sampling::LatencyBaseline;
use crate::state::Bridge;
use crate::{os, recorder};

/// The plan that RCCL is reporting.
pub struct Plan {
    comm: Arc<Comm>,
    /// The event handle that RCCL will pass when the plan ends.
    event: usize,
    /// There is none on the thread on which HIP runs a graph's host functions.
    launch: Option<Launch>,
}

#[derive(Clone, Copy)]
pub struct Task {
    /// The address of its [`Comm`].
    pub comm: usize,
    pub launch: Option<Launch>,
    pub pattern: Pattern,
    pub payload: Option<Payload>,
    counterpart: Option<u32>,
    /// RCCL's own sequence number. Sends and receives have none.
    pub sequence: Option<u64>,
    pub method: Option<Method>,
}

/// A task as RCCL describes it to the plugin.
pub struct TaskInfo<'a> {
    pub function: &'a [u8],
    pub payload: Option<Payload>,
    pub counterpart: i32,
    /// For a collective: its sequence number, its algorithm and its protocol.
    pub collective: Option<(u64, &'a [u8], &'a [u8])>,
}

const PATTERNS: [(&str, Pattern, Function); 9] = [
    ("AllReduce", Pattern::AllReduce, Function::ncclAllReduce),
    ("AllGather", Pattern::AllGather, Function::ncclAllGather),
    ("ReduceScatter", Pattern::ReduceScatter, Function::ncclReduceScatter),
    ("Send", Pattern::Send, Function::ncclSend),
    ("Recv", Pattern::Receive, Function::ncclRecv),
    ("Broadcast", Pattern::Broadcast, Function::ncclBroadcast),
    ("Reduce", Pattern::Reduce, Function::ncclReduce),
    ("AllToAllPivot", Pattern::AllToAll, Function::ncclAllToAll),
    ("AlltoAllPivot", Pattern::AllToAll, Function::ncclAlltoAll),
];

pub fn begin(comm: Arc<Comm>, event: usize) {
    thread::with(|state| {
        let launch = state.launches.last_mut().filter(|launch| !launch.has_plan).map(|launch| {
            launch.has_plan = true;
            *launch
        });
        if !state.is_transferring() {
            state.tasks.clear();
        }
        state.plan = Some(Plan { comm, event, launch });
    });
}

/// Adds a task to the current plan. `identity` is the communicator's, if the event carries it.
pub fn add(info: &TaskInfo, identity: Option<Communicator>) -> Option<()> {
    thread::with(|state| {
        let Plan { comm, launch, .. } = state.plan.as_ref()?;
        comm.identify(|| identity);
        let (comm, launch) = (Arc::as_ptr(comm).addr(), *launch);
        let (_, pattern, _) = PATTERNS.into_iter().find(|(name, ..)| name.as_bytes() == info.function)?;
        // An interposed call knows its own sends and receives, and only needs their launch.
        let same_plan = |last: &Task| {
            last.sequence.is_none()
                && last.comm == comm
                && last.launch.map(|it| it.start) == launch.map(|it| it.start)
        };
        let repeats =
            info.collective.is_none() && state.is_transferring() && state.tasks.last().is_some_and(same_plan);
        (!repeats && state.tasks.len() < MAX_MEMBERS).then_some(())?;
        let has_counterpart =
            pattern.is_pairwise() || matches!(pattern, Pattern::Broadcast | Pattern::Reduce);
        let method = info.collective.map(|(_, algorithm, protocol)| Method {
            algorithm: state.symbol(algorithm),
            protocol: state.symbol(protocol),
        });
        let counterpart = info.counterpart.try_into().ok().filter(|_| has_counterpart);
        let (payload, sequence) = (info.payload, info.collective.map(|(sequence, ..)| sequence));
        state.tasks.push(Task { comm, launch, pattern, payload, counterpart, sequence, method });
        Some(())
    })?
}

/// Ends an event. If it is a plan that no interposed call will record, it is recorded here.
pub fn end(event: usize) -> Option<()> {
    thread::with(|state| {
        let Plan { comm, launch, .. } = state.plan.take_if(|plan| plan.event == event)?;
        if state.is_transferring() {
            return None;
        }
        let (mut comm_state, communicator) = (comm.comm_state(), comm.identity()?);
        match (launch.map(|launch| launch.executed_by), comm_state.launching_thread) {
            (None, _) if comm_state.pending_plans > 0 => comm_state.pending_plans -= 1,
            (Some(ExecutedBy::Launch(launch)), Some(launching_thread)) => {
                let method = state.tasks.first().and_then(|task| task.method);
                let served = CollectiveRecord::LaunchedFor { communicator, launch, method };
                recorder::with(|recorder, _| {
                    comm_state.launching_thread.take_if(|_| launching_thread == recorder.producer.thread());
                    recorder.producer.send(Record::Collective(served));
                });
            }
            (executed_by, Some(_)) if Bridge::recording().is_some() => {
                let (time, captured) = (os::now(), executed_by == Some(ExecutedBy::Graph));
                recorder::send(Record::Collective(CollectiveRecord::Unseen { communicator, time, captured }));
            }
            (_, Some(_)) => {}
            _ => {
                comm_state.is_recorded |= Bridge::recording().is_some();
                drop(comm_state);
                report_plan(state, &comm, launch);
            }
        }
        Some(())
    })?
}

fn report_plan(state: &mut State, comm: &Comm, launch: Option<Launch>) -> Option<()> {
    let end = os::now();
    let (times, tasks) = ((launch.map_or(end, |launch| launch.start), end), std::mem::take(&mut state.tasks));
    let executed_by = launch.map_or(ExecutedBy::None, |launch| launch.executed_by);
    let mut describe = |&Task { pattern, payload, counterpart, sequence, method, .. }: &Task| {
        let (.., function) = PATTERNS.into_iter().find(|(_, its, _)| *its == pattern)?;
        let mut call = Collective::new(NO_ID, state.symbol(function.name().as_bytes()), pattern, times);
        (call.payload, call.method, call.executed_by) = (payload, method, executed_by);
        (call.position.communicator, call.position.counterpart) = (comm.identity(), counterpart);
        // RCCL numbers neither a capture nor a replay. While tracing is off no launch is seen, but sends and
        // receives must still be counted, or their ids would never again match those of their peers.
        if matches!(executed_by, ExecutedBy::Launch(_))
            || (pattern.is_pairwise() && Bridge::recording().is_none())
        {
            let reported = sequence.map_or(ReportedSequence::Never, ReportedSequence::Number);
            call.position.sequence = comm.comm_state().number(pattern, counterpart, reported);
        }
        Some(call)
    };
    let calls = match tasks.as_slice() {
        [] => None,
        [only] => describe(only).map(|call| (call, Vec::new())),
        _ => {
            let members: Vec<_> = tasks.iter().filter_map(describe).collect();
            Some((report::group(state, &members, times), members))
        }
    };
    state.tasks = tasks;
    let (calls, baseline) = (calls?, state.baselines.first_mut()?);
    Bridge::recording()?;
    recorder::with(|recorder, thread| {
        let decided = launch.map(|launch| (recorder.new_id(), launch.decision));
        report::send(recorder, thread, calls, decided, (baseline, times.0))
    })?
}

/// The plugin was initialised (`open`) or finalised for a communicator. Unless an interposed call caused that, it
/// gets a span of zero length.
pub fn communicator_changed(comm: &Comm, open: bool) {
    let was_pending =
        || PENDING_NONBLOCKING.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok();
    let (name, pattern, interposed) = match open {
        true => ("ncclCommInit", Pattern::Create, BEING_CREATED.load(Relaxed) > 0 || was_pending()),
        false => (Function::ncclCommDestroy.name(), Pattern::Destroy, comm.comm_state().is_destroying),
    };
    if !interposed && Bridge::recording().is_some() {
        let now = os::now();
        let mut call = Collective::new(NO_ID, Symbol::new(name), pattern, (now, now));
        call.position.communicator = comm.identity();
        recorder::with(|recorder, thread| {
            report::send(recorder, thread, (call, Vec::new()), None, (&mut LatencyBaseline::default(), now))
        });
    }
    if open || !interposed {
        comm.record_open_state(open);
    }
}
