//! Builds the record of a call or a group that has ended, from its arguments, launches and plugin events.

use std::num::NonZeroU64;

use rccl_sys::{Function, IN_PROGRESS, Kernel, SUCCESS, Status};
use rocm_otel_model::{
    Collective, CollectiveGroup, CollectiveKey, CollectiveRecord, CorrelationId, ExecutedBy, Export, Method,
    Pattern, Record, SpanType,
};

use super::calls::Entered;
use super::communicators;
use super::communicators::{Comm, ReportedSequence};
use super::plans::Task;
use super::request::{Origin, Request, Transfer};
use super::thread::{Launch, Member, State};
use crate::channel::Counter;
use crate::context::Parent;
use crate::recorder;
use crate::recorder::{Recorder, Thread};
use crate::sampling::{CallEnd, Decision, LatencyBaseline};
use crate::state::Bridge;

/// The name of the span from `ncclGroupStart` to the end of `ncclGroupEnd`.
pub const GROUP: &str = "ncclGroup";
/// Until a record is sent, its calls have this id.
pub const NO_ID: CorrelationId = NonZeroU64::MAX;
/// One failure fails its whole group. At most this many members are exported only because they failed.
const FAILED_MEMBERS: usize = 16;

/// Identifies a call's collective, except for the sequence number.
pub fn position(member: &Member) -> CollectiveKey {
    let (pattern, counterpart) = match member.entered.request {
        Request::Transfer(transfer) => (transfer.pattern, transfer.counterpart()),
        Request::Create { origin: Origin::Split(..), .. } => (Pattern::Split, None),
        Request::Create { .. } => (Pattern::Create, None),
        Request::End(pattern, _) => (pattern, None),
        Request::GroupStart | Request::GroupEnd | Request::GroupDiscard => (Pattern::Group, None),
    };
    let communicator = member.comm.as_deref().and_then(Comm::identity);
    CollectiveKey { pattern, counterpart, communicator, sequence: None }
}

/// Records the outermost call, `last`, which has returned `status`, and the group that it ends, if any.
pub fn record_call(state: &mut State, last: Entered, end: u64, status: Status) {
    let (outermost, mut members) = (state.outermost.take(), std::mem::take(&mut state.members));
    let failure = rccl_sys::failure(status).map(|name| state.symbol(name.as_bytes()));
    let is_group = matches!(last.request, Request::GroupEnd | Request::GroupDiscard);
    let status = (!matches!(last.request, Request::GroupDiscard)).then_some(status);
    let mut calls: Vec<_> = Vec::new();
    let head = match members.as_slice() {
        [only] if !is_group => Some(state.describe(only, status)),
        [] if failure.is_none() => None,
        _ => {
            calls.extend(members.iter().map(|member| state.describe(member, status)));
            let times = (outermost.map_or(last.start, |outermost| outermost.start), end);
            Some(Collective { error: failure, ..group(state, &calls, times) })
        }
    };
    state.release_communicators(&members, status);
    recorder::with(|recorder, thread| {
        recorder.producer.heartbeat().leave_collective();
        let decided = outermost.and_then(|outermost| outermost.decided);
        let baseline = state.baselines.get_mut(last.function as usize)?;
        send(recorder, thread, (head?, calls), decided, (baseline, last.start));
        Some(())
    });
    for Member { entered, comm, status, .. } in members.drain(..) {
        match (entered.request, comm) {
            (Request::End(_, handle), Some(comm)) if rccl_sys::failure(status).is_none() => {
                communicators::forget(handle.addr());
                comm.record_open_state(false);
            }
            (Request::End(..), Some(comm)) => comm.comm_state().is_destroying = false,
            _ => {}
        }
    }
    state.members = members;
    state.launches.clear();
    state.tasks.clear();
}

/// The span around several calls.
pub fn group(state: &mut State, members: &[Collective], times: (u64, u64)) -> Collective {
    let mut group = Collective::new(NO_ID, state.symbol(GROUP.as_bytes()), Pattern::Group, times);
    let first = members.first().and_then(|member| member.position.communicator);
    group.position.communicator =
        first.filter(|_| members.iter().all(|it| it.position.communicator == first));
    group
}

