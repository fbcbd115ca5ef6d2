//! The start of a call: whether it is followed, exported and timed.

use std::ffi::c_void;

use hip_sys::{Arguments, Class};
use rocm_otel_config::Detail;
use rocm_otel_model::{CorrelationId, Export, SpanType};

use super::{Calls, Frame, MAX_DEPTH};
use crate::bus::{Counter, sign};
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sampling::{Chooser, Decision};
use crate::sources::hip::functions::Known;
use crate::sources::hip::operations::{Answer, Questions};
use crate::sources::hip::replays::GraphLock;
use crate::sources::hip::sites::SiteId;
use crate::sources::hip::streams::Handle;
use crate::sources::hip::{Hip, relayed};
use crate::sources::sdk::{Likeness, note_launch};

/// A call that is beginning.
#[derive(Clone, Copy)]
struct Entering<'a> {
    hip: &'a Hip,
    function: &'a Known,
    /// What HIP passed to the enter function of this call of `function`.
    data: *const c_void,
}

impl Entering<'_> {
    #[inline(always)]
    fn arguments(self) -> Arguments {
        // SAFETY: `data` is as the field says.
        unsafe { self.function.abi.arguments(self.data, false) }
    }

    #[inline(always)]
    fn handle(self) -> Option<Handle> {
        // SAFETY: `data` is as the field says.
        unsafe { self.function.abi.stream(self.data, false) }.map(|handle| handle as Handle)
    }
}

impl Calls {
    /// Counts a call that HIP offers, and gives it an id if it is to be followed.
    #[inline(always)]
    pub fn offer(
        &mut self,
        hip: &Hip,
        recorder: &mut Recorder,
        function: &Known,
        outer: Answer,
    ) -> Option<CorrelationId> {
        let (outlet, detail) = (&recorder.outlet, hip.bridge.sampler.level.current());
        let counted = u64::from(detail != Detail::Off);
        outlet.count(function.calls, counted);
        let wanted = !function.trivial || function.polls_stream || detail == Detail::All;
        if function.polls && detail != Detail::Off {
            outlet.pulse().poll();
        }
        if !function.keeps_device {
            self.route = None;
        }
        // As a followed call returns, HIP clears the thread's correlation id. Inside a call that is being
        // timed, that would cut it off from the rest of its work.
        if !wanted || outer.is_timed() || self.passing.is_some() || self.frames.len() == MAX_DEPTH {
            outlet.count(Counter::skipped(SpanType::Api), counted);
            return None;
        }
        Some(recorder.new_id())
    }

    /// Decides on a call, and returns how to answer its questions.
    ///
    /// # Safety
    /// `data` must be what HIP passed to the enter function of a call of `function`.
    #[inline(always)]
    pub unsafe fn enter(
        &mut self,
        hip: &Hip,
        (recorder, thread): (&mut Recorder, &Thread),
        function: &Known,
        data: *const c_void,
        id: CorrelationId,
        outer_questions: Questions,
    ) -> Answer {
        let (call, class) = (Entering { hip, function, data }, function.abi.class());
        let start = os::now();
        let detail = hip.bridge.sampler.level.current();
        let decision = match self.frames.last() {
            _ if function.trivial && detail != Detail::All => {
                Decision { detail, export: Export::No, opens_unit: false, wanted: false }
            }
            Some(outer) => Decision { opens_unit: false, ..outer.decision },
            None => {
                self.route = None;
                self.sites.trim();
                recorder.begin(thread, start, class == Class::GraphLaunch)
            }
        };
        let mut frame = Frame::new(id, start, decision, outer_questions);
        if !function.trivial && recorder.has_owner() {
            recorder.outlet.usage().enter();
        }
        let mut shown = None;
        if function.may_hang && self.frames.is_empty() && detail != Detail::Off {
            let stream = call.handle().and_then(|handle| self.stream(hip, handle, false));
            recorder.outlet.pulse().enter(sign(function.calls, stream), start);
            shown = Some(stream);
        }
        let answer = match class {
            Class::Launch => self.enter_launch(call, &mut recorder.chooser, &mut frame),
            _ => self.enter_other(call, &mut recorder.chooser, &mut frame),
        };
        if let Some((stream, last)) = shown.zip(recorder.outlet.claim_last_launches()) {
            let kernel =
                frame.site.zip(stream).and_then(|(site, it)| self.sites.launches(hip, site, it.device));
            last.enter(sign(function.calls, stream), kernel.map(|kernel| sign(kernel, stream)));
        }
        self.frames.push(frame);
        answer
    }

