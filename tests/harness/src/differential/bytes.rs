//! The bytes that a run has copied and still holds: by the interpreter's own totals, the ledger, the metrics and the
//! spans.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::Op;
use crate::{Ledger, Span, Telemetry};

const DIRECTIONS: [&str; 4] = ["host_to_host", "host_to_device", "device_to_host", "device_to_device"];

/// Bytes by GPU and direction.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Copied(BTreeMap<(Option<u32>, String), u64>);

impl Copied {
    /// Those of `rocm.copy.io`.
    pub fn of_metrics(telemetry: &Telemetry) -> Self {
        let mut copied = Self::default();
        for point in telemetry.latest("rocm.copy.io") {
            copied.add(point.gpu(), point.text("rocm.copy.direction"), point.number() as u64);
        }
        copied
    }

    /// Those of the copy spans that have a size.
    pub fn of_spans(telemetry: &Telemetry) -> Self {
        let mut copied = Self::default();
        for span in telemetry.of_type("copy").into_iter().filter(|it| it.get("rocm.copy.bytes").is_some()) {
            let direction =
                span.get("rocm.copy.direction").map_or("unknown", |_| span.text("rocm.copy.direction"));
            copied.add(span.gpu(), direction, span.int("rocm.copy.bytes") as u64);
        }
        copied
    }

    /// Counts more bytes.
    pub fn add(&mut self, gpu: Option<u32>, direction: &str, bytes: u64) {
        if bytes > 0 {
            *self.0.entry((gpu, direction.into())).or_default() += bytes;
        }
    }

    /// The sum of both.
    pub fn and(mut self, other: Self) -> Self {
        other.0.into_iter().for_each(|((gpu, direction), bytes)| self.add(gpu, &direction, bytes));
        self
    }

    fn total(&self, wanted: impl Fn(Option<u32>, &str) -> bool) -> u64 {
        self.0.iter().filter(|((gpu, direction), _)| wanted(*gpu, direction)).map(|(_, bytes)| bytes).sum()
    }

    /// The CPU makes most copies within the host, and those have no span.
    fn without_host(mut self) -> Self {
        self.0.retain(|(_, direction), _| direction != "host_to_host");
        self
    }
}

/// The numbers on the interpreter's line that begins with `label`.
fn totals(stdout: &str, label: &str) -> Vec<u64> {
    let line = stdout.lines().find_map(|line| line.strip_prefix(label)).expect("the totals are missing");
    line.split_whitespace().map(|number| number.parse().unwrap()).collect()
}

/// Says where `rocm.copy.io` is not what the program's calls and replays have copied.
pub fn check_copies(stdout: &str, telemetry: &Telemetry) -> Option<String> {
    let counted = Copied::of_metrics(telemetry);
    let (least, uncertain) = (totals(stdout, "copied:"), totals(stdout, "perhaps copied:"));
    let got = DIRECTIONS.map(|direction| counted.total(|_, it| it == direction));
    let unsized_copies = telemetry.total("rocm.otel.repairs", &[("rocm.otel.repair", "unsized_copy")]);
    let is_right = (0..got.len()).all(|it| (least[it]..=least[it] + uncertain[it]).contains(&got[it]))
        && counted.total(|_, _| true) == got.iter().sum::<u64>()
        && unsized_copies <= totals(stdout, "copies after a failed update:")[0] as f64;
    (!is_right).then(|| {
        format!("{got:?} and {unsized_copies} without a size for {least:?} and perhaps {uncertain:?}, in {counted:?}")
    })
}

/// For a run that exports every span. Describes any case where `rocm.copy.io` names a different GPU than the
/// spans do, or the spans a different one than the ledger.
pub fn check_gpus(stdout: &str, telemetry: &Telemetry, ledger: &Ledger) -> Option<String> {
    let (counted, spans) = (Copied::of_metrics(telemetry), Copied::of_spans(telemetry));
    // HIP makes a copy between two GPUs on both, and copies for itself too, but never as much.
    let between_gpus = spans.total(|_, direction| direction == "device_to_device");
    let is_sized = |span: &&Span| span.get("rocm.copy.bytes").is_some();
    let large = ledger.copies.iter().filter(|copy| copy.size >= 1 << 16);
    let mut by_engines = BTreeMap::<u32, u64>::new();
    large.for_each(|copy| *by_engines.entry(copy.gpu).or_default() += copy.size);
    let uncovered = by_engines
        .into_iter()
        .filter(|_| telemetry.of_type("copy").iter().all(is_sized))
        .find(|(gpu, bytes)| spans.total(|it, _| it == Some(*gpu)) + between_gpus < *bytes);
    if let Some((gpu, bytes)) = uncovered {
        return Some(format!("GPU {gpu} has copied {bytes} bytes, and the spans have {spans:?}"));
    }
    let (counted, spans) = (counted.without_host(), spans.without_host());
    // The copies of a graph whose update has failed have spans, but are left out of `rocm.copy.io`. A span of those
    // has only the direction that HIP's record gives, so it may be under any.
    let left_out: u64 = totals(stdout, "copied after a failed update:").iter().sum();
    let is_right = counted.0.iter().all(|(key, bytes)| spans.0.get(key).is_some_and(|its| its >= bytes))
        && spans.total(|_, _| true) <= counted.total(|_, _| true) + left_out;
    (!is_right).then(|| format!("{counted:?} and {left_out} bytes left out for the spans' {spans:?}"))
}

/// `rocm.memory.usage` as the host's bytes, the managed ones, and then those of each of so many `gpus`.
pub fn memory_usage(telemetry: &Telemetry, gpus: usize) -> Vec<u64> {
    let mut held = vec![0; 2 + gpus];
    for point in telemetry.latest("rocm.memory.usage") {
        let place = match point.text("rocm.memory.type") {
            "host" => 0,
            "managed" => 1,
            _ => 2 + point.gpu().expect("device memory has no GPU") as usize,
        };
        held[place] += point.number() as u64;
    }
    held
}

/// Says where `rocm.memory.usage` is not what the program holds at its end.
pub fn check_memory(stdout: &str, telemetry: &Telemetry) -> Option<String> {
    let wanted = totals(stdout, "held:");
    let got = memory_usage(telemetry, wanted.len() - 2);
    (got != wanted).then(|| format!("{got:?} for {wanted:?}, of host, managed and each GPU's memory"))
}

/// Makes some plain copies state the wrong kind, and some blocks keep their memory.
pub fn vary(ops: &mut [Op], rng: &mut Rng) {
    for op in ops {
        let key = match (op.name.as_str(), op.text("how")) {
            ("copy", "hipMemcpy" | "hipMemcpyAsync" | "hipMemcpyWithStream") => Some("misstated"),
            ("memory", "hipMalloc" | "hipMallocManaged" | "hipMallocAsync") => Some("keep"),
            _ => None,
        };
        if let Some(key) = key.filter(|_| rng.u32(..3) == 0) {
            *op = op.clone().with(key, 1);
        }
        // HIP takes managed memory to be where the caller says.
        let is_exempt =
            ["capture", "build"].contains(&op.name.as_str()) || op.text("how") == "hipMallocManaged";
        if let Some(body) = op.body.as_mut().filter(|_| !is_exempt) {
            vary(body, rng);
        }
    }
}
