// Queries the call tree, whose nodes are identified by their indices. A node's descendants follow it directly.

/** What each type of frame is called, and its name in `SPAN_COLOURS`. */
const FRAME_TYPES = {
  range: { kind: "range", colour: "range" },
  cpython: { kind: "Python", colour: "call" },
  native: { kind: "native code", colour: "wait" },
  operator: { kind: "operator", colour: "collective" },
  gpu: { kind: "GPU work", colour: "1" },
};

/**
 * @typedef {object} Frame
 * @property {FrameType | "root"} type
 * @property {string} kind What its type is called.
 * @property {string} colour Its name in `SPAN_COLOURS`.
 * @property {string} name
 * @property {string} location `file:line`, or as much of that as is known.
 * @property {string} label The name and the location.
 */

/** @type {Frame} */
const ROOT_FRAME = { type: "root", kind: "all processes", colour: "root", name: "All GPU work", location: "", label: "All GPU work" };

class Stacks {
  /** @param {Spans} spans */
  constructor(spans) {
    const { strings, frames, estimated } = spans.header.profile;
    const { nodeTime, nodeDepth } = spans.columns;
    this.spans = spans;
    this.estimated = estimated;
    this.time = nodeTime;
    this.depth = nodeDepth;
    this.count = nodeTime.length;
    /** @type {Frame[]} */
    this.frames = frames.map(([type, nameIndex, file, line]) => {
      const [name, location] = [strings[nameIndex] || "[unknown]", formatLocation(strings[file], line)];
      return { type, ...FRAME_TYPES[type], name, location, label: location ? `${name} (${location})` : name };
    });
    this.names = new Names(this.frames.map(({ label }) => label));
    /** -1 for the root. */
    this.parent = new Int32Array(this.count).fill(-1);
    /** The first node after its descendants. */
    this.after = new Int32Array(this.count).fill(this.count);
    /** The time that lies to its left in the graph. */
    this.start = new Float64Array(this.count);
    for (let node = 1; node < this.count; node++) {
      let [parent, sibling] = [node - 1, -1];
      for (; nodeDepth[parent] >= nodeDepth[node]; parent = this.parent[parent]) this.after[(sibling = parent)] = node;
      this.parent[node] = parent;
      this.start[node] = sibling < 0 ? this.start[parent] : this.start[sibling] + nodeTime[sibling];
    }
  }

  /** @param {number} node */
  frame(node) {
    return this.frames[this.spans.columns.nodeFrame[node]] ?? ROOT_FRAME;
  }

  /** Its GPU time and its share of all. @param {number} node */
  describeCost(node) {
    return `${mark(this.estimated, formatDuration(this.time[node]))} · ${this.describeShare(this.time[node])}`;
  }

  /** @param {number} time */
  describeShare(time) {
    return mark(this.estimated, formatPercent(time / this.time[0] || 0));
  }

  /** The node at a depth that covers a time. @param {number} depth @param {number} time */
  nodeAt(depth, time) {
    for (let node = 0; node < this.count && this.start[node] <= time; ) {
      if (time >= this.start[node] + this.time[node]) node = this.after[node];
      else if (this.depth[node] === depth) return node;
      else node++;
    }
    return undefined;
  }

  /** Its costliest child, or itself if it has none. @param {number} node */
  callee(node) {
    return this.after[node] > node + 1 ? node + 1 : node;
  }

  /** The next node to the left or right at its depth, or itself if there is none. @param {number} node @param {number} direction */
  neighbour(node, direction) {
    for (let other = node + direction; other > 0 && other < this.count; other += direction) {
      if (this.depth[other] === this.depth[node]) return other;
    }
    return node;
  }

  /** The nodes above it but the root, the nearest first. @param {number} node */
  callers(node) {
    const callers = [];
    for (let caller = this.parent[node]; caller > 0; caller = this.parent[caller]) callers.push(caller);
    return callers;
  }

  /** The kernels, copies and fills at or below it, the costliest first, each with its costliest node. @param {number} node */
  work(node) {
    /** @type {Map<Frame, { node: number, time: number }>} */
    const byFrame = new Map();
    for (let other = node; other < this.after[node]; other++) {
      if (this.frame(other).type !== "gpu") continue;
      const known = byFrame.get(this.frame(other)) ?? { node: other, time: 0 };
      if (this.time[other] > this.time[known.node]) known.node = other;
      known.time += this.time[other];
      byFrame.set(this.frame(other), known);
    }
    return [...byFrame.values()].sort((a, b) => b.time - a.time);
  }

  /** The longest span in the page that is linked to a stack through it. @param {number} node */
  longestSpan(node) {
    const { spans } = this;
    return spans.longest(spans.columns.nodeSpan.subarray(node, this.after[node]).filter((span) => span >= 0));
  }

  /** The nodes whose frames pass a test, in order. @param {(frame: Frame) => boolean} test */
  filter(test) {
    const [passes, { nodeFrame }] = [this.frames.map(test), this.spans.columns];
    const found = [];
    for (let node = 1; node < this.count; node++) if (passes[nodeFrame[node]]) found.push(node);
    return found;
  }

  /** The time of the stacks that pass through any of some nodes, which are in order. @param {number[]} nodes */
  timeOf(nodes) {
    let [time, covered] = [0, 0];
    for (const node of nodes) if (node >= covered) [time, covered] = [time + this.time[node], this.after[node]];
    return time;
  }
}
