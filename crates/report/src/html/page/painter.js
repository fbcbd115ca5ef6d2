// Drawing on a canvas in CSS pixels and the theme's colours: what the timeline and the overview share.

const NO_NAMES = new Names([]);

class Painter {
  width = 0;
  height = 0;
  #font = "";

  /** @param {string} id @param {Theme} theme */
  constructor(id, theme) {
    this.canvas = /** @type {HTMLCanvasElement} */ (byId(id));
    this.context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d", { alpha: false }));
    this.theme = theme;
  }

  /** Begins a frame, at the canvas's present size. */
  clear() {
    const { canvas, context } = this;
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    const [width, height] = [this.width, this.height].map((length) => Math.round(length * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) [canvas.width, canvas.height] = [width, height];
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.textBaseline = "middle";
    context.imageSmoothingEnabled = false;
    this.#font = "";
    this.box("paper", 0, 0, this.width, this.height);
  }

  /** @param {string} colour @param {number} x @param {number} y @param {number} width @param {number} height */
  box(colour, x, y, width, height) {
    this.context.fillStyle = this.theme.colour(colour);
    this.context.fillRect(x, y, width, height);
  }

  /**
   * Writes as much of `text` as fits into `room`, and returns the width that it took.
   * @param {string} colour @param {string} text @param {number} x @param {number} y @param {number} room @param {string} [font]
   * @param {Names} names Those that it should not be mistaken for.
   */
  text(colour, text, x, y, room, font = "12px", names = NO_NAMES) {
    const { context } = this;
    if (!(room > 0)) return 0;
    if (font !== this.#font) context.font = `${(this.#font = font)} ${this.theme.family}`;
    // No letter is narrower than this, so a huge name need not be measured.
    let length = Math.min(text.length, Math.ceil(room / 2));
    let shown = printable(names.cut(text, length));
    let width = context.measureText(shown).width;
    for (; width > room; width = context.measureText(shown).width) {
      length = Math.min(length - 1, Math.floor((length * room) / width));
      if (length < 3) return 0;
      shown = printable(names.cut(text, length));
    }
    context.fillStyle = this.theme.colour(colour);
    context.fillText(shown, x, y);
    return width;
  }

  /**
   * Round times between two, each with its place and its label.
   * @param {number} from @param {number} to @param {number} width
   */
  ticks(from, to, width) {
    const least = ((to - from) * (to - from < to / 1e4 ? 130 : 90)) / width;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max(1, power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10));
    const ticks = [];
    for (let tick = Math.ceil(from / step); tick * step < to && ticks.length < width; tick++) {
      ticks.push({ x: Math.round(GUTTER + ((tick * step - from) / (to - from)) * width), label: formatMoment(tick * step, step, to) });
    }
    return ticks;
  }

  /** @param {{ x: number, label: string }[]} ticks */
  ruler(ticks) {
    this.box("paper", 0, 0, this.width, AXIS_HEIGHT);
    for (const { x, label } of ticks) {
      this.box("line", x, 5, 1, AXIS_HEIGHT - 5);
      if (x + 6.5 * label.length < this.width) this.text("faint", label, x + 5, AXIS_HEIGHT / 2 + 1, 130, "11px");
    }
  }

  /** A triangle above each place at which something slow began, however thin that is. @param {number[]} places @param {number} top */
  flags(places, top) {
    this.context.fillStyle = this.theme.colour("warn");
    for (const x of new Set(places.map(Math.round))) this.context.fill(new Path2D(`M${x - 5} ${top} h10 l-5 8 z`));
  }

  /**
   * A chart of utilisation between two times, beside the gutter.
   * @param {Curve} curve @param {number} from @param {number} to @param {number} width @param {number} top @param {number} height
   */
  chart(curve, from, to, width, top, height) {
    const { context } = this;
    const [step, bottom] = [4, top + height];
    const outline = new Path2D();
    let y = NaN;
    for (let x = 0; x < width; x += step) {
      const next = Math.round(bottom - height * curve.share(from + (x / width) * (to - from), from + ((x + step) / width) * (to - from))) - 0.5;
      if (next === y) continue;
      if (x > 0) outline.lineTo(GUTTER + x, y);
      outline.lineTo(GUTTER + x, (y = next));
    }
    outline.lineTo(GUTTER + width, y);
    context.strokeStyle = this.theme.colour("accent");
    context.lineWidth = 1;
    context.stroke(outline);
    outline.lineTo(GUTTER + width, bottom);
    outline.lineTo(GUTTER, bottom);
    context.fillStyle = this.theme.colour("wash");
    context.fill(outline);
  }
}
