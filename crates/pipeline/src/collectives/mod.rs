//! Matches a communication library's calls to the launches of its kernels.
//!
//! A collective is sampled by its sequence number, which may be known only after its launch. So launches
//! are held until a call claims them, and then go under its span if that is exported.

mod batch;
mod communicators;
mod place;

use rocm_otel_model::{
    Call, CollectiveGroup, CollectiveRecord, Communicator, CorrelationId, ExecutedBy, Export, Method, Metric,
    Outcome, Repair, SECOND, SpanRef, SpanType, Stream,
};
use rustc_hash::FxHashMap;

pub(crate) use self::batch::CollectiveBatch;
use self::batch::Member;
use self::communicators::Communicators;
use crate::correlate::Execution;
use crate::metrics::Metrics;
use crate::output::Output;
use crate::reader::Reader;
use crate::scopes::Scopes;
use crate::size::LINK_BYTES;
use crate::spans::{Parent, Span, SpanBuffer};

/// A claim follows its launch at once, or a tick later if it comes from another thread.
const CLAIM_TIMEOUT: u64 = SECOND / 2;
const MAX_HELD: usize = 1_024;
/// How long calls wait for a launch that is only [`ExecutedBy::Possible`].
const POSSIBLE_TIMEOUT: u64 = 10 * SECOND;
const MAX_UNLAUNCHED: usize = 1_024;

/// A launch that no call has claimed yet.
struct Held {
    call: Call,
    /// It does not time out until after this tick.
    tick: u64,
    /// The communicator that it was made for, if the source has said.
    made_for: Option<(Communicator, Option<Method>)>,
}

/// A launch that is no longer held, with the parent and the sampling decision of the collective that claimed it.
pub(crate) struct Launch(Call, Option<Parent>, Export);

impl Launch {
    /// Returns its call, and that call's parent if it is exported under a collective. It is exported if its own
    /// unit of work or its collective is, and is otherwise counted as skipped.
    pub(crate) fn resolve(self, metrics: &mut Metrics) -> (Call, Option<Parent>) {
        let Self(mut call, parent, export) = self;
        if parent.is_some() && export != Export::No && !call.export.is_chosen() {
            call.export = export;
        }
        if call.export == Export::No {
            metrics.counts[(SpanType::Api, Outcome::Skipped)] += 1;
            metrics.counts[(SpanType::Kernel, Outcome::Skipped)] += u64::from(call.queued);
        }
        (call, parent.filter(|_| call.export != Export::No))
    }
}

#[derive(Default)]
pub(crate) struct Collectives {
    held: Vec<Held>,
    /// The batches whose kernels have not ended, by launch.
    launched: FxHashMap<CorrelationId, CollectiveBatch>,
    /// The batches whose calls returned before their launch, oldest first.
    unlaunched: Vec<CollectiveBatch>,
    pub(crate) communicators: Communicators,
}

impl Collectives {
    /// Takes a record, and returns the launches that it releases.
    pub(crate) fn accept(
        &mut self,
        record: CollectiveRecord,
        scopes: &mut Scopes,
        out: &mut Output,
    ) -> Vec<Launch> {
        let mut launches = Vec::new();
        match record {
            CollectiveRecord::Opened(communicator) => {
                out.metrics
                    .repaired(Repair::CommunicatorOverflow, (!self.communicators.open(communicator)).into());
            }
            CollectiveRecord::Closed(communicator) => self.communicators.close(communicator, out.clock.now()),
            CollectiveRecord::Launch(call) => {
                if self.held.len() >= MAX_HELD {
                    out.metrics.repaired(Repair::UnmatchedCollective, self.held.len() as u64);
                    launches = self.release(|_| true);
                }
                self.held.push(Held { call: *call, tick: out.clock.tick, made_for: None });
            }
            CollectiveRecord::Returned(group) => {
                launches = self.group(&group, scopes, out);
                self.match_late_launches(&mut launches, &mut out.metrics);
            }
            CollectiveRecord::LaunchedFor { communicator, launch, method } => {
                for held in self.held.iter_mut().filter(|held| held.call.id == launch) {
                    held.made_for = Some((communicator, method));
                }
                self.match_late_launches(&mut launches, &mut out.metrics);
            }
            CollectiveRecord::Unseen { communicator, time, captured } => {
                self.communicators.note_unseen(communicator, time, captured);
            }
        }
        launches
    }