impl State {
    /// `outcome` is the status of the call that executed the member, or `None` if its group was discarded.
    fn describe(&mut self, member: &Member, outcome: Option<Status>) -> Collective {
        let Member { entered: Entered { function, request, start }, end, status, .. } = *member;
        let position = position(member);
        let error = rccl_sys::failure(status).or(outcome.and_then(rccl_sys::failure));
        let mut call = Collective {
            position,
            error: error.map(|name| self.symbol(name.as_bytes())),
            ..Collective::new(NO_ID, self.symbol(function.name().as_bytes()), position.pattern, (start, end))
        };
        let Request::Transfer(transfer) = request else { return call };
        (call.payload, call.reduction) = (transfer.payload(), transfer.reduction.map(rccl_sys::reduction));
        let Some((comm, outcome)) = member.comm.as_deref().zip(outcome).filter(|_| error.is_none()) else {
            // The calls of a discarded group move no data.
            call.payload = call.payload.filter(|_| error.is_some() || outcome.is_some());
            return call;
        };
        let task = self.take_task(comm, &call);
        let launch = task.and_then(|task| task.launch).or_else(|| self.launch_for(comm, &transfer, outcome));
        let moves_data =
            call.bytes() != Some(0) && position.communicator.is_some_and(|it| it.size != Some(1));
        call.method = task.map_or_else(|| self.method_of(launch?), |task| task.method);
        call.executed_by = match launch {
            Some(launch) => launch.executed_by,
            None if !comm.has_plugin || !moves_data || task.is_some() => ExecutedBy::None,
            None if outcome == IN_PROGRESS => ExecutedBy::Promised,
            None => ExecutedBy::Possible,
        };
        let reported = match (task.and_then(|task| task.sequence), call.executed_by) {
            (Some(number), _) => ReportedSequence::Number(number),
            (None, ExecutedBy::Promised | ExecutedBy::Possible) => ReportedSequence::Later,
            _ if task.is_none() && launch.is_some_and(|launch| launch.awaits_plan()) => {
                ReportedSequence::Later
            }
            _ => ReportedSequence::Never,
        };
        if call.executed_by != ExecutedBy::Graph {
            call.position.sequence =
                comm.comm_state().number(position.pattern, position.counterpart, reported);
        }
        call
    }

    /// Infers the algorithm and protocol from the kernel's name, for a call that is in no plan.
    fn method_of(&mut self, launch: Launch) -> Option<Method> {
        let Kernel::Dda { protocol } = launch.kind()? else { return None };
        Some(Method { algorithm: self.symbol(b"DDA"), protocol: self.symbol(protocol.as_bytes()) })
    }

    /// Finds the plugin's task for a call. RCCL reorders a group, changes the data type of some collectives to
    /// bytes, and turns others into sends and receives.
    fn take_task(&mut self, comm: &Comm, call: &Collective) -> Option<Task> {
        let (pattern, bytes) = (call.position.pattern, call.payload.map(|payload| payload.bytes()));
        let own = |task: &Task| task.comm == std::ptr::from_ref(comm).addr();
        let same =
            |task: &Task| own(task) && task.pattern == pattern && task.payload.map(|it| it.bytes()) == bytes;
        match self.tasks.iter().position(same).filter(|_| !pattern.is_pairwise()) {
            Some(index) => Some(self.tasks.remove(index)),
            None => self.tasks.iter().rfind(|task| own(task) && task.sequence.is_none()).copied(),
        }
    }

