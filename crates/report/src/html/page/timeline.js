// Draws the lanes that are in sight, and the selection.

/** How many of a launch's kernels get an arrow. */
const MAX_ARROWS = 64;

class Timeline {
  /** In the last frame: the width that showed time, and what turns a height in the layout into one on the canvas. */
  width = 1;
  offset = 0;
  /** One line of pixels for each row in sight, which is then stretched to the row's height. */
  #lines = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

  /** @param {View} view @param {Theme} theme */
  constructor(view, theme) {
    this.view = view;
    this.painter = new Painter("timeline", theme);
    this.raster = new Raster(view, theme);
  }

  draw() {
    const { painter, view } = this;
    painter.clear();
    this.width = view.width;
    this.offset = AXIS_HEIGHT - Math.round(view.scroller.scrollTop);
    const tracks = view.layout.between(AXIS_HEIGHT - this.offset, painter.height - this.offset);
    const ticks = painter.ticks(view.from, view.to, this.width);
    for (const { x } of ticks) painter.box("grid", x, 0, 1, painter.height);
    this.#rows(tracks.filter((track) => track.kind === "lane"));
    this.#uncovered();
    painter.box("line", GUTTER - 1, 0, 1, painter.height);
    for (const track of tracks) {
      const top = track.top + this.offset;
      if (track.kind === "group") this.#group(track, top);
      else if (track.kind === "gpu") this.#gpu(track, top);
      else painter.text("faint", track.title, track.gpu ? 40 : 28, top + LANE_PADDING + ROW_HEIGHT / 2, GUTTER - (track.gpu ? 44 : 32));
      painter.box(track.kind === "group" ? "line" : "grid", 0, top + track.height - 1, painter.width, 1);
    }
    const slow = view.spans.slow.filter(({ extent }) => extent[1] >= view.from && extent[0] <= view.to);
    this.#clipped(() => {
      for (const { span } of slow) if (span !== undefined) this.#outline(this.boxOf(span), "warn", 2);
      this.#selection();
    });
    painter.ruler(ticks);
    this.#clipped(() => {
      this.#stretch();
      const places = slow.map(({ extent }) => extent.map((time) => this.#x(time)));
      for (const [left, right] of places) painter.box("warn", left, AXIS_HEIGHT - 4, right - left, 3);
      painter.flags(places.map(([left]) => Math.max(left, GUTTER + 5)), AXIS_HEIGHT - 9);
    });
    painter.text("faint", `${formatDuration(view.interval)} in view`, 14, AXIS_HEIGHT / 2 + 1, GUTTER - 20, "11px");
    painter.box("line", 0, AXIS_HEIGHT - 1, painter.width, 1);
  }

  /** Where a span was last drawn, cut to a little more than the canvas. @param {number} span */
  boxOf(span) {
    const { start, end } = this.view.spans.columns;
    const [left, right] = [this.#x(start[span]), this.#x(end[span])];
    return { left, right, top: this.view.layout.topOf(span) + this.offset, height: ROW_HEIGHT - 1 };
  }

  /** @param {number} time */
  #x(time) {
    return GUTTER + clamp(((time - this.view.from) / this.view.interval) * this.width, -this.width, 2 * this.width);
  }

  /** @param {LaneTrack[]} lanes */
  #rows(lanes) {
    const { painter, view } = this;
    const rows = lanes
      .flatMap((lane) => lane.rows.map((row, index) => ({ row, top: lane.top + this.offset + LANE_PADDING + index * ROW_HEIGHT })))
      .filter(({ top }) => top > 0 && top < painter.height);
    if (rows.length === 0) return;
    const width = Math.ceil(this.width * devicePixelRatio);
    const image = new ImageData(width, rows.length);
    const pixels = new Uint32Array(image.data.buffer);
    const labelled = rows.flatMap(({ row }, index) => this.raster.paint(row, pixels.subarray(index * width, (index + 1) * width)));
    const { canvas } = this.#lines;
    if (canvas.width !== width || canvas.height < rows.length) [canvas.width, canvas.height] = [width, rows.length];
    this.#lines.putImageData(image, 0, 0);
    rows.forEach(({ top }, index) => painter.context.drawImage(canvas, 0, index, width, 1, GUTTER, top, this.width, ROW_HEIGHT - 1));
    for (const span of labelled) {
      const { left, right, top } = this.boxOf(span);
      const x = Math.max(left, GUTTER) + 4;
      const colour = view.matched && !view.matched[span] ? "faint" : "ink";
      const [y, room, slowness] = [top + ROW_HEIGHT / 2, Math.min(right, painter.width) - x - 3, view.spans.slownessOf.get(span)];
      const taken = painter.text(colour, view.spans.label(span), x, y, room, "11px", view.spans.names) + 8;
      if (slowness) painter.text(colour, describeSlowness(slowness), x + taken, y, room - taken, "600 11px");
    }
  }

  /** Greys out the intervals whose spans the page has no room for. */
  #uncovered() {
    const { painter, view } = this;
    const [first, last] = view.spans.header.covered;
    for (const [from, to] of [[0, first], [last, view.spans.header.duration]]) {
      const [left, right] = [from, to].map((time) => clamp(this.#x(time), GUTTER, painter.width));
      painter.box("hover", left, 0, right - left, painter.height);
      painter.text("faint", "Not in this page", left + 10, painter.height - 14, right - left - 20);
    }
  }

  /** @param {GroupTrack} group @param {number} top */
  #group(group, top) {
    const { painter } = this;
    const y = top + GROUP_HEIGHT / 2;
    painter.box("shade", 0, top, painter.width, group.height);
    painter.text("faint", group.folded ? "▸" : "▾", 14, y, 20);
    let x = 28 + painter.text("ink", group.title, 28, y, 400, "600 12px") + 10;
    x += painter.text("faint", group.note, x, y, 400) + 12;
    for (const [word, colour] of group.marks) x += painter.text(colour, word, x, y, 200, "600 12px") + 12;
  }

  /** @param {GpuTrack} gpu @param {number} top */
  #gpu(gpu, top) {
    const { painter, view } = this;
    const [first, last] = gpu.estimated ? [0, Infinity] : view.spans.header.covered;
    const [from, to] = [Math.max(view.from, first), Math.min(view.to, last)];
    const x = 36 + painter.text("ink", gpu.title, 28, top + 12, 66, "600 12px");
    if (from < to) {
      const share = `${gpu.estimated ? "~" : ""}${Math.round(100 * gpu.curve.share(from, to))}%`;
      painter.text("accent", GUTTER - x > 70 ? `${share} busy` : share, x, top + 12, GUTTER - x - 4);
    }
    painter.text("faint", gpu.note, 28, top + 27, GUTTER - 34, "11px");
    painter.chart(gpu.curve, view.from, view.to, this.width, top + 5, GPU_HEIGHT - 7);
  }

  /** Keeps a drawing out of the column of names. @param {() => void} draw */
  #clipped(draw) {
    const { context, width, height } = this.painter;
    context.save();
    context.beginPath();
    context.rect(GUTTER, 0, width, height);
    context.clip();
    draw();
    context.restore();
  }

  /** @param {ReturnType<Timeline["boxOf"]>} box @param {string} colour @param {number} weight */
  #outline({ left, right, top, height }, colour, weight) {
    const { context, theme } = this.painter;
    context.strokeStyle = context.fillStyle = theme.colour(colour);
    context.lineWidth = weight;
    context.strokeRect(Math.floor(left) - weight / 2, top - weight / 2, Math.max(1, Math.round(right - left)) + weight, height + weight);
  }

  #stretch() {
    const { painter, view } = this;
    if (!view.stretch) return;
    const [left, right] = view.stretch.map((time) => Math.round(this.#x(time)));
    painter.box("wash", left, 0, right - left, painter.height);
    for (const x of [left, right]) painter.box("accent", x, 0, 1, painter.height);
  }

  #selection() {
    const { selected, counterparts, cameFrom, spans } = this.view;
    if (selected === undefined) return;
    for (const other of new Set([...counterparts.slice(0, MAX_ARROWS), ...(cameFrom === undefined ? [] : [cameFrom])])) {
      this.#outline(this.boxOf(other), other === cameFrom && counterparts.length > 1 ? "accent" : "ink", 1);
      if (spans.isGpuWork(other)) this.#arrow(selected, other);
      else this.#arrow(other, selected);
    }
    this.#outline(this.boxOf(selected), "ink", 2);
  }

  /** @param {number} launch @param {number} work */
  #arrow(launch, work) {
    const { context } = this.painter;
    const [from, to] = [this.boxOf(launch), this.boxOf(work)];
    const [x, y] = [Math.min((from.left + from.right) / 2, to.left), from.top + from.height];
    const tip = to.left + Math.min(4, (to.right - to.left) / 2);
    context.beginPath();
    context.moveTo(x, y);
    context.bezierCurveTo(x, (y + to.top) / 2, tip, (y + to.top) / 2, tip, to.top - 6);
    context.stroke();
    context.fill(new Path2D(`M${tip} ${to.top - 1} l-3.5 -7 h7 z`));
  }
}
