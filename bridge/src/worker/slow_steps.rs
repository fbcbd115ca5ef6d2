//! What follows from slow steps: more is held, a capture may begin, and the job's other ranks are told.

use crossbeam_channel::{Receiver, Sender};
use rocm_otel_config::Detail;
use rocm_otel_control::{Request, find_peers, tell_peer};
use rocm_otel_model::names::attr;
use rocm_otel_model::{StepOccurrence, Value};
use rocm_otel_pipeline::SlowSteps;

use super::Worker;
use crate::os;
use crate::os::guard::contain;

/// Steps beyond this many that wait to be told of are not.
const MAX_WAITING: usize = 64;

impl Worker {
    /// Call it at each tick, `elapsed` nanoseconds after the last.
    pub(super) fn follow_slow_steps(&mut self, elapsed: u64) {
        let (sampler, now) = (&self.bridge.sampler, self.last_tick);
        let (SlowSteps { steps, lacks_work }, detail) =
            (self.pipeline.take_slow_steps(), sampler.level.current());
        if lacks_work {
            self.holding.note_slow_step(now);
        }
        self.holding.advance(&sampler.holding, (now, elapsed), self.pipeline.operations());
        self.pipeline.keep_all_slow(matches!(detail, Detail::Tail | Detail::All));
        if steps.is_empty() || !sampler.exports_outliers() {
            return;
        }
        sampler.capture_after(now);
        if self.rank.is_some() || matches!(self.machine.process.get(attr::WORLD_SIZE), Some(Value::Int(2..)))
        {
            let peers = self.peers.get_or_insert_with(start_telling_peers);
            steps.into_iter().for_each(|step| _ = peers.try_send(step));
        }
    }
}

/// A peer may be slow to answer, so this takes a thread.
fn start_telling_peers() -> Sender<StepOccurrence> {
    let (sender, steps): (_, Receiver<_>) = crossbeam_channel::bounded(MAX_WAITING);
    let tell = move || {
        while let Ok(first) = steps.recv() {
            let (steps, peers): (Vec<_>, _) =
                ([first].into_iter().chain(steps.try_iter()).collect(), find_peers());
            for pid in peers {
                if let Err(error) = steps.iter().try_for_each(|step| tell_peer(pid, Request::SlowStep(*step)))
                {
                    tracing::debug!("can't tell process {pid} of a slow step: {error}");
                }
            }
        }
    };
    os::spawn_or_postpone("rocm-otel-peers", || contain((), tell));
    sender
}
