// The mouse in the timeline and the flame graph: hovering, selecting, dragging and zooming.

/** How many pixels beside a thin span still count as on it. */
const HIT_SLACK = 3;

/** Moves a viewport with the drag that `down` begins, unless that is a click. @param {PointerEvent} down @param {Viewport} viewport @param {() => void} click */
function dragOrClick(down, viewport, click) {
  if (down.button !== 0) return;
  const [{ from, to, scroller }, top] = [viewport, viewport.scroller.scrollTop];
  drag(down, (event) => {
    const time = ((down.clientX - event.clientX) / viewport.width) * (to - from);
    scroller.scrollTop = top + down.clientY - event.clientY;
    viewport.show(from + time, to + time);
  }, (moved) => moved || click());
}

/** @param {View} view */
function attachPointer(view) {
  const [canvas, tooltip] = [byId("timeline"), byId("tooltip")];
  const { layout, scroller, spans } = view;
  const heightOf = (/** @type {MouseEvent} */ event) =>
    event.offsetY < AXIS_HEIGHT ? -1 : event.offsetY - AXIS_HEIGHT + scroller.scrollTop;
  const trackAt = (/** @type {MouseEvent} */ event) => layout.between(heightOf(event), heightOf(event)).at(0);
  const spanAt = (/** @type {MouseEvent} */ event) =>
    event.offsetX < GUTTER ? undefined : layout.spanAt(heightOf(event), view.timeAt(event.offsetX), (HIT_SLACK * view.interval) / view.width);
  const selectsStretch = (/** @type {MouseEvent} */ event) => event.offsetX >= GUTTER && (event.shiftKey || event.offsetY < AXIS_HEIGHT);

  canvas.onpointermove = (event) => {
    const span = event.buttons ? undefined : spanAt(event);
    canvas.style.cursor = event.buttons ? "grabbing" : span !== undefined || trackAt(event)?.kind === "group" ? "pointer" : selectsStretch(event) ? "col-resize" : "";
    tooltip.hidden = true;
    if (span === undefined) return;
    const slowness = spans.slownessOf.get(span);
    showTooltip(event, spans.label(span), [spans.type(span), formatDuration(spans.duration(span)), ...(slowness ? [describeSlowness(slowness)] : [])].join(" · "));
  };
  canvas.onpointerleave = () => (tooltip.hidden = true);

  canvas.onpointerdown = (down) => {
    const [track, span] = [trackAt(down), spanAt(down)];
    if (down.button === 0 && selectsStretch(down)) {
      const times = (/** @type {MouseEvent} */ event) => [down, event].map(({ offsetX }) => view.timeAt(Math.max(offsetX, GUTTER)));
      drag(down, (event) => view.selectStretch([Math.min(...times(event)), Math.max(...times(event))]), (moved) => moved || view.select(span));
    } else {
      dragOrClick(down, view, () => (track?.kind === "group" ? view.fold([track], () => !track.folded) : view.select(span)));
    }
  };

  canvas.ondblclick = (event) => {
    const [span, track] = [spanAt(event), trackAt(event)];
    if (span !== undefined) view.frame(spans.columns.start[span], spans.columns.end[span]);
    else if (track?.kind === "group" && track.from < track.to) view.frame(track.from, track.to, 0.02);
  };

  canvas.addEventListener("wheel", (event) => {
    tooltip.hidden = true;
    if (event.offsetX < GUTTER) return;
    event.preventDefault();
    const [x, y] = wheelPixels(event);
    if (event.shiftKey || Math.abs(x) > Math.abs(y)) view.pan(((x || y) / view.width) * view.interval);
    // A pinch on a touchpad comes as a wheel with Ctrl, in small steps.
    else view.zoom(Math.exp(clamp(-y / (event.ctrlKey ? 100 : 300), -1, 1)), view.timeAt(event.offsetX));
  }, { passive: false });
}

/** @param {Flame} flame */
function attachFlamePointer(flame) {
  const [canvas, tooltip, { stacks, scroller }] = [byId("flame"), byId("tooltip"), flame];
  const nodeAt = (/** @type {MouseEvent} */ event) =>
    stacks.nodeAt(Math.floor((event.offsetY + scroller.scrollTop) / FRAME_HEIGHT), flame.timeAt(event.offsetX));

  canvas.onpointermove = (event) => {
    const node = event.buttons ? undefined : nodeAt(event);
    canvas.style.cursor = event.buttons ? "grabbing" : node === undefined ? "" : "pointer";
    if (node === undefined) tooltip.hidden = true;
    else showTooltip(event, stacks.frame(node).label, `${stacks.frame(node).kind} · ${stacks.describeCost(node)}`);
  };
  canvas.onpointerleave = () => (tooltip.hidden = true);

  canvas.onpointerdown = (down) => {
    const node = nodeAt(down);
    dragOrClick(down, flame, () => {
      tooltip.hidden = true;
      flame.select(node);
      if (node !== undefined) flame.frame(...flame.extentOf(node), 0);
    });
  };

  canvas.addEventListener("wheel", (event) => {
    tooltip.hidden = true;
    const [x, y] = wheelPixels(event);
    if (event.ctrlKey) flame.zoom(Math.exp(clamp(-y / 100, -1, 1)), flame.timeAt(event.offsetX));
    else if (event.shiftKey || Math.abs(x) > Math.abs(y)) flame.pan(((x || y) / flame.width) * flame.interval);
    else return;
    event.preventDefault();
  }, { passive: false });
}