    /// Sets the call's weight. Without a `site`, only its record can tell what it was, so it is always timed.
    #[inline(always)]
    pub(super) fn weigh(
        &mut self,
        hip: &Hip,
        chooser: &mut Chooser,
        site: Option<SiteId>,
        frame: &mut Frame,
    ) {
        frame.weight = match site.and_then(|site| self.sites.get(site)) {
            Some(site) => chooser.weight(
                &hip.bridge.sampler,
                frame.decision,
                &mut site.stride,
                frame.start,
                site.size.max(1),
            ),
            None => (frame.decision.detail != Detail::Off).into(),
        };
    }

    #[inline(always)]
    fn enter_launch(&mut self, call: Entering, chooser: &mut Chooser, frame: &mut Frame) -> Answer {
        let (mut shared, mut size) = (0, [0; 3]);
        if let (Arguments::Launch { kernel, shared_bytes, grid, .. }, true) =
            (call.arguments(), call.function.launches_one)
        {
            (frame.site, shared, size) = (self.sites.kernel(&call.hip.versions, kernel), shared_bytes, grid);
        }
        let named = frame.site.filter(|site| self.sites.get(*site).is_some_and(|site| site.is_named()));
        let sampled = named.filter(|site| self.sites.get(*site).is_some_and(|site| !site.is_collective));
        self.weigh(call.hip, chooser, sampled, frame);
        frame.proven =
            named.and_then(|site| self.sites.get(site)).is_some_and(|site| shared <= site.shared_bytes);
        if frame.weight > 0 && !call.hip.reports_work() {
            let name = named.and_then(|site| self.sites.get(site)?.known_name());
            note_launch(frame.id, frame.start);
            relayed::expect(call.function.launches_one.then(|| Likeness::of(size, name)));
        }
        let site = frame.site.and_then(|site| self.sites.get(site));
        let is_cooperative = site.is_some_and(|site| site.is_cooperative || call.function.is_cooperative);
        match frame.weight {
            0 => Answer::DeclineLaunch,
            _ if is_cooperative => call.hip.cooperative_timing(),
            _ => Answer::Time,
        }
    }

    #[inline(never)]
    fn enter_other(&mut self, call: Entering, chooser: &mut Chooser, frame: &mut Frame) -> Answer {
        let Entering { hip, function, .. } = call;
        let class = function.abi.class();
        let bytes = match class {
            Class::GraphLaunch => {
                let Arguments::Graph { exec } = call.arguments() else { return Answer::DeclineGraph };
                return self.enter_replay(
                    hip,
                    (exec as u64, call.handle().unwrap_or_default()),
                    chooser,
                    frame,
                );
            }
            // Later releases ask about these as they do about a kernel.
            Class::StreamOperation if hip.is_after(7, 2) => return Answer::DeclineLaunch,
            Class::Synchronize => Some(0),
            Class::Copy | Class::Fill => match call.arguments() {
                Arguments::Fill { bytes } => Some(bytes),
                Arguments::Copy { bytes, .. } => bytes,
                _ => None,
            },
            Class::StreamDestroy => {
                let handle = call.handle().unwrap_or_default();
                frame.doomed = self.stream(hip, handle, false);
                // Once HIP has freed the stream, another thread may be given the same handle.
                hip.streams.forget(|known, _| known == handle);
                hip.streams.set_capturing(handle, 0, false);
                return Answer::Bystander;
            }
            // A destruction only lets go of the graph, which lasts until its replays' handlers have run.
            Class::GraphExecChange if !function.destroys_graph => {
                if let Arguments::Graph { exec } = call.arguments() {
                    frame.graph_lock = GraphLock::acquire(exec as u64);
                }
                return Answer::Bystander;
            }
            _ => return Answer::Bystander,
        };
        frame.site = bytes.map(|bytes| self.sites.function(function.id, bytes));
        self.weigh(hip, chooser, frame.site, frame);
        if frame.weight > 0 && class != Class::Synchronize { Answer::Time } else { Answer::Bystander }
    }
}