    /// Splits a call or a group into batches, which claim the launches that their thread made during the call.
    fn group(&mut self, group: &CollectiveGroup, scopes: &mut Scopes, out: &mut Output) -> Vec<Launch> {
        let CollectiveGroup { thread, ref head, ref members, .. } = *group;
        let (placement, parent) = place::head(group, scopes, out).unzip();
        let mut batches: Vec<(ExecutedBy, CollectiveBatch)> = Vec::new();
        for (call, placement) in members.iter().map(|call| (call, None)).chain([(head, placement)]) {
            out.metrics.called(call.function, 1);
            call.error.inspect(|error| out.metrics.failed(call.function, *error, 1));
            self.communicators.enqueued(&call.position);
            let span = place::span(call, thread, placement, parent.as_ref(), out);
            let member = Member { call: *call, exported: span.as_ref().map(Span::ids), span };
            let key = (call.executed_by, call.position.communicator);
            match batches.iter_mut().rfind(|(executed_by, batch)| (*executed_by, batch.communicator()) == key)
            {
                Some((_, batch)) => batch.members.push(member),
                None => {
                    let (scope, parent, grouped) =
                        (scopes.scope_of(thread), parent.clone(), !members.is_empty());
                    let (members, since) = (vec![member], head.start);
                    let batch =
                        CollectiveBatch { members, grouped, parent, thread, scope, stream: None, since };
                    batches.push((call.executed_by, batch));
                }
            }
        }
        let mut launches = Vec::new();
        for (executed_by, batch) in batches {
            let index = self.held.iter().position(|held| executed_by == ExecutedBy::Launch(held.call.id));
            match (index.map(|index| self.held.remove(index).call), executed_by) {
                (Some(launch), _) => launches.push(self.claim(batch, launch, &mut out.metrics)),
                (None, ExecutedBy::Promised | ExecutedBy::Possible) => self.unlaunched.push(batch),
                (None, _) => self.complete_without_kernel(batch, out),
            }
        }
        let others =
            self.held.extract_if(.., |held| held.call.thread == thread && held.call.start >= head.start);
        launches.extend(others.map(|held| Launch(held.call, parent.clone(), head.export)));
        launches
    }

    fn claim(&mut self, mut batch: CollectiveBatch, launch: Call, metrics: &mut Metrics) -> Launch {
        (batch.stream, batch.since) = (launch.stream, launch.end);
        batch.count(metrics);
        let export = batch.calls().map(|call| call.export).find(|export| *export != Export::No);
        let parent = batch.parent.take();
        self.launched.insert(launch.id, batch);
        Launch(launch, parent, export.unwrap_or(Export::No))
    }

    /// Gives calls that returned without a launch the one that was made for them later.
    fn match_late_launches(&mut self, launches: &mut Vec<Launch>, metrics: &mut Metrics) {
        let mut held = std::mem::take(&mut self.held);
        held.retain(|Held { call, made_for, .. }| {
            let Some((communicator, method)) = *made_for else { return true };
            let waits =
                |it: &mut CollectiveBatch| it.communicator() == Some(communicator) && it.since <= call.start;
            let merged = self.unlaunched.extract_if(.., waits).reduce(|mut all, next| {
                all.members.extend(next.members);
                CollectiveBatch { grouped: true, parent: all.parent.or(next.parent), ..all }
            });
            let Some(mut batch) = merged else { return true };
            if let (Some(method), [Member { span: Some(span), .. }]) = (method, batch.members.as_mut_slice())
            {
                span.body.attributes_mut().into_iter().for_each(|attributes| method.describe(attributes));
            }
            launches.push(self.claim(batch, *call, metrics));
            false
        });
        self.held = held;
    }

