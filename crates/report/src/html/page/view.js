// What the reader is looking at in the timeline: the interval of time, the selection and the matches of a search.

/** The width of the column of names and the height of the time axis. */
const [GUTTER, AXIS_HEIGHT] = [176, 22];

class View extends Viewport {
  /** The launch of the selected work, or the work of the selected launch. @type {number[]} */
  counterparts = [];
  /** One for each span that the search finds, while there is a search. @type {Uint8Array | undefined} */
  matched;

  /** @param {Layout} layout @param {HTMLElement} scroller */
  constructor(layout, scroller) {
    super(scroller, layout.spans.header.duration, GUTTER);
    this.layout = layout;
    this.spans = layout.spans;
    this.#showFirst();
  }

  /** @param {number | undefined} span */
  select(span) {
    this.counterparts = span === undefined ? [] : this.spans.counterparts(span);
    super.select(span);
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

  /** @param {number} span @returns {[number, number]} */
  extentOf(span) {
    return [this.spans.columns.start[span], this.spans.columns.end[span]];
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
