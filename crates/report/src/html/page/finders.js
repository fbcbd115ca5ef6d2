// Finds what matches a query in each pane, and steps through it.

/** @typedef {{ count: number, place: number, note: string }} Tally `place` is that of the selection from 1 on, or 0. */

/** The attributes whose values a query in quotes may be, besides a span's name and its location. */
const IDENTIFYING_ATTRIBUTES = ["rocm.kernel.id", "rocm.operator"];

/** Finds spans by filters, by name, by a text attribute or by `file:line`, and steps through them in order of time. */
class SpanFinder {
  hint = "Search names and attributes";
  /** @type {number[]} */
  #found = [];

  /** @param {View} view */
  constructor(view) {
    this.view = view;
  }

  /** @param {Query} query */
  matching(query) {
    const { spans } = this.view;
    if (query.filters.size) {
      const tests = [...query.filters].map(([key, value]) =>
        (key === "name" || key === "type" ? (/** @type {number} */ span) => value === undefined || spans[key](span) === value : spans.hasAttribute(key, value)));
      return spans.filter((span) => tests.every((test) => test(span)));
    }
    const names = spans.header.strings.map(query.matches);
    const inAttributes = spans.hasText(query.matches, ...(query.whole ? IDENTIFYING_ATTRIBUTES : []));
    const line = /:(\d+)$/.exec(query.whole ?? query.part)?.[1];
    const inFile = spans.hasText((file) => query.matches(formatLocation(file, line)), "code.file.path");
    const isAtLocation = (/** @type {number} */ span) => inFile(span) && (!line || spans.attribute(span, "code.line.number") === Number(line));
    return spans.filter((span) => names[spans.columns.name[span]] || inAttributes(span) || isAtLocation(span));
  }

  /** @param {Query | undefined} query */
  find(query) {
    this.#found = query ? this.matching(query) : [];
    const matched = new Uint8Array(this.view.spans.count);
    for (const span of this.#found) matched[span] = 1;
    this.view.matched = query && matched;
  }

  longest() {
    return this.view.spans.longest(this.#found);
  }

  /** It starts from the selection, or else from the left edge. @param {number} direction */
  step(direction) {
    const [{ view }, found] = [this, this.#found];
    if (found.length === 0) return;
    const here = view.selected ?? firstAbove(view.spans.columns.start, view.from - 1) - 0.5;
    const next = direction > 0 ? firstAbove(found, here) : firstAbove(found, here - 0.25) - 1;
    view.reveal(found[(next + found.length) % found.length]);
  }

  /** @returns {Tally} */
  tally() {
    const { selected, matched } = this.view;
    return { count: this.#found.length, place: selected !== undefined && matched?.[selected] ? firstAbove(this.#found, selected) : 0, note: "" };
  }
}

/** Finds frames by name or by location, and steps through them from the costliest on. */
class FrameFinder {
  hint = "Search frames and files";
  /** @type {number[]} */
  #found = [];
  #share = "";

  /** @param {Flame} flame */
  constructor(flame) {
    this.flame = flame;
  }

  /** @param {Query | undefined} query */
  find(query) {
    const { flame } = this;
    const { stacks } = flame;
    flame.matched = query && stacks.filter(({ name, location, label }) => [name, location, label].some(query.matches));
    this.#found = [...(flame.matched ?? [])].sort((a, b) => stacks.time[b] - stacks.time[a]);
    this.#share = stacks.describeShare(stacks.timeOf(flame.matched ?? []));
  }

  /** @param {number} direction */
  step(direction) {
    const [{ count, place }, found] = [this.tally(), this.#found];
    if (count) this.flame.reveal(found[direction > 0 ? place % count : (Math.max(place - 1, 0) + count - 1) % count]);
  }

  /** @returns {Tally} */
  tally() {
    return { count: this.#found.length, place: this.#found.indexOf(this.flame.selected ?? -1) + 1, note: ` · ${this.#share}` };
  }
}