    /// Completes the batch of a kernel, if it has one. The `span` of a group's kernel gets links to the members.
    #[inline]
    pub(crate) fn kernel_ended(&mut self, kernel: &Execution, span: Option<&mut Span>, out: &mut Output) {
        if !self.launched.is_empty()
            && let Some(mut batch) = kernel.id.and_then(|id| self.launched.remove(&id))
        {
            if let Some(Span { trace_id, links, .. }) = span.filter(|_| batch.grouped) {
                let members = batch.members.iter().filter_map(|member| member.exported).take(out.max_links);
                links.extend(
                    members.take_while(|_| out.traces.grow(*trace_id, LINK_BYTES)).map(SpanRef::link),
                );
            }
            if kernel.is_timed {
                batch.measure(kernel.gpu, kernel.times(), &mut out.metrics);
            }
            self.complete(batch, &mut out.spans);
        }
    }

    fn complete_without_kernel(&mut self, batch: CollectiveBatch, out: &mut Output) {
        batch.count(&mut out.metrics);
        self.complete(batch, &mut out.spans);
    }

    fn complete(&mut self, mut batch: CollectiveBatch, spans: &mut SpanBuffer) {
        batch.calls().for_each(|call| _ = self.communicators.completed(&call.position));
        batch.take_spans().for_each(|span| spans.push(None, span));
    }

    fn release(&mut self, which: impl FnMut(&mut Held) -> bool) -> Vec<Launch> {
        self.held.extract_if(.., which).map(|held| Launch(held.call, None, Export::No)).collect()
    }

    /// The thread's work is about to have another parent, so its launches can't wait for a claim.
    pub(crate) fn release_thread(&mut self, thread: u32) -> Vec<Launch> {
        self.release(|held| held.call.thread == thread && held.made_for.is_none())
    }

    /// Stops waiting for the claims and launches that have timed out by `now`. `is_in_call` says whether the call
    /// that made a launch has yet to return.
    pub(crate) fn expire_unmatched(
        &mut self,
        now: u64,
        is_in_call: impl Fn(&Call) -> bool,
        out: &mut Output,
    ) -> Vec<Launch> {
        let (tick, ending) = (out.clock.tick, now == u64::MAX);
        let is_full = self.unlaunched.len() > MAX_UNLAUNCHED;
        if is_full {
            out.metrics.repaired(Repair::UnmatchedCollective, self.unlaunched.len() as u64);
        }
        let gets_no_launch = |batch: &mut CollectiveBatch| {
            let possible = batch.calls().all(|call| call.executed_by == ExecutedBy::Possible);
            let overdue = possible && now.saturating_sub(batch.since) >= POSSIBLE_TIMEOUT;
            // Another thread reports the end of the communicator, so the launch may be read after that.
            let gone = |it| !self.communicators.was_open(it, now.saturating_sub(CLAIM_TIMEOUT));
            let unseen = batch.communicator().and_then(|it| self.communicators.unseen(it));
            let unseen =
                unseen.filter(|(time, _)| batch.since <= *time && now.saturating_sub(*time) >= CLAIM_TIMEOUT);
            if let Some((_, true)) = unseen {
                batch.members.iter_mut().for_each(|member| member.call.executed_by = ExecutedBy::Graph);
            }
            ending || is_full || overdue || unseen.is_some() || batch.communicator().is_none_or(gone)
        };
        for batch in self.unlaunched.extract_if(.., gets_no_launch).collect::<Vec<_>>() {
            self.complete_without_kernel(batch, out);
        }
        self.release(|held| {
            // The claim is made when the call returns, and may be read a tick after the return is seen.
            if is_in_call(&held.call) {
                held.tick = tick + 1;
            }
            ending || (held.tick < tick && now.saturating_sub(held.call.end) >= CLAIM_TIMEOUT)
        })
    }

    /// Ends the batches whose kernel is no longer awaited. If the process is `ending`, they have not completed.
    pub(crate) fn expire_launched(
        &mut self,
        ending: bool,
        is_awaited: impl Fn(CorrelationId) -> bool,
        out: &mut Output,
    ) {
        for (_, mut batch) in self.launched.extract_if(|id, _| !is_awaited(*id)).collect::<Vec<_>>() {
            match ending {
                true => batch.take_spans().for_each(|span| out.spans.push(None, span)),
                false => self.complete(batch, &mut out.spans),
            }
        }
        self.launched.shrink_to(self.launched.len() * 4);
    }

