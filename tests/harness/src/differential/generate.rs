//! Makes a script from a seed.
//!
//! Each program has its own weights for the kinds of operation, and leaves many out. That brings rare
//! combinations about more often than one mix for all would.

use fastrand::Rng;

use super::{Op, Script, bytes, exclusions};
use crate::Hip;

// These are as in `differential_state.h`.
const STREAMS: u32 = 6;
const EVENTS: u32 = 4;
const GRAPHS: u32 = 3;
const KERNELS: u32 = 5;
/// Each launch costs two of the first burst's 20,000 spans.
const LAUNCHES_PAST_BURST: u32 = 11_000;

const LAUNCHES: &[&str] = &[
    "hipLaunchKernel",
    "hipLaunchKernel_spt",
    "chevrons",
    "hipExtLaunchKernel",
    "hipLaunchByPtr",
    "hipLaunchCooperativeKernel",
    "hipLaunchKernelExC",
    "hipModuleLaunchKernel",
    "hipModuleLaunchCooperativeKernel",
    "hipExtModuleLaunchKernel",
    "hipHccModuleLaunchKernel",
    "hipDrvLaunchKernelEx",
];
const HOST: &[&str] = &["pinned", "pageable", "registered"];
const DEVICE: &[&str] = &["device"];
const ANYWHERE: &[&str] =
    &["device", "device", "device", "peer", "managed", "pinned", "pageable", "registered"];
/// Each function with what it can copy from and to.
const COPIES: &[(&str, &[&str], &[&str])] = &[
    ("hipMemcpy", ANYWHERE, ANYWHERE),
    ("hipMemcpy", DEVICE, HOST),
    ("hipMemcpy_spt", ANYWHERE, ANYWHERE),
    ("hipMemcpyAsync", ANYWHERE, ANYWHERE),
    ("hipMemcpyAsync", HOST, DEVICE),
    ("hipMemcpyAsync_spt", ANYWHERE, ANYWHERE),
    ("hipMemcpyWithStream", ANYWHERE, ANYWHERE),
    ("hipMemcpyBatchAsync", ANYWHERE, ANYWHERE),
    ("hipMemcpyHtoD", HOST, DEVICE),
    ("hipMemcpyHtoDAsync", HOST, DEVICE),
    ("hipMemcpyDtoH", DEVICE, HOST),
    ("hipMemcpyDtoHAsync", DEVICE, HOST),
    ("hipMemcpyDtoD", DEVICE, DEVICE),
    ("hipMemcpyDtoDAsync", DEVICE, DEVICE),
    ("hipMemcpy2D", ANYWHERE, ANYWHERE),
    ("hipMemcpy2DAsync", ANYWHERE, ANYWHERE),
    ("hipMemcpy3D", ANYWHERE, ANYWHERE),
    ("hipMemcpy3DAsync", ANYWHERE, ANYWHERE),
    ("hipMemcpyPeer", DEVICE, &["peer"]),
    ("hipMemcpyPeerAsync", &["peer"], DEVICE),
    ("hipMemcpyToSymbol", HOST, DEVICE),
    ("hipMemcpyToSymbolAsync", HOST, DEVICE),
    ("hipMemcpyFromSymbol", DEVICE, HOST),
    ("hipMemcpyFromSymbolAsync", DEVICE, HOST),
];
const FILLS: &[&str] = &[
    "hipMemset",
    "hipMemsetAsync",
    "hipMemsetAsync_spt",
    "hipMemsetD8",
    "hipMemsetD8Async",
    "hipMemsetD16",
    "hipMemsetD16Async",
    "hipMemsetD32",
    "hipMemsetD32Async",
    "hipMemset2D",
    "hipMemset2DAsync",
    "hipMemset3D",
    "hipMemset3DAsync",
    "hipStreamWriteValue32",
];
const ALLOCATIONS: &[&str] = &[
    "hipMalloc",
    "hipMallocPitch",
    "hipMallocManaged",
    "hipExtMallocWithFlags",
    "hipMallocAsync",
    "hipMallocAsync",
    "hipMallocFromPoolAsync",
    "hipMemCreate",
    "hipMemCreate",
];
const FAILURES: &[&str] = &[
    "hipMalloc",
    "hipFree",
    "hipSetDevice",
    "hipMemcpy",
    "hipMemsetAsync",
    "hipEventRecord",
    "hipStreamDestroy",
    "hipGraphLaunch",
    "hipGraphExecDestroy",
];

