// How long each GPU was busy, whichever processes its work came from.

class Gpu {
  /** The processes that use it. @type {Set<number>} */
  processes = new Set();
  /** For each of them whose spans are a sample, the busy time from its metrics. @type {Curve[]} */
  #estimates = [];
  /** The work of the others, and all work that is in the page. @type {Record<"complete" | "all", number[]>} */
  #work = { complete: [], all: [] };
  /** @type {Partial<Record<"complete" | "all", Curve>>} */
  #curves = {};

  /** @param {string} id @param {string} host @param {GpuInfo | undefined} info @param {Columns} columns */
  constructor(id, host, info, columns) {
    this.id = id;
    this.host = host;
    this.title = `GPU ${info?.index ?? id}`;
    this.index = info?.index ?? Infinity;
    this.model = info?.model || info?.arch || "";
    this.columns = columns;
  }

  get isSampled() {
    return this.#estimates.length > 0;
  }

  /** @param {number} process @param {number[]} work @param {Curve | undefined} estimate */
  add(process, work, estimate) {
    this.processes.add(process);
    this.#work.all = this.#work.all.concat(work);
    if (estimate) this.#estimates.push(estimate);
    else this.#work.complete = this.#work.complete.concat(work);
  }

  /** The time in an interval that any work covered. @param {number} from @param {number} to */
  busy(from, to) {
    const share = [this.#curve("complete"), ...this.#estimates].reduce((sum, curve) => sum + curve.share(from, to), 0);
    return Math.max(Math.min(share, 1) * (to - from), this.isSampled ? this.seenBusy(from, to) : 0);
  }

  /** The time in an interval that the page's spans cover. @param {number} from @param {number} to */
  seenBusy(from, to) {
    return this.#curve("all").share(from, to) * (to - from);
  }

  /** @param {"complete" | "all"} which */
  #curve(which) {
    return (this.#curves[which] ??= Curve.ofSpans(this.#work[which].sort((a, b) => a - b), this.columns));
  }
}
