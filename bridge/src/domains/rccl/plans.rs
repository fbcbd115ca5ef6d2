//! What the profiler plugin hears. Right after it has launched a kernel, RCCL tells of that kernel's plan:
//! the tasks that it carries out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rccl_sys::Function;
use rocm_otel_model::{Collective, CollectiveRecord, ExecutedBy, Method, Pattern, Payload, Record, Symbol};

use super::communicators::{COMING, Comm, EXPECTED, ReportedSequence};
use super::report::NO_ID;
use super::thread::{Launch, MAX_MEMBERS, State};
use super::{report, thread};
use crate::sampling::LatencyBaseline;
use crate::state::Bridge;
use crate::{os, recorder};

/// The plan that RCCL is telling of.
pub struct Plan {
    comm: Arc<Comm>,
    /// The handle that RCCL will end it by.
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
    /// RCCL's own, which sends and receives don't have.
    pub sequence: Option<u64>,
    pub method: Option<Method>,
}

/// A task in RCCL's words.
pub struct Heard<'a> {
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
        let launch = state.launches.last_mut().filter(|launch| !launch.told).map(|launch| {
            launch.told = true;
            *launch
        });
        if !state.is_transferring() {
            state.tasks.clear();
        }
        state.plan = Some(Plan { comm, event, launch });
    });
}

/// `identify` is given the communicator, in case only this event tells who that is.
pub fn add(heard: &Heard, identify: impl FnOnce(&Comm)) -> Option<()> {
    thread::with(|state| {
        let Plan { comm, launch, .. } = state.plan.as_ref()?;
        identify(comm);
        let (comm, launch) = (Arc::as_ptr(comm).addr(), *launch);
        let (_, pattern, _) = PATTERNS.into_iter().find(|(name, ..)| name.as_bytes() == heard.function)?;
        // An interposed call knows its own sends and receives, and only needs their launch.
        let same_plan = |last: &Task| {
            last.sequence.is_none()
                && last.comm == comm
                && last.launch.map(|it| it.start) == launch.map(|it| it.start)
        };
        let repeats = heard.collective.is_none()
            && state.is_transferring()
            && state.tasks.last().is_some_and(same_plan);
        (!repeats && state.tasks.len() < MAX_MEMBERS).then_some(())?;
        let has_counterpart =
            pattern.is_pairwise() || matches!(pattern, Pattern::Broadcast | Pattern::Reduce);
        let method = heard.collective.map(|(_, algorithm, protocol)| Method {
            algorithm: state.symbol(algorithm),
            protocol: state.symbol(protocol),
        });
        let (counterpart, sequence) =
            (heard.counterpart.try_into().ok().filter(|_| has_counterpart), heard.collective.map(|it| it.0));
        state.tasks.push(Task {
            comm,
            launch,
            pattern,
            payload: heard.payload,
            counterpart,
            sequence,
            method,
        });
        Some(())
    })?
}

/// An event has ended. If it is a plan's, and no interposed call reports that, it is reported here.
pub fn end(event: usize) -> Option<()> {
    thread::with(|state| {
        let Plan { comm, launch, .. } = state.plan.take_if(|plan| plan.event == event)?;
        if state.is_transferring() {
            return None;
        }
        let (mut ledger, communicator) = (comm.ledger(), comm.identity()?);
        match (launch.map(|launch| launch.executed_by), ledger.claimant) {
            (None, _) if ledger.owed > 0 => ledger.owed -= 1,
            (Some(ExecutedBy::Launch(launch)), Some(claimant)) => {
                let method = state.tasks.first().and_then(|task| task.method);
                let served = CollectiveRecord::LaunchedFor { communicator, launch, method };
                recorder::with(|recorder, _| {
                    ledger.claimant.take_if(|_| claimant == recorder.producer.thread());
                    recorder.producer.send(Record::Collective(served));
                });
            }
            (executed_by, Some(_)) if Bridge::recording().is_some() => {
                let (time, captured) = (os::now(), executed_by == Some(ExecutedBy::Graph));
                let unseen = CollectiveRecord::Unseen { communicator, time, captured };
                recorder::with(|recorder, _| recorder.producer.send(Record::Collective(unseen)));
            }
            (_, Some(_)) => {}
            _ => {
                ledger.announced |= Bridge::recording().is_some();
                drop(ledger);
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
        // RCCL numbers neither a capture nor a replay. While tracing is off no launch is seen, but sends
        // and receives have to be counted still, or their ids would never again be those of their peers.
        if matches!(executed_by, ExecutedBy::Launch(_))
            || (pattern.is_pairwise() && Bridge::recording().is_none())
        {
            let told = sequence.map_or(ReportedSequence::Never, ReportedSequence::Number);
            call.position.sequence = comm.ledger().number(pattern, counterpart, told);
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

/// The plugin has been given a communicator, or has had it taken away. Unless an interposed call did that,
/// the moment gets a span.
pub fn changed(comm: &Comm, open: bool) {
    let was_coming = || COMING.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok();
    let (name, pattern, interposed) = match open {
        true => ("ncclCommInit", Pattern::Create, EXPECTED.load(Relaxed) > 0 || was_coming()),
        false => (Function::ncclCommDestroy.name(), Pattern::Destroy, comm.ledger().ending),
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
        comm.announce(open);
    }
}
