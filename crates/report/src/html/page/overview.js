// The chart of the whole run, in which a drag chooses the stretch that the timeline shows.

class Overview {
  /** @param {View} view @param {Theme} theme */
  constructor(view, theme) {
    this.view = view;
    this.pen = new Pen("overview", theme);
    this.curve = Curve.ofShares(view.spans.header.utilisation, view.duration);
    this.pen.canvas.onpointerdown = (down) => this.#choose(down);
    this.pen.canvas.ondblclick = () => view.show(0, view.duration);
  }

  draw() {
    const { pen, view } = this;
    const { gpus } = view.spans.header.summary;
    const { width, duration } = view;
    pen.clear();
    pen.ruler(pen.ticks(0, duration, width));
    pen.box("grid", GUTTER, AXIS_HEIGHT + 2, width, 1);
    pen.chart(this.curve, 0, duration, width, AXIS_HEIGHT + 2, pen.height - AXIS_HEIGHT - 3);

    const left = GUTTER + (view.from / duration) * width;
    const right = Math.max(left + 1, GUTTER + (view.to / duration) * width);
    if (view.stretch < duration) {
      pen.box("veil", GUTTER, AXIS_HEIGHT, left - GUTTER, pen.height);
      pen.box("veil", right, AXIS_HEIGHT, GUTTER + width - right, pen.height);
      for (const x of [left - 2, right]) pen.box("ink", Math.round(x), AXIS_HEIGHT - 2, 2, pen.height);
    }

    const mark = gpus.some((gpu) => gpu.estimated) ? "~" : "";
    pen.text("faint", gpus.length > 1 ? `Utilisation of ${formatCount(gpus.length)} GPUs` : "GPU utilisation", 14, 24, GUTTER - 20);
    pen.text("ink", gpus.length ? mark + formatPercent(this.curve.share(0, duration)) : "–", 14, 48, GUTTER - 20, "600 20px");
    pen.box("line", GUTTER - 1, 0, 1, pen.height);
    pen.box("line", 0, pen.height - 1, pen.width, 1);
  }

  /** A drag inside the present stretch moves it, one outside draws another, and a click centres it. @param {PointerEvent} down */
  #choose(down) {
    const { view } = this;
    const timeOf = (/** @type {PointerEvent} */ event) => clamp((event.offsetX - GUTTER) / view.width, 0, 1) * view.duration;
    const [anchor, from, to] = [timeOf(down), view.from, view.to];
    const moves = anchor > from && anchor < to && view.stretch < view.duration / 2;
    if (down.button !== 0 || down.offsetX < GUTTER) return;
    drag(down, (event) => {
      const time = timeOf(event);
      if (moves) view.show(from + time - anchor, to + time - anchor);
      else view.show(Math.min(anchor, time), Math.max(anchor, time));
    }, (moved) => moved || view.pan(anchor - (from + to) / 2));
  }
}
