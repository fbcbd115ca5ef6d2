// What the reader is looking at in the timeline: the interval of time, the selected span or stretch, and the matches of a search.

const AXIS_HEIGHT = 22;
/** The width of the column of names, which the style sheet sets to suit the window. */
let GUTTER = 0;

class View extends Viewport {
  /** The launch of the selected work, or the work of the selected launch. @type {number[]} */
  counterparts = [];
  /** The counterpart that was selected just before. @type {number | undefined} */
  cameFrom;
  /** The stretch of time that is selected instead of a span. @type {[number, number] | undefined} */
  stretch;
  /** One for each span that the search finds, while there is a search. @type {Uint8Array | undefined} */
  matched;

  /** @param {Layout} layout @param {HTMLElement} scroller */
  constructor(layout, scroller) {
    super(scroller, layout.spans.header.duration);
    this.layout = layout;
    this.spans = layout.spans;
    this.#showFirst();
  }

  get gutter() {
    return GUTTER;
  }

  /** The times of the selected span or stretch. */
  get selectedExtent() {
    return this.selected === undefined ? this.stretch : this.extentOf(this.selected);
  }

  /** @param {number | undefined} span @param {number | undefined} previous */
  select(span, previous = span === this.selected ? this.cameFrom : this.selected) {
    this.counterparts = span === undefined ? [] : this.spans.counterparts(span);
    this.cameFrom = this.counterparts.find((other) => other === previous);
    this.stretch = undefined;
    super.select(span);
  }

  /** @param {[number, number] | undefined} stretch */
  selectStretch(stretch) {
    const [from, to] = (stretch ?? []).map((time) => Math.round(clamp(time, 0, this.duration)));
    [this.counterparts, this.cameFrom, this.stretch] = [[], undefined, from < to ? [from, to] : undefined];
    super.select(undefined);
  }

  /** Goes from work to its launch, and from a launch back to that work or else to its first. */
  cross() {
    const other = this.cameFrom ?? this.counterparts.at(0);
    if (other !== undefined) this.reveal(other);
  }

  /** Selects the next span in the row, or else the first in sight. @param {number} direction */
  stepSideways(direction) {
    if (this.selected === undefined) this.stepDown(1);
    else this.reveal(this.layout.neighbour(this.selected, direction));
  }

  /** Selects a span in the row below or above, or else the first in sight. Without any, it scrolls. @param {number} direction */
  stepDown(direction) {
    const { selected, layout, scroller, from, to } = this;
    const span = selected === undefined
      ? layout.spanBeyond(scroller.scrollTop, 1, from, from, to)
      : layout.spanBeyond(layout.topOf(selected), direction, clamp(this.extentOf(selected)[0], from, to), from, to);
    if (span === undefined) scroller.scrollTop += direction * 2 * ROW_HEIGHT;
    else this.reveal(span);
  }

  /** Folds or unfolds the selected span's process. Without a selection, it does so with all. */
  toggleFolding() {
    const { groups } = this.layout;
    const chosen = this.selected === undefined ? groups : [groups[this.layout.laneOf(this.selected).process]];
    const folds = !chosen.some((group) => group.folded);
    this.fold(chosen, () => folds);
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
    this.fold([this.layout.groups[this.layout.laneOf(span).process]], () => false);
    const top = this.layout.topOf(span);
    const room = this.scroller.clientHeight - AXIS_HEIGHT;
    if (top < this.scroller.scrollTop || top + ROW_HEIGHT > this.scroller.scrollTop + room) this.scroller.scrollTop = top - room / 2;
    this.select(span);
  }

  /** Scrolls to a process. @param {number} process */
  visit(process) {
    const group = this.layout.groups[process];
    this.fold([group], () => false);
    this.scroller.scrollTop = group.top;
    if (group.from < group.to && (group.to < this.from || group.from > this.to)) this.frame(group.from, group.to, 0.02);
  }

  /** @param {GroupTrack[]} groups @param {(group: GroupTrack) => boolean} isFolded */
  fold(groups, isFolded) {
    const changing = groups.filter((group) => group.folded !== isFolded(group));
    if (changing.length === 0) return;
    for (const group of changing) group.folded = !group.folded;
    this.layout.arrange();
    this.fitScroller();
    this.onchange();
  }

  /** The canvas stays in place, and an empty element under it gives the scroll bar its length. */
  fitScroller() {
    GUTTER = parseInt(getComputedStyle(this.scroller).getPropertyValue("--gutter"));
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
