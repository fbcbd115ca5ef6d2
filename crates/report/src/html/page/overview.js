// The chart of the whole run, in which a drag chooses the interval that the timeline shows.

class Overview {
  /** @param {View} view @param {Theme} theme */
  constructor(view, theme) {
    this.view = view;
    this.painter = new Painter("overview", theme);
    this.curve = Curve.ofShares(view.spans.header.utilisation, view.duration);
    this.painter.canvas.onpointerdown = (down) => this.#choose(down);
    this.painter.canvas.ondblclick = () => view.show(0, view.duration);
  }

  draw() {
    const { painter, view } = this;
    const { gpus } = view.spans.header.summary;
    const { width, duration } = view;
    painter.clear();
    painter.ruler(painter.ticks(0, duration, width));
    painter.box("grid", GUTTER, AXIS_HEIGHT + 2, width, 1);
    painter.chart(this.curve, 0, duration, width, AXIS_HEIGHT + 2, painter.height - AXIS_HEIGHT - 3);

    const left = GUTTER + (view.from / duration) * width;
    const right = Math.max(left + 1, GUTTER + (view.to / duration) * width);
    if (view.interval < duration) {
      painter.box("veil", GUTTER, AXIS_HEIGHT, left - GUTTER, painter.height);
      painter.box("veil", right, AXIS_HEIGHT, GUTTER + width - right, painter.height);
      for (const x of [left - 2, right]) painter.box("ink", Math.round(x), AXIS_HEIGHT - 2, 2, painter.height);
    }

    painter.flags(view.spans.slow.map(({ extent }) => GUTTER + (extent[0] / duration) * width), AXIS_HEIGHT);

    const mark = gpus.some((gpu) => gpu.estimated) ? "~" : "";
    painter.text("faint", gpus.length > 1 ? `${formatCount(gpus.length)} GPUs busy` : "GPU busy", 14, 24, GUTTER - 20);
    painter.text("ink", gpus.length ? mark + formatPercent(this.curve.share(0, duration)) : "–", 14, 48, GUTTER - 20, "600 20px");
    painter.box("line", GUTTER - 1, 0, 1, painter.height);
    painter.box("line", 0, painter.height - 1, painter.width, 1);
  }

  /** A drag inside the present interval moves it, one outside draws another, and a click centres it. @param {PointerEvent} down */
  #choose(down) {
    const { view } = this;
    const timeOf = (/** @type {PointerEvent} */ event) => clamp((event.offsetX - GUTTER) / view.width, 0, 1) * view.duration;
    const [anchor, from, to] = [timeOf(down), view.from, view.to];
    const moves = anchor > from && anchor < to && view.interval < view.duration / 2;
    if (down.button !== 0 || down.offsetX < GUTTER) return;
    drag(down, (event) => {
      const time = timeOf(event);
      if (moves) view.show(from + time - anchor, to + time - anchor);
      else view.show(Math.min(anchor, time), Math.max(anchor, time));
    }, (moved) => moved || view.pan(anchor - (from + to) / 2));
  }
}
