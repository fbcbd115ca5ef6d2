// Arranges the spans from top to bottom: processes, their lanes, and rows in which no two spans overlap.

const [GROUP_HEIGHT, GPU_HEIGHT, ROW_HEIGHT, LANE_PADDING] = [26, 38, 18, 3];
/** What overlaps more deeply shares a lane's last row. */
const MAX_ROWS = 24;

class Row {
  /** @type {number[]} */ spans = [];
  /** @type {number[]} */ starts = [];
  /** For each span, the latest end up to it, which can be bisected. @type {number[]} */
  maxEnd = [];
  /** For each span, the sum of the durations before it. */
  before = [0];

  /** @param {number} span @param {Columns} columns */
  add(span, { start, end }) {
    this.before.push(this.before[this.spans.length] + end[span] - start[span]);
    this.maxEnd.push(Math.max(end[span], this.end));
    this.spans.push(span);
    this.starts.push(start[span]);
  }

  get end() {
    return this.maxEnd.at(-1) ?? -Infinity;
  }
}

/**
 * @typedef {{ top: number, height: number, title: string, process: number }} Band
 * @typedef {Band & { kind: "group", note: string, marks: [string, string][], folded: boolean, from: number, to: number }} GroupTrack
 * @typedef {Band & { kind: "gpu", note: string, curve: Curve, estimated: boolean }} GpuTrack
 * @typedef {Band & { kind: "lane", rows: Row[], gpu: Gpu | undefined }} LaneTrack
 * @typedef {GroupTrack | GpuTrack | LaneTrack} Track
 */

class Layout {
  /** All tracks, in order. @type {Track[]} */
  #all = [];
  /** Those that are not folded away. @type {Track[]} */
  tracks = [];
  /** @type {number[]} */
  #tops = [];
  height = 0;
  /** @type {Gpu[]} */
  gpus = [];

