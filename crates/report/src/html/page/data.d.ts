// What `payload.rs` puts into the page. Times are nanoseconds since the run's first record.

interface Header {
  summary: Summary;
  findings: { kind: "death" | "hang" | "straggler" | "gap" | "slow" | "cap"; text: string }[];
  caveats: string[];
  /** For each communicator, why it has no straggler. */
  no_straggler_reasons: (string | null)[];
  /** For each domain, the headings of its table and of its first column. */
  titles: [string, string][];
  /** The collective operations in which every rank waits for every other. */
  synchronising: string[];
  /** For each of `summary.slowest`: its span if that is in the page, and its times. */
  slow_places: { span: number | null; extent: [number, number] }[];
  origin_unix_ms: number;
  duration: number;
  /** The interval whose spans are in the page. */
  covered: [number, number];
  /** How busy the GPUs were on average, from 0 to 1, in equal parts of the run. */
  utilisation: number[];
  /** Where spans are only a sample: busy nanoseconds so far, at each time. */
  estimates: { process: number; gpu: string; times: number[]; totals: number[] }[];
  lanes: LaneInfo[];
  strings: string[];
  profile: ProfileInfo;
  /** The name and length of each column, in the order in which they follow the header. */
  floats: [string, number][];
  integers: [string, number][];
}

type FrameType = "cpython" | "native" | "operator" | "range" | "gpu";

interface ProfileInfo {
  strings: string[];
  /** The type, the indices in `strings` of the name and the file, and the line or 0. */
  frames: [FrameType, number, number, number][];
  estimated: boolean;
  caveats: string[];
}

interface LaneInfo {
  process: number;
  /** `hw.id`, or empty on the host. */
  gpu: string;
  title: string;
}

/** Spans are numbered by their start, the longer first. */
interface Columns extends NodeColumns {
  start: Float64Array;
  end: Float64Array;
  lane: Int32Array;
  /** These two index `strings`. */
  name: Int32Array;
  type: Int32Array;
  failed: Int32Array;
  /** -1 for none. */
  parent: Int32Array;
  /** A span's attributes reach from its entry here to the next span's. */
  attributes: Int32Array;
  /** Twice an index into `strings`, plus one if the value is such an index too. */
  keys: Int32Array;
  values: Float64Array;
  /** Pairs of spans: from, to. */
  links: Int32Array;
}

/** The nodes of the call tree are numbered in preorder from the root, the costliest of siblings first. */
interface NodeColumns {
  /** The nanoseconds and the executions of all the stacks that pass through it. */
  nodeTime: Float64Array;
  nodeCount: Float64Array;
  /** An index into `profile.frames`, or -1 for the root. */
  nodeFrame: Int32Array;
  nodeDepth: Int32Array;
  /** The longest span in the page that is linked to the stack that ends here, or -1. */
  nodeSpan: Int32Array;
}

/** The parts of `--json` that the page shows. */
interface Summary {
  slowest: SlowUnit[];
  inferred_steps: Entry[];
  idle: Idle[];
  processes: ProcessInfo[];
  gpus: GpuInfo[];
  domains: (Statistics & { domain: string; partial: boolean; entries: Entry[] })[];
  operators: (Part & { name: string | null })[];
  lines: (Part & { function: string | null; file: string | null; line: number | null })[];
  failed_calls: { function: string; error: string; calls: number }[];
  communicators: Communicator[];
  hangs: Hang[];
  stalls: { communicator: string; absent_ranks: number[] }[];
  records: Record<string, Record<string, number>>;
}

interface SlowUnit {
  name: string;
  number: number | null;
  process: number;
  seconds: number;
  excess_seconds: number;
  cause: string;
  detail: string | null;
  inferred: boolean;
}

/** The time for which one process had no work on one GPU. */
interface Idle {
  gpu: number;
  process: number;
  seconds: number;
  /** The part of the run in which sampling hides when the GPU was idle. */
  unknown_seconds: number;
  activities: { activity: string; title: string; seconds: number }[];
  gaps: { start_seconds: number; seconds: number; activity: string; call: string | null; after: string | null; before: string | null }[];
}

interface ProcessInfo {
  service: string;
  rank: number | null;
  host: string;
  pid: number | null;
  spans: number;
  cut_off: boolean;
}

interface GpuInfo {
  host: string;
  id: string;
  index: number | null;
  model: string;
  arch: string;
  busy_seconds: number;
  traced_seconds: number;
  estimated: boolean;
}

interface Statistics {
  calls: number;
  total_seconds: number | null;
  mean_seconds: number | null;
  min_seconds: number | null;
  max_seconds: number | null;
  share: number;
  bytes?: number;
  estimated: boolean;
  gpu_seconds?: number | null;
  gpu_share?: number | null;
  gpu_estimated?: boolean;
}

/** The GPU work of one operator or one line. */
interface Part {
  calls: number;
  gpu_seconds: number;
  share: number;
  estimated: boolean;
}

interface Entry extends Statistics {
  name: string;
  id?: string;
  full_name?: string;
  category?: string;
}

interface Communicator {
  id: string;
  size: number;
  compared: number;
  stragglers: number[];
  ranks: { rank: number; process: number; last: number; cost_seconds: number; delay_seconds: number; waited_seconds: number }[];
  operations: { operation: string; calls: number; bytes: number; gpu_seconds: number }[];
}

interface Hang {
  process: number;
  name: string;
  seconds: number;
  ended: boolean;
  last_kernels: string[];
  rank: number | null;
  operation: string | null;
  sequence: number | null;
}