    /// The launch that most likely serves a call for which the plugin got no task: the last one on its GPU. Among
    /// several, it prefers one on the call's stream, and then one with a known kernel name.
    fn launch_for(&self, comm: &Comm, transfer: &Transfer, outcome: Status) -> Option<Launch> {
        let several = self.launches.len() > 1 && outcome == SUCCESS && comm.identity().is_some();
        // SAFETY: RCCL has just launched the communicator's work.
        let device =
            several.then(|| unsafe { self.route().ask(Function::ncclCommCuDevice, transfer.comm) }).flatten();
        let fit = |launch: &&Launch| {
            let is_main = several && launch.kind().is_some();
            (launch.device.map(u32::from) == device, launch.stream == transfer.stream, is_main)
        };
        self.launches.iter().filter(|launch| !launch.has_plan).max_by_key(fit).copied()
    }

    /// Updates which communicators still wait for a launch, and which for RCCL to report a plan.
    fn release_communicators(&self, members: &[Member], outcome: Option<Status>) {
        let launched = !self.launches.is_empty() || !self.tasks.is_empty();
        let is_over = outcome
            .is_none_or(|status| rccl_sys::failure(status).is_some() || (launched && status == SUCCESS));
        let mut pending_plans = self.launches.iter().filter(|launch| launch.awaits_plan()).count();
        for mut comm_state in members.iter().filter_map(|member| member.comm.as_deref()).map(Comm::comm_state)
        {
            comm_state.is_recorded |= Bridge::recording().is_some();
            if is_over && comm_state.launching_thread.take().is_some() && pending_plans > 0 {
                (comm_state.pending_plans, pending_plans) =
                    (comm_state.pending_plans.saturating_add(1), pending_plans - 1);
            }
        }
    }
}

/// Samples the spans of a call or a group, and sends its record. `decided` has its id and sampling decision, if
/// those were made when it began. `baseline` and `start` determine whether it was slow.
pub fn send(
    recorder: &mut Recorder,
    thread: &Thread,
    (mut head, mut members): (Collective, Vec<Collective>),
    decided: Option<(CorrelationId, Decision)>,
    (baseline, start): (&mut LatencyBaseline, u64),
) -> Option<()> {
    let (id, decision) = decided.or_else(|| {
        Bridge::recording().map(|_| (recorder.new_id(), recorder.begin(thread, head.start, false)))
    })?;
    let (sampler, spans) = (&Bridge::running()?.sampler, 1 + members.len() as u32);
    recorder.offer(spans);
    let ending = CallEnd { start, end: head.end, failed: head.error.is_some(), spans };
    let final_export = sampler.end(decision, baseline, ending).export;
    // All ranks choose the same steps.
    let same_on_all_ranks = match decision.export {
        Export::Sampled { .. } => matches!(thread.contexts.parent(), Parent::Step(_)),
        export => export == Export::Forced,
    };
    let choose = |call: &mut Collective, otherwise: Export| {
        let wanted = decision.detail.has_budget() && decision.wanted && call.error.is_none();
        let chosen = wanted.then(|| sampler.choose_collective(&call.position)).filter(|it| *it != Export::No);
        (call.common, call.export) = (same_on_all_ranks || chosen.is_some(), chosen.unwrap_or(otherwise));
    };
    for (index, member) in members.iter_mut().enumerate() {
        member.id = recorder.new_id();
        let is_failure = member.error.is_some() && index < FAILED_MEMBERS;
        choose(member, if is_failure { final_export } else { decision.export });
    }
    head.id = id;
    choose(&mut head, final_export);
    if let Some(member) = members.iter().find(|member| member.common) {
        (head.common, head.export) = (true, member.export);
    }
    if head.export != Export::Held {
        members.iter_mut().filter(|it| it.export == Export::Held).for_each(|it| it.export = Export::No);
    }
    let exported = members.iter().chain([&head]).filter(|call| call.export != Export::No).count() as u64;
    let (thread, opens_unit) = (recorder.producer.thread(), decision.opens_unit);
    let record = CollectiveGroup { thread, head, members, opens_unit };
    if !recorder.producer.send(Record::Collective(CollectiveRecord::Returned(Box::new(record)))) {
        recorder.producer.count(Counter::lost(SpanType::Collective), exported);
        recorder.producer.count(Counter::skipped(SpanType::Collective), u64::from(spans) - exported);
    }
    Some(())
}
