// What the reader is looking at in the flame graph: the stretch of GPU time, the selection and the matches of a search.

const FRAME_HEIGHT = 20;

class Flame extends Viewport {
  /** The nodes that the search finds, in order, while there is a search. @type {number[] | undefined} */
  matched;

  /** @param {Stacks} stacks @param {HTMLElement} scroller */
  constructor(stacks, scroller) {
    super(scroller, stacks.time[0]);
    this.stacks = stacks;
    this.height = (stacks.depth.reduce((deepest, depth) => Math.max(deepest, depth), 0) + 1) * FRAME_HEIGHT;
  }

  /** @param {number} node @returns {[number, number]} */
  extentOf(node) {
    return [this.stacks.start[node], this.stacks.start[node] + this.stacks.time[node]];
  }

  /** Selects a node, and moves and zooms no more than it takes to make it out. @param {number} node */
  reveal(node) {
    const { scroller, stacks } = this;
    const [start, end] = this.extentOf(node);
    const pixels = ((Math.min(end, this.to) - Math.max(start, this.from)) / this.interval) * this.width;
    if (pixels < 8) {
      const interval = clamp(this.interval, end - start, 10 * (end - start));
      this.show((start + end - interval) / 2, (start + end + interval) / 2);
    }
    const top = stacks.depth[node] * FRAME_HEIGHT;
    if (top < scroller.scrollTop || top + FRAME_HEIGHT > scroller.scrollTop + scroller.clientHeight) scroller.scrollTop = top - scroller.clientHeight / 2;
    this.select(node);
  }

  /** The canvas stays in place, and an empty element under it gives the scroll bar its length. */
  fitScroller() {
    byId("flame-spacer").style.height = `${Math.max(0, this.height - this.scroller.clientHeight)}px`;
  }
}
