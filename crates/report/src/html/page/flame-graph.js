// Draws the flame graph, with the root at the top. Each column of pixels shows the stack that lies at its middle.

/** A frame with less room than this has no name on it. */
const MIN_LABEL_WIDTH = 28;
/** Thinner frames have no gaps between them, and are pale so that a run of them is not taken for one frame. */
const MIN_SEPARATE_WIDTH = 4;

class FlameGraph {
  /** @param {Flame} flame @param {Theme} theme */
  constructor(flame, theme) {
    const { frames, spans } = flame.stacks;
    this.flame = flame;
    this.painter = new Painter("flame", theme);
    const present = Object.values(FRAME_TYPES).filter(({ kind }) => frames.some((frame) => frame.kind === kind));
    byId("legend").append(...present.map(({ kind, colour }) => element("span", "", swatch(SPAN_COLOURS.indexOf(colour)), kind)));
    byId("flame-caveats").textContent = spans.header.profile.caveats.join(" ");
  }

  draw() {
    const { flame, painter } = this;
    const { stacks, matched } = flame;
    painter.clear();
    this.#heading();
    const firstMatch = (/** @type {number} */ node) => matched?.[firstAbove(matched, node - 1)] ?? Infinity;
    const unseen = [];
    for (let node = 0; node < stacks.count && stacks.start[node] < flame.to; ) {
      const { left, right, top } = this.boxOf(node);
      if (right > left && top < painter.height) {
        if (top > -FRAME_HEIGHT) this.#frame(node, left, right - left, top, !matched || firstMatch(node) === node);
        node++;
      } else {
        if (firstMatch(node) < stacks.after[node] && stacks.start[node] >= flame.from) unseen.push(firstMatch(node));
        node = stacks.after[node];
      }
    }
    // A match shows however thin it is.
    for (const node of unseen) {
      const { left, right, top } = this.boxOf(node);
      if (left === right) this.#frame(node, Math.min(left, painter.width - 1), 1, top, true);
    }
    this.#selection();
  }

  /** Where a node lies on the canvas, cut to its width. @param {number} node */
  boxOf(node) {
    const { flame, painter } = this;
    const { start, time, depth } = flame.stacks;
    const x = (/** @type {number} */ at) => clamp(Math.round(((at - flame.from) / flame.interval) * painter.width), 0, painter.width);
    return { left: x(start[node]), right: x(start[node] + time[node]), top: depth[node] * FRAME_HEIGHT - Math.round(flame.scroller.scrollTop) };
  }

  /** @param {number} node @param {number} left @param {number} width @param {number} top @param {boolean} isBright */
  #frame(node, left, width, top, isBright) {
    const { painter } = this;
    const { colour, label } = this.flame.stacks.frame(node);
    const isThin = width < MIN_SEPARATE_WIDTH;
    painter.context.globalAlpha = isThin && !this.flame.matched ? 0.55 : 1;
    painter.box(isBright ? `span-${colour}` : "hover", left, top, isThin ? width : width - 1, FRAME_HEIGHT - 1);
    painter.context.globalAlpha = 1;
    if (width >= MIN_LABEL_WIDTH) painter.text(isBright ? "ink" : "faint", label, left + 5, top + FRAME_HEIGHT / 2, width - 9, undefined, this.flame.stacks.names);
  }

  #selection() {
    const { flame, painter } = this;
    if (flame.selected === undefined) return;
    const [[start, end], { left, right, top }] = [flame.extentOf(flame.selected), this.boxOf(flame.selected)];
    if (end <= flame.from || start >= flame.to) return;
    painter.context.strokeStyle = painter.theme.colour("ink");
    painter.context.lineWidth = 2;
    painter.context.strokeRect(left + 1, top + 1, Math.max(0, right - left - 3), FRAME_HEIGHT - 3);
  }

  #heading() {
    const { stacks, interval, duration } = this.flame;
    const all = mark(stacks.estimated, formatDuration(stacks.time[0]));
    const scale = interval < duration ? `${mark(stacks.estimated, formatDuration(interval))} of ${all} in view` : all;
    byId("flame-scale").replaceChildren(element("b", "", "GPU time by stack"), element("span", "faint", ` · ${scale}`));
  }
}
