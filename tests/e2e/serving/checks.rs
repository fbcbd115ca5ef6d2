//! Compares what was exported with what the virtual GPU ran for each request.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use memchr::memmem;
use rocm_otel_harness::serving::{Batch, OUTPUT, Part, Server};
use rocm_otel_harness::{Finished, Receiver, Run, Span, Telemetry, Value};

use super::traffic::{PROMPT, Sent, Traffic};

const PHASES: [&str; 2] = ["prefill", "decode"];

/// Whose span is the parent of a request's summaries.
#[derive(Clone, Copy)]
pub enum Parent {
    /// The caller's, or a root of ours if there was no header.
    Caller,
    /// The server's own, whose name contains this.
    Server(&'static str),
    /// A root of ours, since the server has dropped the header.
    Root,
}

pub struct Outcome {
    pub finished: Finished,
    pub traffic: Traffic,
    pub telemetry: Telemetry,
    pub batches: Vec<Batch>,
    /// Whether steps have other kernels than that of the forward pass, as those of a real model runner do.
    has_small_kernels: bool,
}

fn pid(span: &Span) -> u32 {
    span.resource.int("process.pid") as u32
}

fn number_or_zero(span: &Span, key: &str) -> f64 {
    span.attributes.get(key).map_or(0.0, |value| value.to_string().parse().unwrap())
}

/// Returns whether it is within `share` of what is wanted. If the machine pauses a worker between a timestamp and a
/// kernel, the GPU's idle time there counts too, and only that may make it longer still.
#[track_caller]
fn is_near(found: f64, wanted: f64, share: f64, batches: &[&Batch], what: &dyn Debug) -> bool {
    let (error, idle) = (found - wanted, batches.iter().map(|batch| batch.idle).sum::<f64>());
    assert!(
        (-share * wanted..=share * wanted + idle).contains(&error),
        "{found} s, and not {wanted} s: {what:?}"
    );
    error <= share * wanted
}

impl Outcome {
    /// Stops the server, and checks that nothing of a prompt or an output has left it.
    pub fn new(server: Server, traffic: Traffic, receiver: &Receiver) -> Self {
        let (finished, batches) = server.stop();
        for text in [PROMPT, OUTPUT].map(|text| &text[..14]) {
            let ids: Vec<_> = text.bytes().map(|byte| byte.to_string()).collect();
            for secret in [text.to_owned(), ids.join(", "), ids.join(","), ids.join(" ")] {
                let has_it = |body: &[u8]| memmem::find(body, secret.as_bytes()).is_some();
                assert!(
                    !receiver.requests().iter().any(|request| has_it(&request.body)),
                    "exported {secret}"
                );
            }
        }
        let has_small_kernels = finished.ledger().kernels.iter().any(|kernel| kernel.size == 1);
        Self { finished, traffic, telemetry: receiver.telemetry(), batches, has_small_kernels }
    }

    /// Our lines, to which the servers may add a prefix.
    pub fn messages(&self) -> Vec<&str> {
        let is_ours = |line: &&str| line.contains("rocm-otel: ") && !line.contains("rocm-otel: wrote");
        self.finished.stderr.lines().filter(is_ours).collect()
    }

    /// Checks a server with this many workers, of which each replica has `per_replica`.
    pub fn check(&self, parent: Parent, workers: usize, per_replica: usize) {
        assert_eq!(
            self.messages().len(),
            usize::from(matches!(parent, Parent::Root)),
            "{:?}",
            self.messages()
        );
        self.check_workers(workers);
        let mut are_near = Vec::new();
        for sent in &self.traffic.sent {
            self.check_request(sent, parent, per_replica, &mut are_near);
        }
        assert!(
            are_near.iter().filter(|is_near| **is_near).count() * 4 >= are_near.len() * 3,
            "{are_near:?}"
        );
        let callers: BTreeSet<_> = self.traffic.sent.iter().map(Sent::caller_id).collect();
        for orphan in self.telemetry.orphans().into_iter().filter(|span| !span.span_type().is_empty()) {
            assert!(callers.contains(&orphan.parent_id.unwrap()), "an orphan: {orphan:?}");
        }
    }

    /// The report of this folder shows no process that died.
    pub fn check_report(&self, folder: &str) {
        let report = Run::rocm_otel().arg("report").arg(self.finished.work_dir().join(folder)).succeed();
        let text = report.stdout + &report.stderr;
        assert!(
            text.contains("Steps") && !text.contains("Last launches") && !text.contains("end early"),
            "{text}"
        );
    }

