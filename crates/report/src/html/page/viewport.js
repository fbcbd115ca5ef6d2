// What the timeline and the flame graph share: the interval of nanoseconds that is in view, and the selection.

const MIN_INTERVAL = 50;

class Viewport {
  from = 0;
  /** @type {number | undefined} */
  selected;
  onchange = () => {};
  onselect = () => {};

  /** @param {HTMLElement} scroller @param {number} duration */
  constructor(scroller, duration) {
    this.scroller = scroller;
    this.duration = Math.max(duration, MIN_INTERVAL);
    this.to = this.duration;
  }

  /** The width on the left that shows no time. */
  get gutter() {
    return 0;
  }

  get interval() {
    return this.to - this.from;
  }

  /** The width of the part that shows time. */
  get width() {
    return Math.max(1, this.scroller.clientWidth - this.gutter);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + ((x - this.gutter) / this.width) * this.interval;
  }

  /** Shows as much of an interval as lies within the whole, at the same scale if it can. @param {number} from @param {number} to */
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

  /** @param {number | undefined} item */
  select(item) {
    this.selected = item;
    this.onselect();
    this.onchange();
  }

  /** Where something that can be selected begins and ends. @param {number} _item @returns {[number, number]} */
  extentOf(_item) {
    return [0, this.duration];
  }

  /** The selection if it shows, or else the middle. */
  #focus() {
    const [start, end] = this.selected === undefined ? [NaN, NaN] : this.extentOf(this.selected);
    const middle = (start + end) / 2;
    return middle > this.from && middle < this.to ? middle : (this.from + this.to) / 2;
  }
}
