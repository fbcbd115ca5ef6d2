// What the reader is looking at: the interval of time, the selection and the matches of a search.

/** The width of the column of names and the height of the time axis. */
const [GUTTER, AXIS_HEIGHT] = [176, 22];
const MIN_INTERVAL = 50;

class View {
  from = 0;
  to = 1;
  /** @type {number | undefined} */
  selected;
  /** The launch of the selected work, or the work of the selected launch. @type {number[]} */
  counterparts = [];
  /** One for each span that the search finds, while there is a search. @type {Uint8Array | undefined} */
  matched;
  onchange = () => {};
  onselect = () => {};

  /** @param {Layout} layout @param {HTMLElement} scroller */
  constructor(layout, scroller) {
    this.layout = layout;
    this.spans = layout.spans;
    this.scroller = scroller;
    this.duration = Math.max(this.spans.header.duration, MIN_INTERVAL);
    this.#showFirst();
  }

  get interval() {
    return this.to - this.from;
  }

  /** The width of the part that shows time. */
  get width() {
    return Math.max(1, this.scroller.clientWidth - GUTTER);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + ((x - GUTTER) / this.width) * this.interval;
  }

  /** Shows as much of an interval as lies within the run, at the same scale if it can. @param {number} from @param {number} to */
  show(from, to) {
    const interval = clamp(to - from, MIN_INTERVAL, this.duration);
    this.from = clamp((from + to - interval) / 2, 0, this.duration - interval);
    this.to = this.from + interval;
    this.onchange();
  }

  /** Shows an interval with some room around it. @param {number} from @param {number} to @param {number} room */
  frame(from, to, room = 0.25) {
    this.show(from - (to - from) * room, to + (to - from) * room);
  }

  /** @param {number} factor Above 1 to zoom in. @param {number} [time] What stays in place. */
  zoom(factor, time = this.#focus()) {
    const interval = clamp(this.interval / factor, MIN_INTERVAL, this.duration);
    const from = time - ((time - this.from) / this.interval) * interval;
    this.show(from, from + interval);
  }

  /** @param {number} time */
  pan(time) {
    this.show(this.from + time, this.to + time);
  }

  /** @param {number | undefined} span */
  select(span) {
    this.selected = span;
    this.counterparts = span === undefined ? [] : this.spans.counterparts(span);
    this.onselect();
    this.onchange();
  }

  /** Selects a span, and moves and zooms no more than it takes to make it out. @param {number} span */
  reveal(span) {
    const { start, end } = this.spans.columns;
    const length = Math.max(this.spans.duration(span), MIN_INTERVAL);
    const interval = (length / this.interval) * this.width < 3 ? length * 40 : this.interval;
    const isInSight = end[span] > this.from && start[span] < this.to && (length > interval / 2 || start[span] >= this.from && end[span] <= this.to);
    if (interval !== this.interval || !isInSight) {
      const from = start[span] - Math.max(interval - length, interval / 5) / 2;
      this.show(from, from + interval);
    }
    this.fold(this.layout.groups[this.layout.laneOf(span).process], false);
    const top = this.layout.topOf(span);
    const room = this.scroller.clientHeight - AXIS_HEIGHT;
    if (top < this.scroller.scrollTop || top + ROW_HEIGHT > this.scroller.scrollTop + room) this.scroller.scrollTop = top - room / 2;
    this.select(span);
  }

  /** Scrolls to a process. @param {number} process */
  visit(process) {
    const group = this.layout.groups[process];
    this.fold(group, false);
    this.scroller.scrollTop = group.top;
    if (group.from < group.to && (group.to < this.from || group.from > this.to)) this.frame(group.from, group.to, 0.02);
  }

  /** @param {GroupTrack} group @param {boolean} folded */
  fold(group, folded) {
    if (group.folded === folded) return;
    group.folded = folded;
    this.layout.arrange();
    this.fitScroller();
    this.onchange();
  }

  /** The canvas stays in place, and an empty element under it gives the scroll bar its length. */
  fitScroller() {
    byId("spacer").style.height = `${Math.max(0, this.layout.height + AXIS_HEIGHT - this.scroller.clientHeight)}px`;
  }

  /** The selected span if it shows, or else the middle. */
  #focus() {
    const { start, end } = this.spans.columns;
    const middle = this.selected === undefined ? NaN : (start[this.selected] + end[this.selected]) / 2;
    return middle > this.from && middle < this.to ? middle : (this.from + this.to) / 2;
  }

  /** A folder may hold runs that are days apart. Then the last is shown, and not mostly the gaps. */
  #showFirst() {
    const [first, last] = this.spans.header.covered;
    const groups = this.layout.groups.filter((group) => group.from < group.to).sort((a, b) => b.to - a.to);
    let from = groups[0]?.from ?? first;
    for (const group of groups) if (group.to >= from) from = Math.min(from, group.from);
    const isApart = groups.some((group) => group.to < from) && groups[0].to - from < (last - first) / 20;
    if (isApart) this.frame(from, groups[0].to, 0.02);
    else this.show(first, last);
    this.fitScroller();
    if (isApart) this.scroller.scrollTop = groups[0].top;
  }
}