    /// The kernel of each worker's loading is under its start-up, and not under a span of the server's.
    pub fn check_start_up(&self, ranges: &[&str]) {
        for start_up in self.telemetry.named("start-up") {
            let inside: Vec<_> =
                self.telemetry.spans.iter().filter(|it| it.trace_id == start_up.trace_id).collect();
            for range in ranges {
                assert!(
                    inside.iter().any(|span| span.span_type() == "range" && span.name == *range),
                    "no {range}"
                );
            }
            let is_loading = |span: &&Span| self.telemetry.ancestors(span).any(|it| it.name == "load model");
            assert!(inside.iter().copied().filter(is_loading).any(|span| span.name == "scale"));
        }
    }

    /// Whether some step has verified draft tokens.
    pub fn has_drafts(&self) -> bool {
        self.batches.iter().flat_map(|batch| &batch.parts).any(|it| it.phase == "decode" && it.tokens > 1)
    }

    /// How often the model has had to prefill a request that it had been decoding.
    pub fn restarts(&self, sent: &Sent) -> i64 {
        let parts = self.batches.iter().flat_map(|batch| &batch.parts).filter(|it| it.request == sent.number);
        let phases: Vec<_> = parts.map(|part| &*part.phase).collect();
        phases.windows(2).filter(|pair| *pair == ["decode", "prefill"]).count() as i64
    }

    fn batches_of(&self, worker: u32) -> Vec<&Batch> {
        self.batches.iter().filter(|batch| batch.kernel.pid == worker).collect()
    }

    fn check_workers(&self, workers: usize) {
        let mut ranks = Vec::new();
        for start_up in self.telemetry.named("start-up") {
            assert_eq!((start_up.span_type(), start_up.parent_id), ("step", None));
            assert_eq!(start_up.resource.int("rocm.world_size"), workers as i64);
            let (rank, batches) = (start_up.resource.int("rocm.rank"), self.batches_of(pid(start_up)));
            ranks.push(rank);
            // The model chooses its GPU by its rank.
            assert!(!batches.is_empty() && batches.iter().all(|batch| i64::from(batch.kernel.gpu) == rank));

            let steps: Vec<_> =
                self.telemetry.named("batch").into_iter().filter(|it| pid(it) == pid(start_up)).collect();
            assert!(steps.len() >= 15, "{} steps", steps.len());
            for step in steps {
                let batch = batches[step.int("rocm.step.number") as usize - 1];
                for phase in PHASES {
                    let tokens = number_or_zero(step, &format!("rocm.step.{phase}_tokens"));
                    assert_eq!(tokens as u64, batch.tokens(|part| part.phase == phase), "{step:?} {batch:?}");
                }
                assert_eq!(step.parent_id, None);
                assert!(
                    step.links.len() <= batch.parts.len(),
                    "it links to more than its requests: {step:?}"
                );
            }

            let points = self.telemetry.latest("rocm.step.duration");
            let own = points.iter().filter(|point| point.resource.int("process.pid") as u32 == pid(start_up));
            assert_eq!(own.map(|point| point.histogram().count).sum::<u64>(), batches.len() as u64 + 1);
        }
        ranks.sort_unstable();
        assert_eq!(ranks, Vec::from_iter(0..workers as i64));
    }

    fn summaries(&self, trace_id: u128, name: &str) -> Vec<&Span> {
        self.telemetry.named(name).into_iter().filter(|span| span.trace_id == trace_id).collect()
    }

    /// The trace without a caller that has as many steps of decoding as this request.
    fn find_trace(&self, sent: &Sent) -> u128 {
        let has_it =
            |batch: &&Batch| batch.tokens(|part| part.request == sent.number && part.phase == "decode") > 0;
        let is_it = |span: &&Span| {
            let steps = self.batches_of(pid(span)).into_iter().filter(has_it).count();
            span.trace_id >> 112 != 0xca11 && span.int("rocm.summary.steps") as usize == steps
        };
        let found: BTreeSet<_> =
            self.telemetry.named("gpu decode").into_iter().filter(is_it).map(|it| it.trace_id).collect();
        assert_eq!(found.len(), 1, "{sent:?}");
        found.into_iter().next().unwrap()
    }

