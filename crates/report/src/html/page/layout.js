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
 * @typedef {Band & { kind: "lane", rows: Row[], onGpu: boolean }} LaneTrack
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

  /** @param {Spans} spans */
  constructor(spans) {
    const { header, columns } = spans;
    this.spans = spans;
    this.rowOf = new Uint8Array(spans.count);
    /** @type {LaneTrack[]} */
    this.lanes = header.lanes.map(({ process, gpu, title }) => ({ kind: "lane", top: 0, height: 0, title, process, rows: [], onGpu: gpu !== "" }));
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

    const gpus = new Map(header.summary.gpus.map((gpu) => [`${gpu.host}\n${gpu.id}`, gpu]));
    this.groups.forEach((group, process) => {
      this.#all.push(group);
      const infoOf = (/** @type {string} */ id) => gpus.get(`${header.summary.processes[process].host}\n${id}`);
      const order = (/** @type {string} */ id) => (id ? infoOf(id)?.index ?? gpus.size : -1);
      for (const [id, place] of [...places[process]].sort(([a], [b]) => order(a) - order(b))) {
        const [info, estimate] = [infoOf(id), estimates.get(place)];
        if (id) {
          this.#all.push({
            kind: "gpu", top: 0, height: GPU_HEIGHT, title: `GPU ${info?.index ?? id}`, note: info?.model || info?.arch || "",
            process, curve: estimate ?? Curve.ofSpans(place.work, columns), estimated: estimate !== undefined,
          });
        }
        for (const lane of place.lanes) {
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
    if (!row) return undefined;
    const { start, end } = this.spans.columns;
    const next = firstAbove(row.maxEnd, time);
    const distance = (/** @type {number} */ span) => Math.max(start[span] - time, time - end[span]);
    const near = row.spans.slice(Math.max(0, next - 1), next + 1).filter((span) => distance(span) <= slack);
    return near.sort((a, b) => distance(a) - distance(b)).at(0);
  }

  /** The span `step` positions further in the same row. @param {number} span @param {number} step */
  neighbour(span, step) {
    const { spans } = this.laneOf(span).rows[this.rowOf[span]];
    return spans[firstAbove(spans, span) - 1 + step] ?? span;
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