  /** @param {Spans} spans */
  constructor(spans) {
    const { header, columns } = spans;
    this.spans = spans;
    this.rowOf = new Uint8Array(spans.count);
    /** @type {LaneTrack[]} */
    this.lanes = header.lanes.map(({ process, title }) => ({ kind: "lane", top: 0, height: 0, title, process, rows: [], gpu: undefined }));
    const marks = markProcesses(header.summary);
    /** @type {GroupTrack[]} */
    this.groups = header.summary.processes.map((info, process) => ({
      kind: "group", top: 0, height: GROUP_HEIGHT, title: describeProcess(info), note: describePlace(info),
      process, marks: marks[process], folded: false, from: Infinity, to: -Infinity,
    }));

    /** For each process, its lanes and its spans of GPU work, by `hw.id`. */
    const places = this.groups.map(() => new Map([["", { lanes: /** @type {LaneTrack[]} */ ([]), work: /** @type {number[]} */ ([]) }]]));
    const placeOf = (/** @type {{ process: number, gpu: string }} */ { process, gpu }) => {
      const place = places[process].get(gpu) ?? { lanes: [], work: [] };
      places[process].set(gpu, place);
      return place;
    };
    const laneWork = header.lanes.map((info, lane) => (placeOf(info).lanes.push(this.lanes[lane]), placeOf(info).work));
    const estimates = new Map(header.estimates.map((estimate) => [placeOf(estimate), new Curve(estimate.times, estimate.totals)]));
    for (let span = 0; span < spans.count; span++) {
      this.#pack(span);
      if (spans.isGpuWork(span)) laneWork[columns.lane[span]].push(span);
    }

    const infos = new Map(header.summary.gpus.map((gpu) => [`${gpu.host}\n${gpu.id}`, gpu]));
    /** @type {Map<string, Gpu>} */
    const gpus = new Map();
    this.groups.forEach((group, process) => {
      this.#all.push(group);
      const { host } = header.summary.processes[process];
      const gpuOf = (/** @type {string} */ id) => {
        const key = `${host}\n${id}`;
        if (id && !gpus.has(key)) gpus.set(key, new Gpu(id, host, infos.get(key), columns));
        return gpus.get(key);
      };
      const own = [...places[process]].map(([id, place]) => ({ place, gpu: gpuOf(id) }));
      for (const { place, gpu } of own.sort((a, b) => (a.gpu?.index ?? -1) - (b.gpu?.index ?? -1) || 0)) {
        const estimate = estimates.get(place);
        if (gpu) {
          if (gpu.processes.size === 0) this.gpus.push(gpu);
          gpu.add(process, place.work, estimate);
          this.#all.push({
            kind: "gpu", top: 0, height: GPU_HEIGHT, title: gpu.title, note: gpu.model,
            process, curve: estimate ?? Curve.ofSpans(place.work, columns), estimated: estimate !== undefined,
          });
        }
        for (const lane of place.lanes) {
          lane.gpu = gpu;
          lane.height = lane.rows.length * ROW_HEIGHT + 2 * LANE_PADDING;
          this.#all.push(lane);
        }
      }
    });
    this.arrange();
  }

  /** Call it after folding or unfolding a group. */
  arrange() {
    this.tracks = this.#all.filter((track) => track.kind === "group" || !this.groups[track.process].folded);
    this.height = 0;
    for (const track of this.tracks) [track.top, this.height] = [this.height, this.height + track.height];
    this.#tops = this.tracks.map((track) => track.top);
  }

  /** The tracks that show between two heights. @param {number} top @param {number} bottom */
  between(top, bottom) {
    const tracks = this.tracks.slice(Math.max(0, firstAbove(this.#tops, top) - 1), firstAbove(this.#tops, bottom));
    return tracks.filter((track) => track.top + track.height > top);
  }

  /** @param {number} span */
  laneOf(span) {
    return this.lanes[this.spans.columns.lane[span]];
  }

  /** The top of a span's row, or of its group if that is folded. @param {number} span */
  topOf(span) {
    const lane = this.laneOf(span);
    const group = this.groups[lane.process];
    return group.folded ? group.top + LANE_PADDING : lane.top + LANE_PADDING + this.rowOf[span] * ROW_HEIGHT;
  }

  /** The span at a height that is nearest to a time, if one is within `slack`. @param {number} y @param {number} time @param {number} slack */
  spanAt(y, time, slack) {
    const [track] = this.between(y, y);
    const row = track?.kind === "lane" && track.rows[Math.floor((y - track.top - LANE_PADDING) / ROW_HEIGHT)];
    const span = row ? this.#nearest(row, time) : undefined;
    return span !== undefined && this.#distance(span, time) <= slack ? span : undefined;
  }

  /**
   * The span that is nearest to a time, in the first row above or below a height that has any between two times.
   * @param {number} y @param {number} direction @param {number} time @param {number} from @param {number} to
   */
  spanBeyond(y, direction, time, from, to) {
    const { start, end } = this.spans.columns;
    const rows = this.tracks.flatMap((track) => (track.kind === "lane" ? track.rows : []));
    for (const row of direction > 0 ? rows : rows.reverse()) {
      if ((this.topOf(row.spans[0]) - y) * direction <= 0) continue;
      const span = this.#nearest(row, time);
      const inSight = [span, this.neighbour(span, 1), this.neighbour(span, -1)].find((it) => end[it] >= from && start[it] <= to);
      if (inSight !== undefined) return inSight;
    }
    return undefined;
  }

  /** The span `step` positions further in the same row. @param {number} span @param {number} step */
  neighbour(span, step) {
    const { spans } = this.laneOf(span).rows[this.rowOf[span]];
    return spans[firstAbove(spans, span) - 1 + step] ?? span;
  }

  /** @param {Row} row @param {number} time */
  #nearest(row, time) {
    const next = firstAbove(row.maxEnd, time);
    return row.spans.slice(Math.max(0, next - 1), next + 1).sort((a, b) => this.#distance(a, time) - this.#distance(b, time))[0];
  }

  /** Negative within the span. @param {number} span @param {number} time */
  #distance(span, time) {
    return Math.max(this.spans.columns.start[span] - time, time - this.spans.columns.end[span]);
  }

  /** Puts a span into the first free row of its lane that is below its parent. @param {number} span */
  #pack(span) {
    const { columns } = this.spans;
    const { rows, process } = this.laneOf(span);
    const parent = columns.parent[span];
    const nested = parent >= 0 && parent < span && columns.lane[parent] === columns.lane[span];
    let row = nested ? Math.min(this.rowOf[parent] + 1, MAX_ROWS - 1) : 0;
    while (row < MAX_ROWS - 1 && row < rows.length && rows[row].end > columns.start[span]) row++;
    (rows[row] ??= new Row()).add(span, columns);
    this.rowOf[span] = row;
    const group = this.groups[process];
    group.from = Math.min(group.from, columns.start[span]);
    group.to = Math.max(group.to, columns.end[span]);
  }
}

/** For each process, the words that stand beside its name, each with its colour. @param {Summary} summary */
function markProcesses({ processes, communicators, stalls, hangs }) {
  const marks = processes.map(({ cut_off }) => new Map(cut_off ? [["cut off", "faint"]] : []));
  for (const { id, ranks, stragglers } of communicators) {
    const absent = new Set(stalls.filter((stall) => stall.communicator === id).flatMap((stall) => stall.absent_ranks));
    for (const { rank, process } of ranks) {
      if (absent.has(rank)) marks[process].set("never arrived", "bad");
      if (stragglers.includes(rank)) marks[process].set("straggler", "warn");
    }
  }
  for (const { process, ended } of hangs) if (!ended) marks[process].set("hung", "bad");
  return marks.map((own) => [...own]);
}