/// Makes a few lines that belong together.
type Kind = fn(&mut Generator) -> Vec<Op>;

/// The kinds that are cheap enough to repeat hundreds of times.
const CHEAP: &[Kind] = &[
    |it| vec![it.launch()],
    |it| vec![it.launch()],
    |it| vec![it.copy()],
    |it| vec![it.fill()],
    |it| vec![it.event()],
    |it| vec![it.wait()],
    |it| vec![it.host()],
    |it| vec![it.replay()],
    |it| vec![it.replay(), it.change_node()],
    |it| vec![Op::new("device").with("gpu", it.gpu())],
    |it| vec![it.failure(), it.last_error()],
    |it| vec![it.failure()],
    |it| vec![it.last_error()],
];
const COSTLY: &[Kind] = &[
    Generator::hot_loop,
    Generator::hot_loop,
    Generator::graph,
    Generator::graph,
    Generator::replays,
    Generator::changed_graph,
    Generator::held,
    Generator::failed_capture,
    |it| vec![it.memory()],
    |it| vec![it.new_stream()],
    |it| vec![it.on_graph("destroy_graph")],
    |it| vec![it.rare_operation()],
];

struct Generator {
    rng: Rng,
    gpus: u32,
    /// Each kind appears as many times as its weight.
    cheap: Vec<Kind>,
    costly: Vec<Kind>,
    /// The numbers of the graphs that this thread has made.
    graphs: Vec<u32>,
}

/// The program of a seed. It is the same on each release, but for what that release can't run.
pub fn generate(seed: u64, hip: &Hip) -> Script {
    let mut rng = Rng::with_seed(seed);
    let mut weigh = |kinds: &[Kind]| -> Vec<Kind> {
        let weighted = kinds.iter().flat_map(|&kind| vec![kind; [0, 1, 1, 3][rng.usize(..4)]]);
        weighted.chain([kinds[0]]).collect()
    };
    let (cheap, costly) = (weigh(CHEAP), weigh(COSTLY));
    let mut it = Generator { gpus: [1, 1, 2, 2, 3][rng.usize(..5)], rng, cheap, costly, graphs: Vec::new() };
    // With the longest kernels the program runs far ahead of the device.
    let machine = Op::new("machine").with("gpus", it.gpus).with("kernel_ns", it.pick(&[100, 1000, 15_000]));
    let (threads, long) = (it.pick(&[1, 1, 2, 4]), it.one_in(2));
    let threads =
        (0..threads).map(|_| it.thread(120 / threads, if long { LAUNCHES_PAST_BURST / threads } else { 0 }));
    let mut ops: Vec<_> = [machine].into_iter().chain(threads).collect();
    bytes::vary(&mut ops, &mut it.rng);
    for body in ops.iter_mut().filter_map(|op| op.body.as_mut()) {
        exclusions::apply(body, &mut Vec::new(), hip);
    }
    if it.one_in(2) {
        ops[0] = ops[0].clone().with("step_lines", it.pick(&[3, 30, 300]));
    }
    Script(ops)
}

