// Keeps what the reader is looking at in the URL's fragment, for reloading, for sharing, and for Back and Forward.

/** Browsers refuse to change the history much more often than once in so many milliseconds. */
const SAVE_INTERVAL = 120;

/**
 * @typedef {object} Parameter
 * @property {string} key
 * @property {() => string} get
 * @property {(text: string) => unknown} set It is given any text at all, and ignores what makes no sense.
 * @property {"run" | "never"} [entry] Whether a run of changes shares an entry of the history, or none makes one. By default each does.
 */

class Address {
  /** The values that the URL stands for. @type {string[]} */
  #saved = [];
  /** The parameter whose run of changes made the present entry. @type {Parameter | undefined} */
  #running;
  #isResting = false;

  /** The present values are the defaults, which the URL leaves out. @param {Parameter[]} parameters In the order in which to set them. */
  constructor(parameters) {
    this.parameters = parameters;
    this.defaults = this.#values();
    this.#saved = this.defaults;
    addEventListener("popstate", () => this.#restore());
    if (location.hash) this.#restore();
  }

  get isSaved() {
    return this.#changed().length === 0;
  }

  /** Call it after any change. */
  save() {
    const changed = this.#isResting ? [] : this.#changed();
    if (changed.length === 0) return;
    this.#saved = this.#values();
    const pairs = this.parameters.flatMap(({ key }, index) => (this.#saved[index] === this.defaults[index] ? [] : [[key, this.#saved[index]]]));
    const notable = changed.filter(({ entry }) => entry !== "never");
    const isNewEntry = notable.some((parameter) => parameter !== this.#running);
    if (isNewEntry) this.#running = notable.length === 1 && notable[0].entry === "run" ? notable[0] : undefined;
    this.#isResting = true;
    setTimeout(() => ((this.#isResting = false), this.save()), SAVE_INTERVAL);
    history[isNewEntry ? "pushState" : "replaceState"](null, "", `#${new URLSearchParams(pairs)}`);
  }

  #restore() {
    const given = new URLSearchParams(location.hash.slice(1));
    this.parameters.forEach(({ key, get, set }, index) => {
      if (given.get(key) === get()) return;
      // The default comes first, and stays if the value is refused.
      for (const text of [this.defaults[index], given.get(key)]) if (text !== null && text !== get()) set(text);
    });
    [this.#saved, this.#running] = [this.#values(), undefined];
  }

  #values() {
    return this.parameters.map(({ get }) => get());
  }

  #changed() {
    return this.parameters.filter(({ get }, index) => get() !== this.#saved[index]);
  }
}

/** Whole numbers with dashes between them, or none if the text is anything else. @param {string} text */
function parseNumbers(text) {
  const parts = text.split("-");
  return parts.every((part) => /^\d{1,18}$/.test(part)) ? parts.map(Number) : [];
}

/** @param {number[]} [numbers] */
const joinNumbers = (numbers = []) => numbers.map(Math.round).join("-");

/** @param {string} text @param {number} duration @returns {[number, number] | undefined} */
function parseInterval(text, duration) {
  const [from, to] = parseNumbers(text);
  return from < Math.min(to, duration) ? [from, Math.min(to, duration)] : undefined;
}

/** All that the URL holds. @param {Stage} stage @param {Search} search @param {Tabs} tabs @returns {Parameter[]} */
function pageParameters(stage, search, tabs) {
  const { view, flame } = stage;
  const { spans, layout } = view;
  const { start } = spans.columns;
  // A span is named by its start and its place among those that start then, which hold in a page of another part of the run.
  const firstAt = (/** @type {number} */ time) => firstAbove(start, time - 0.5);
  const nameSpan = (/** @type {number | undefined} */ span) => (span === undefined ? "" : joinNumbers([start[span], span - firstAt(start[span])]));
  const parseSpan = (/** @type {string} */ text) => {
    const [time, place] = parseNumbers(text);
    return start[firstAt(time) + place] === time && place >= 0 ? firstAt(time) + place : undefined;
  };
  /** @type {(prefix: string, pane: Viewport) => Parameter[]} */
  const ofViewport = (prefix, pane) => [
    {
      key: `${prefix}zoom`, entry: "run", get: () => joinNumbers([pane.from, pane.to]),
      set: (text) => pane.show(...(parseInterval(text, pane.duration) ?? [pane.from, pane.to])),
    },
    { key: `${prefix}scroll`, entry: "never", get: () => joinNumbers([pane.scroller.scrollTop]), set: (text) => (pane.scroller.scrollTop = parseNumbers(text)[0] ?? 0) },
  ];
  return [
    { key: "view", get: () => (stage.front === flame ? "flame" : "timeline"), set: (text) => stage.show(text === "flame" ? flame : text === "timeline" ? view : stage.front) },
    { key: "tab", get: () => tabs.selected, set: (text) => tabs.select(text) },
    { key: "search", entry: "run", get: () => search.text, set: (text) => search.find(text) },
    {
      key: "collapsed", get: () => joinNumbers(layout.groups.filter((group) => group.folded).map((group) => group.process)),
      set: (text) => {
        const collapsed = new Set(parseNumbers(text));
        view.fold(layout.groups, (group) => collapsed.has(group.process));
      },
    },
    { key: "span", get: () => nameSpan(view.selected), set: (text) => view.select(parseSpan(text)) },
    { key: "from", get: () => nameSpan(view.cameFrom), set: (text) => view.select(view.selected, parseSpan(text) ?? -1) },
    { key: "stretch", entry: "run", get: () => joinNumbers(view.stretch), set: (text) => view.selected === undefined && view.selectStretch(parseInterval(text, view.duration)) },
    ...ofViewport("", view),
    { key: "frame", get: () => String(flame.selected ?? ""), set: (text) => flame.select(parseNumbers(text).find((node) => node < flame.stacks.count)) },
    ...ofViewport("flame-", flame),
  ];
}