    /// Whether a launch that returned before `time` is held. The correlator does not know of its kernel yet.
    pub(crate) fn holds_launch_before(&self, time: u64) -> bool {
        self.held.iter().any(|held| held.call.end <= time)
    }

    /// The batches that have been launched, or are sure to be.
    pub(crate) fn unfinished(&self) -> impl Iterator<Item = &CollectiveBatch> {
        let promised =
            |it: &&CollectiveBatch| it.calls().any(|call| call.executed_by == ExecutedBy::Promised);
        self.launched.values().chain(self.unlaunched.iter().filter(promised))
    }

    /// Exports the spans that wait for kernels on a hung `stream`, which may never end.
    pub(crate) fn export_hung(&mut self, stream: Option<Stream>, spans: &mut SpanBuffer) {
        let hung = self.launched.values_mut().chain(&mut self.unlaunched).filter(|it| it.stream == stream);
        hung.flat_map(CollectiveBatch::take_spans).for_each(|span| spans.push(None, span));
    }

    /// The metrics of collectives. Those of a communicator end some time after it is destroyed.
    pub(crate) fn collect(&mut self, reader: Reader, now: u64, metrics: &mut Metrics) -> Vec<Metric> {
        let all =
            metrics.collectives.collect(&metrics.gpus, reader).into_iter().chain(self.communicators.gauges());
        metrics.collectives.forget(&self.communicators.retire(now.saturating_sub(metrics.linger)));
        all.collect()
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{Collective, Pattern, Symbol};

    use super::*;
    use crate::testing::*;

    const COMMUNICATOR: Communicator = Communicator { id: 7, rank: 0, size: Some(2) };

    fn all_reduce(number: usize, executed_by: ExecutedBy) -> CollectiveRecord {
        let mut head = Collective::new(id(number), Symbol::unknown(), Pattern::AllReduce, (NOW, NOW + 20));
        (head.position.communicator, head.export, head.executed_by) =
            (Some(COMMUNICATOR), Export::Forced, executed_by);
        CollectiveRecord::Returned(Box::new(CollectiveGroup {
            thread: 1,
            head,
            members: Vec::new(),
            opens_unit: false,
        }))
    }

    #[test]
    fn a_launch_is_released_under_its_call_whose_span_waits_for_the_kernel() {
        let (mut collectives, mut scopes, mut out) = (Collectives::default(), Scopes::default(), output());
        let held = CollectiveRecord::Launch(Box::new(Call { export: Export::No, ..launch(1) }));
        assert!(collectives.accept(held, &mut scopes, &mut out).is_empty());
        let mut launches =
            collectives.accept(all_reduce(2, ExecutedBy::Launch(id(1))), &mut scopes, &mut out);
        let (call, parent) = launches.remove(0).resolve(&mut out.metrics);
        assert_eq!((call.export, out.spans.len()), (Export::Forced, 0));
        collectives.kernel_ended(&execution(1, &mut out), None, &mut out);
        let span = out.take_spans().remove(0);
        assert_eq!(span.ids(), parent.unwrap().span);
        assert_eq!(attribute(&span, "rocm.collective.gpu_time").as_deref(), Some("Float(1e-7)"));
    }

    #[test]
    fn calls_that_are_too_many_to_wait_for_a_launch_are_exported_and_counted() {
        let (mut collectives, mut scopes, mut out) = (Collectives::default(), Scopes::default(), output());
        for (calls, unmatched) in
            [(1..=MAX_UNLAUNCHED, 0), (MAX_UNLAUNCHED + 1..=10 * MAX_UNLAUNCHED, 10 * MAX_UNLAUNCHED)]
        {
            calls.for_each(|it| {
                _ = collectives.accept(all_reduce(it, ExecutedBy::Promised), &mut scopes, &mut out)
            });
            collectives.expire_unmatched(NOW, |_| false, &mut out);
            assert_eq!((out.spans.len(), out.repairs(Repair::UnmatchedCollective)), (unmatched, unmatched));
        }
    }
}