/// Whether a call is ordered by the stream that it is given, and by nothing else.
fn is_stream_ordered(op: &Op) -> bool {
    op.text("how").ends_with("Async")
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn flag(&mut self) -> u32 {
        self.rng.u32(..2)
    }

    fn gpu(&mut self) -> u32 {
        self.rng.u32(..self.gpus)
    }

    /// A number from 1 to `most`, with each order of magnitude equally likely.
    fn size(&mut self, most: u32) -> u32 {
        let limit = 2 << self.rng.u32(..=most.ilog2());
        self.rng.u32(limit / 2..=limit).min(most)
    }

    fn some(&mut self, most: u32, mut make: impl FnMut(&mut Self) -> Op) -> Vec<Op> {
        (0..self.size(most)).map(|_| make(self)).collect()
    }

    fn such_that(&mut self, make: fn(&mut Self) -> Op, wanted: fn(&Op) -> bool) -> Op {
        std::iter::repeat_with(|| make(self)).find(wanted).unwrap()
    }

    fn on_stream(&mut self, name: &str) -> Op {
        Op::new(name).with("stream", self.rng.u32(..STREAMS))
    }

    fn on_graph(&mut self, name: &str) -> Op {
        Op::new(name).with("graph", self.rng.choice(&self.graphs).unwrap_or(&0))
    }

    fn how(&mut self, op: Op, ways: &[&str]) -> Op {
        op.with("how", self.pick(ways))
    }

    fn with_kernel(&mut self, op: Op) -> Op {
        op.with("kernel", self.rng.u32(..KERNELS)).with("size", self.rng.u32(..8))
    }

    /// The given launches come early, so that most of the rest is sampled.
    fn thread(&mut self, steps: u32, launches: u32) -> Op {
        self.graphs.clear();
        let (mut body, burst_at) = (Vec::new(), self.rng.u32(..steps / 4));
        for step in 0..steps {
            if step == burst_at && launches > 0 {
                let launch = self.on_stream("launch").with("how", "hipLaunchKernel");
                let wait = Op::new("synchronize")
                    .with("stream", launch.text("stream"))
                    .with("how", "hipStreamSynchronize");
                let unit =
                    vec![Op::new("repeat").with("times", 250).around(vec![self.with_kernel(launch)]), wait];
                body.push(Op::new("repeat").with("times", launches.div_ceil(250)).around(unit));
            }
            let kinds = if self.one_in(3) { &self.costly } else { &self.cheap };
            let kind = kinds[self.rng.usize(..kinds.len())];
            body.extend(kind(self));
        }
        Op::new("thread").around(body)
    }

    /// An operation is always timed until its thread has made 256 like it.
    fn hot_loop(&mut self) -> Vec<Op> {
        let mut body = Vec::new();
        for _ in 0..self.size(4) {
            let kind = self.cheap[self.rng.usize(..self.cheap.len())];
            body.extend(kind(self));
        }
        let is_slow = |op: &Op| op.name == "replay" || op.number("bytes") > 1 << 17;
        let times = if body.iter().any(is_slow) { self.size(30) } else { self.pick(&[3, 20, 100, 600]) };
        vec![Op::new("repeat").with("times", times).around(body)]
    }

    fn launch(&mut self) -> Op {
        let (op, how) = (self.on_stream("launch"), self.pick(LAUNCHES));
        let takes_events = how.starts_with("hipExt") || how.starts_with("hipHcc");
        self.with_kernel(op.with("how", how)).with("events", if takes_events { self.flag() } else { 0 })
    }

    fn copy(&mut self) -> Op {
        let (how, from, to) = self.pick(COPIES);
        // A copy to or from a symbol must state its direction.
        let inferred = if how.contains("Symbol") { 0 } else { self.flag() };
        let op =
            self.on_stream("copy").with("how", how).with("from", self.pick(from)).with("to", self.pick(to));
        op.with("bytes", self.size(4 << 20)).with("inferred", inferred)
    }

    fn fill(&mut self) -> Op {
        let op = self.on_stream("fill").with("to", self.pick(&["device", "device", "managed", "pinned"]));
        self.how(op, FILLS).with("bytes", self.size(4 << 20))
    }

    fn host(&mut self) -> Op {
        let op = self.on_stream("host");
        self.how(op, &["hipLaunchHostFunc", "hipStreamAddCallback"])
    }

    fn event(&mut self) -> Op {
        let op = match self.rng.u32(..8) {
            0..4 => self.on_stream("record"),
            4..6 => self.on_stream("wait_event").with("gpu", self.gpu()),
            6 => Op::new("elapsed").with("start", self.rng.u32(..EVENTS)),
            _ => Op::new("destroy_event"),
        };
        op.with("event", self.rng.u32(..EVENTS))
    }

    fn wait(&mut self) -> Op {
        let (op, ways): (_, &[_]) = match self.one_in(3) {
            true => (self.on_stream("query").with("poll", self.flag()), &["hipStreamQuery", "hipEventQuery"]),
            false => (
                self.on_stream("synchronize"),
                &[
                    "hipStreamSynchronize",
                    "hipStreamSynchronize_spt",
                    "hipEventSynchronize",
                    "hipDeviceSynchronize",
                ],
            ),
        };
        self.how(op, ways).with("event", self.rng.u32(..EVENTS))
    }

    fn failure(&mut self) -> Op {
        if self.one_in(2) {
            return self.launch().with("fault", self.pick(&["block", "grid", "shared", "function", "extra"]));
        }
        let op = self.on_stream("fail");
        self.how(op, FAILURES)
    }

    fn last_error(&mut self) -> Op {
        self.how(Op::new("last_error"), &["hipGetLastError", "hipPeekAtLastError", "hipExtGetLastError"])
    }

    fn new_stream(&mut self) -> Op {
        let op = Op::new("new_stream").with("stream", self.rng.u32(2..STREAMS)).with("flags", self.flag());
        let ways = [
            "hipStreamCreate",
            "hipStreamCreateWithFlags",
            "hipStreamCreateWithPriority",
            "hipExtStreamCreateWithCUMask",
        ];
        self.how(op, &ways).with("priority", self.rng.i32(-1..=1))
    }

    fn rare_operation(&mut self) -> Op {
        match self.rng.u32(..9) {
            0..2 => {
                let op = self.on_stream("module");
                self.with_kernel(op)
            }
            2..4 => {
                let op = self.with_kernel(Op::new("launch_everywhere"));
                self.how(op, &["hipExtLaunchMultiKernelMultiDevice", "hipLaunchCooperativeKernelMultiDevice"])
            }
            4..6 => Op::new("array").with("from", self.pick(HOST)),
            6..8 => Op::new("round_trip"),
            // The tracer flushes a stream whose records have been pending for 150 ms.
            _ => Op::new("sleep").with("ms", 260),
        }
    }

    /// Work for a block that has a stream of its own.
    fn queued_work(&mut self) -> Op {
        let op = match self.rng.u32(..8) {
            0 => self.such_that(Self::copy, is_stream_ordered),
            1 => self.such_that(Self::fill, is_stream_ordered),
            _ => self.launch(),
        };
        op.with("stream", 0)
    }

    fn memory(&mut self) -> Op {
        let op = self.on_stream("memory").with("early", self.flag());
        let body = self.some(6, |it| match it.one_in(2) {
            true => it.such_that(Self::copy, is_stream_ordered).with("stream", 0),
            false => it.queued_work(),
        });
        self.how(op, ALLOCATIONS).around(body)
    }

    fn captured(&mut self, depth: u32) -> Op {
        match self.rng.u32(..40) {
            0..4 if depth < 2 => Op::new("fork").around(self.some(4, |it| it.captured(depth + 1))),
            4..6 => Op::new("host").with("how", "hipLaunchHostFunc"),
            6 => Op::new("memory")
                .with("how", "hipMallocAsync")
                .around(self.some(2, |it| it.launch().with("stream", 0))),
            _ => self.queued_work(),
        }
    }

    fn node(&mut self, depth: u32, in_a_chain: bool) -> Op {
        let op = match self.rng.u32(..20) {
            0..2 if depth < 2 => Op::new("child").around(self.some(4, |it| it.node(depth + 1, in_a_chain))),
            2 => Op::new("copy")
                .with("from", self.pick(ANYWHERE))
                .with("to", "device")
                .with("bytes", self.size(1 << 20)),
            3 => Op::new("fill").with("bytes", self.size(1 << 20)),
            4 => Op::new(self.pick(&["host", "empty", "record"])),
            _ => self.with_kernel(Op::new("launch")),
        };
        op.with("after", if in_a_chain { 1 } else { self.rng.u32(..8) })
    }

    fn capture(&mut self, body: Vec<Op>) -> Op {
        Op::new("capture")
            .with("stream", self.rng.u32(1..STREAMS))
            .with("mode", self.rng.u32(..3))
            .around(body)
    }

    /// Gives a graph its number, and replays it once.
    fn instantiate(&mut self, op: Op) -> Vec<Op> {
        let graph = self.rng.u32(..GRAPHS);
        self.graphs.push(graph);
        let op = op.with("graph", graph).with("source", self.pick(&["", "", "", "cloned", "destroyed"]));
        vec![
            self.how(op, &["hipGraphInstantiate", "hipGraphInstantiateWithFlags"]),
            self.replay().with("graph", graph),
        ]
    }

    fn graph(&mut self) -> Vec<Op> {
        let op = match self.rng.u32(..5) {
            0 => return self.plain_graph(),
            1..3 => {
                let body = self.some(30, |it| it.captured(0));
                self.capture(body)
            }
            _ => {
                let in_a_chain = self.one_in(2);
                Op::new("build").around(self.some(20, |it| it.node(0, in_a_chain)))
            }
        };
        self.instantiate(op)
    }

    /// Kernels in a row, as frameworks capture them. HIP replays such a graph without waiting for anything.
    fn plain_graph(&mut self) -> Vec<Op> {
        let body = self.some(30, |it| it.with_kernel(Op::new("launch").with("how", "hipLaunchKernel")));
        let op = self.capture(body);
        self.instantiate(op)
    }

    /// A wait is not allowed in a capture. On HIP 7.2 the stream is of no use afterwards.
    fn failed_capture(&mut self) -> Vec<Op> {
        let (launch, renewal) =
            (self.with_kernel(Op::new("launch").with("how", "hipLaunchKernel")), self.new_stream());
        let capture = self.capture(vec![launch, Op::new("synchronize").with("how", "hipStreamSynchronize")]);
        vec![capture.with("stream", renewal.text("stream")).with("how", "hipGraphInstantiate"), renewal]
    }

    fn replay(&mut self) -> Op {
        let op = self.on_graph("replay").with("stream", self.rng.u32(..STREAMS));
        let how = if self.one_in(5) {
            self.pick(&["hipGraphLaunch_spt", "hipGraphUpload"])
        } else {
            "hipGraphLaunch"
        };
        op.with("how", how)
    }

    /// Many replays, each waited for or all queued ahead.
    fn replays(&mut self) -> Vec<Op> {
        let mut body = vec![self.replay()];
        let mut times = self.pick(&[2, 10, 40, 300]);
        if self.one_in(2) {
            body.push(self.wait().with("stream", body[0].text("stream")));
            times = times.min(40);
        }
        vec![Op::new("repeat").with("times", times).around(body)]
    }

    fn change_node(&mut self) -> Op {
        let op = self.on_graph("change_node").with("node", self.rng.u32(..8));
        match self.pick(&[
            "",
            "",
            "hipGraphExecKernelNodeSetParams",
            "hipGraphExecKernelNodeSetParams",
            "hipGraphKernelNodeSetParams",
        ]) {
            "" => op.with("how", "hipGraphNodeSetEnabled").with("enabled", u32::from(self.one_in(3))),
            how => self.with_kernel(op.with("how", how)),
        }
    }

    fn changed_graph(&mut self) -> Vec<Op> {
        let change = match self.one_in(2) {
            true => self.on_graph("update").with("shift", self.rng.u32(..KERNELS)),
            false => self.change_node(),
        };
        let [before, after] = [(); 2].map(|()| self.replay().with("graph", change.text("graph")));
        vec![before, change, after]
    }

    /// Work that is sure to be in flight when it is asked about, changed or destroyed.
    fn held(&mut self) -> Vec<Op> {
        let mut ops = self.plain_graph();
        let graph = ops[0].number("graph");
        let body = self.some(6, |it| match it.rng.u32(..8) {
            0..3 => Op::new("replay").with("graph", graph).with("how", "hipGraphLaunch"),
            3 => Op::new("destroy_graph").with("graph", graph),
            4 => it.change_node().with("graph", graph),
            5 => Op::new("query"),
            6 => it.last_error(),
            _ => it.with_kernel(Op::new("launch").with("how", "hipLaunchKernel")),
        });
        ops.push(self.on_stream("hold").around(body));
        ops
    }
}
