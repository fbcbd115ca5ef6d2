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

  canvas.onpointermove = (event) => {
    const span = event.buttons ? undefined : spanAt(event);
    canvas.style.cursor = event.buttons ? "grabbing" : span !== undefined || trackAt(event)?.kind === "group" ? "pointer" : "";
    if (span === undefined) tooltip.hidden = true;
    else showTooltip(event, spans.name(span), `${spans.type(span)} · ${formatDuration(spans.duration(span))}`);
  };
  canvas.onpointerleave = () => (tooltip.hidden = true);

  canvas.onpointerdown = (down) => {
    const [track, span] = [trackAt(down), spanAt(down)];
    dragOrClick(down, view, () => {
      if (track?.kind === "group") view.fold(track, !track.folded);
      else view.select(span);
    });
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

  byId("divider").onpointerdown = (down) => {
    const [panels, height] = [byId("panels"), byId("panels").offsetHeight];
    drag(down, (event) => (panels.style.height = `${clamp(height + down.clientY - event.clientY, 0, innerHeight - 300)}px`));
  };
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