    fn check_request(&self, sent: &Sent, parent: Parent, per_replica: usize, are_near: &mut Vec<bool>) {
        let has_caller = sent.has_header && !matches!(parent, Parent::Root);
        let trace_id = if has_caller { sent.trace_id() } else { self.find_trace(sent) };
        if has_caller && !sent.is_sampled {
            return assert!(self.telemetry.spans.iter().all(|span| span.trace_id != trace_id), "{sent:?}");
        }

        let queues = self.summaries(trace_id, "gpu queue");
        assert!(queues.len() == 1 || sent.choices > 1 && !queues.is_empty(), "{sent:?} {queues:?}");
        assert!(queues[0].duration() >= sent.waited.as_nanos() as u64, "{sent:?} {queues:?}");
        let phases = PHASES.map(|phase| self.summaries(trace_id, &format!("gpu {phase}")));
        for summary in phases.iter().flatten().chain(&queues) {
            let above = self.telemetry.parent(summary);
            let caller = has_caller.then(|| sent.caller_id());
            match parent {
                Parent::Server(name) => {
                    assert!(
                        above.is_some_and(|it| it.name.contains(name) && it.parent_id == caller),
                        "{sent:?} {above:?}"
                    );
                }
                _ if has_caller => assert_eq!(summary.parent_id, caller),
                _ => assert_eq!(above.map(|it| (&*it.name, it.parent_id)), Some(("gpu request", None))),
            }
        }

        for (phase, summaries) in PHASES.into_iter().zip(&phases) {
            self.check_phase(sent, phase, summaries, per_replica, are_near);
        }
        let preemptions =
            phases.iter().flatten().map(|it| number_or_zero(it, "rocm.summary.preemptions") as i64);
        let wanted = sent.preemptions.unwrap_or_else(|| self.restarts(sent));
        assert_eq!(preemptions.sum::<i64>(), wanted, "{sent:?}");
        if let Some(least) = sent.contention {
            phases[1].iter().for_each(|summary| self.check_contention(sent, summary, least));
        }
    }

    fn check_phase(
        &self,
        sent: &Sent,
        phase: &str,
        summaries: &[&Span],
        per_replica: usize,
        are_near: &mut Vec<bool>,
    ) {
        let is_it = |part: &Part| part.request == sent.number && part.phase == phase;
        let mut by_worker = BTreeMap::<u32, Vec<&Batch>>::new();
        for batch in self.batches.iter().filter(|batch| batch.tokens(is_it) > 0) {
            by_worker.entry(batch.kernel.pid).or_default().push(batch);
        }
        let workers: BTreeSet<_> = summaries.iter().map(|span| pid(span)).collect();
        assert!(workers.iter().eq(by_worker.keys()), "{phase} of {sent:?}: {summaries:?}");
        assert_eq!(workers.len() % per_replica, 0);
        for (worker, batches) in by_worker {
            let own: Vec<_> = summaries.iter().filter(|span| pid(span) == worker).collect();
            let seconds = own.iter().map(|span| span.float("rocm.summary.gpu_time")).sum();
            let wanted = batches.iter().map(|batch| batch.seconds(is_it)).sum();
            // While the host is behind the GPU, the time between a step's kernels can only be bounded.
            let is_estimate = |span: &&&Span| span.get("rocm.summary.estimated") == Some(&Value::Bool(true));
            let is_low_estimate =
                self.has_small_kernels && seconds < 0.98 * wanted && own.iter().any(is_estimate);
            are_near.push(!is_low_estimate && is_near(seconds, wanted, 0.02, &batches, &(sent, &own)));
            if sent.choices == 1 {
                let steps: Vec<_> = own.iter().map(|span| span.int("rocm.summary.steps")).collect();
                assert_eq!(steps, [batches.len() as i64], "{phase} of {sent:?}");
            }
            if let (Some(most), "prefill") = (sent.uncached, phase) {
                assert!(batches.iter().map(|batch| batch.tokens(is_it)).sum::<u64>() <= most);
            }
            for summary in own {
                assert_eq!(summary.links.len() as i64, summary.int("rocm.summary.steps").min(3));
                for (_, id) in &summary.links {
                    let step = self.telemetry.span(*id).expect("a link leads to no exported span");
                    let batch = self.batches_of(worker)[step.int("rocm.step.number") as usize - 1];
                    assert!(batch.tokens(is_it) > 0, "{summary:?} links to {step:?}");
                }
            }
        }
    }

    fn check_contention(&self, sent: &Sent, decode: &Span, least: f64) {
        let batches = self.batches_of(pid(decode));
        let has = |batch: &&Batch, phase| {
            batch.tokens(|part| part.request == sent.number && part.phase == phase) > 0
        };
        let first = batches.iter().rposition(|batch| has(batch, "prefill")).unwrap() + 1;
        let last = batches.iter().rposition(|batch| has(batch, "decode")).unwrap();
        let others: f64 = batches[first..=last].iter().map(|batch| batch.added_by_prefills()).sum();
        assert!(others >= least && (least > 0.0 || others == 0.0), "{others} s of prefills beside {sent:?}");
        let found = decode.float("rocm.summary.contention_time");
        assert!(found == 0.0 || others > 0.0, "{decode:?}");
        is_near(found, others, 0.05, &batches[first..=last], &(sent, decode));
    }
}
