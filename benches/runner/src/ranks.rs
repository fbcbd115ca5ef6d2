//! The files that a large training job would leave, generated in the shape that the library writes.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

const EPOCH: u64 = 1_800_000_000_000_000_000;
/// From one collective to the next.
const PERIOD: u64 = 100_000_000;
const COLLECTIVES_PER_LINE: u64 = 100;
const COMMUNICATOR: &str = "5c1e9a7b30d4f286";
const KERNEL: &str = "ncclDevKernel_Generic_4";
const BYTES: u64 = 25 << 20;

/// Each rank has a process and a GPU. One is late for most collectives, and all jitter.
pub struct Job {
    pub ranks: u64,
    pub collectives: u64,
    pub straggler: u64,
}

enum Value<'a> {
    Text(&'a str),
    Int(u64),
    Double(f64),
}
use Value::{Double, Int, Text};

impl Job {
    /// Writes a folder for each host of eight ranks.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let last = |sequence| (0..self.ranks).map(|rank| self.lateness(rank, sequence)).max().unwrap_or(0);
        let ends: Vec<_> = (0..=self.collectives).map(|sequence| last(sequence) + 2_000_000).collect();
        for rank in 0..self.ranks {
            let host = folder.join(format!("node{}", rank / 8));
            std::fs::create_dir_all(&host)?;
            let create =
                |signal| File::create(host.join(format!("{signal}-{rank}.jsonl"))).map(BufWriter::new);
            let (mut traces, mut metrics) = (create("traces")?, create("metrics")?);
            for first in (1..=self.collectives).step_by(COLLECTIVES_PER_LINE as usize) {
                let last = (first + COLLECTIVES_PER_LINE - 1).min(self.collectives);
                let spans =
                    (first..=last).map(|sequence| self.spans(rank, sequence, ends[sequence as usize]));
                let (host, gpu): (Vec<_>, Vec<_>) = spans.unzip();
                let groups = [(false, host), (true, gpu)].map(|(is_gpu, spans)| {
                    let (resource, spans) = (self.resource(rank, is_gpu), spans.join(","));
                    format!(r#"{{"resource":{resource},"scopeSpans":[{{"scope":{{"name":"rocm-otel"}},"spans":[{spans}]}}]}}"#)
                });
                writeln!(traces, r#"{{"resourceSpans":[{}]}}"#, groups.join(","))?;
                writeln!(metrics, "{}", self.export(rank, last))?;
            }
            traces.flush().and(metrics.flush())?;
        }
        Ok(())
    }

    fn lateness(&self, rank: u64, sequence: u64) -> u64 {
        let straggles = rank == self.straggler && !sequence.is_multiple_of(4);
        hash(rank << 32 | sequence) % 300_000 + if straggles { 4_000_000 } else { 0 }
    }

    /// The collective with its launch, and the kernel, which ends `end` after the collective was due.
    fn spans(&self, rank: u64, sequence: u64, end: u64) -> (String, String) {
        let (due, late) = (clock(rank, sequence), self.lateness(rank, sequence));
        let (call, id) = (due + late - 30_000, |part: u64| hash(rank << 40 | sequence << 8 | part));
        let span = |part: u64, name: &str, (start, end): (u64, u64), pairs: &[(&str, Value)]| {
            format!(
                r#"{{"traceId":"{:032x}","spanId":"{:016x}","traceState":"ot=th:0","parentSpanId":"{:016x}","name":"{name}","kind":1,"startTimeUnixNano":"{start}","endTimeUnixNano":"{end}","attributes":{},"flags":1}}"#,
                hash(rank << 32 | (sequence / 300)),
                id(part),
                id(part - 1),
                attributes(pairs),
            )
        };
        let seconds = (end - late) as f64 / 1e9;
        let collective_id = format!("{:016x}", hash(sequence));
        let collective = [
            ("rocm.span.type", Text("collective")),
            ("thread.id", Int(4_000 + rank)),
            ("rocm.communicator.id", Text(COMMUNICATOR)),
            ("rocm.communicator.rank", Int(rank)),
            ("rocm.communicator.size", Int(self.ranks)),
            ("rocm.collective.operation", Text("all_reduce")),
            ("rocm.collective.sequence", Int(sequence)),
            ("rocm.collective.id", Text(&collective_id)),
            ("rocm.collective.data_type", Text("float32")),
            ("rocm.collective.reduction", Text("sum")),
            ("rocm.collective.elements", Int(BYTES / 4)),
            ("rocm.collective.bytes", Int(BYTES)),
            ("rocm.collective.algorithm", Text("RING")),
            ("rocm.collective.protocol", Text("SIMPLE")),
            ("rocm.collective.gpu_time", Double(seconds)),
            ("rocm.collective.bus_bandwidth", Double(2.0 * BYTES as f64 / seconds)),
            ("rocm.sampling.weight", Double(1.0)),
        ];
        let launched = |span_type, own: [(&'static str, Value<'static>); 4]| {
            let shared = [
                ("rocm.span.type", Text(span_type)),
                ("rocm.correlation_id", Int(4_096 + sequence)),
                ("rocm.stream.id", Int(1)),
                ("rocm.kernel.grid_size", Int(16_384)),
                ("rocm.kernel.workgroup_size", Int(256)),
            ];
            shared.into_iter().chain(own).collect::<Vec<_>>()
        };
        let launch = [
            ("thread.id", Int(4_000 + rank)),
            ("rocm.device.ordinal", Int(rank % 8)),
            ("rocm.kernel.short_name", Text(KERNEL)),
            ("rocm.sampling.weight", Double(1.0)),
        ];
        let mut kernel = launched(
            "kernel",
            [
                ("rocm.kernel.name", Text("ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)")),
                ("rocm.kernel.id", Text("9d2f41c07be8a513")),
                ("rocm.kernel.category", Text("collective")),
                ("rocm.queue.id", Int(0)),
            ],
        );
        kernel.extend([("rocm.queue.delay", Double(20e-6)), ("rocm.sampling.weight", Double(1.0))]);
        let collective = span(1, "ncclAllReduce", (call, call + 25_000), &collective);
        let launch = span(2, "hipExtLaunchKernel", (call + 10_000, call + 18_000), &launched("api", launch));
        (format!("{launch},{collective}"), span(3, KERNEL, (due + late, due + end), &kernel))
    }

    /// The metrics after `count` collectives.
    fn export(&self, rank: u64, count: u64) -> String {
        let metric = |name: &str, kind: &str, pairs: &[(&str, Value)], fields: &str| {
            let (start, now, pairs) = (clock(rank, 0), clock(rank, count + 1), attributes(pairs));
            format!(
                r#"{{"name":"{name}","{kind}":{{"aggregationTemporality":2,"dataPoints":[{{"attributes":{pairs},"startTimeUnixNano":"{start}","timeUnixNano":"{now}",{fields}}}]}}}}"#
            )
        };
        let member = [
            ("rocm.communicator.id", Text(COMMUNICATOR)),
            ("rocm.communicator.rank", Int(rank)),
            ("rocm.communicator.size", Int(self.ranks)),
            ("rocm.collective.operation", Text("all_reduce")),
        ];
        let counted = format!(r#""asInt":"{count}""#);
        let histogram = format!(
            r#""count":"{count}","sum":{},"bucketCounts":["0","0","0","0","0","0","0","0","{count}","0","0","0","0","0","0","0","0","0"],"explicitBounds":[1e-6,3e-6,1e-5,3e-5,1e-4,3e-4,1e-3,3e-3,0.01,0.03,0.1,0.3,1,3,10,30,100]"#,
            count as f64 * 0.005
        );
        let mut metrics = vec![
            metric("rocm.collective.sequence.enqueued", "gauge", &member, &counted),
            metric("rocm.collective.sequence.completed", "gauge", &member, &counted),
            metric("rocm.collective.calls", "sum", &member, &counted),
            metric("rocm.collective.io", "sum", &member, &format!(r#""asInt":"{}""#, count * BYTES)),
            metric("rocm.collective.duration", "histogram", &member, &histogram),
            metric("rocm.api.calls", "sum", &[("rocm.api.name", Text("hipExtLaunchKernel"))], &counted),
        ];
        for span_type in ["api", "kernel", "collective"] {
            let pairs = [("rocm.span.type", Text(span_type)), ("rocm.otel.outcome", Text("exported"))];
            metrics.push(metric("rocm.otel.records", "sum", &pairs, &counted));
        }
        let (resource, metrics) = (self.resource(rank, false), metrics.join(","));
        format!(
            r#"{{"resourceMetrics":[{{"resource":{resource},"scopeMetrics":[{{"metrics":[{metrics}]}}]}}]}}"#
        )
    }

    fn resource(&self, rank: u64, is_gpu: bool) -> String {
        let (host, id) = (format!("node{}", rank / 8), format!("GPU-{:016x}", hash(rank)));
        let mut pairs = vec![
            ("service.name", Text(if is_gpu { "train-gpu" } else { "train" })),
            ("service.instance.id", Text(&id[4..])),
            ("host.name", Text(&host)),
            ("process.pid", Int(4_000 + rank)),
            ("rocm.job.id", Text("81734")),
            ("rocm.rank", Int(rank)),
            ("rocm.world_size", Int(self.ranks)),
        ];
        if is_gpu {
            pairs.extend([
                ("hw.id", Text(&id)),
                ("hw.model", Text("MI300X")),
                ("rocm.gpu.index", Int(rank % 8)),
            ]);
        }
        format!(r#"{{"attributes":{}}}"#, attributes(&pairs))
    }
}

/// When a collective is due, by the clock of the rank's host, which is up to 50 ms off.
fn clock(rank: u64, sequence: u64) -> u64 {
    EPOCH + sequence * PERIOD + hash(rank / 8) % 50_000_000
}

fn hash(number: u64) -> u64 {
    fastrand::Rng::with_seed(number).u64(1..)
}

fn attributes(pairs: &[(&str, Value)]) -> String {
    let pair = |(key, value): &(&str, Value)| match value {
        Text(text) => format!(r#"{{"key":"{key}","value":{{"stringValue":"{text}"}}}}"#),
        Int(number) => format!(r#"{{"key":"{key}","value":{{"intValue":"{number}"}}}}"#),
        Double(number) => format!(r#"{{"key":"{key}","value":{{"doubleValue":{number:?}}}}}"#),
    };
    format!("[{}]", pairs.iter().map(pair).collect::<Vec<_>>().join(","))
}
