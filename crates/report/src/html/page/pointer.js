// The mouse in the timeline: hovering, selecting, dragging and zooming.

/** How many pixels beside a thin span still count as on it. */
const HIT_SLACK = 3;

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
    tooltip.hidden = span === undefined;
    if (span === undefined) return;
    const about = `${spans.type(span)} · ${formatDuration(spans.duration(span))}`;
    tooltip.replaceChildren(element("b", "", spans.name(span).slice(0, 300)), element("div", "faint", about));
    tooltip.style.left = "0";
    tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8)}px`;
    tooltip.style.top = `${event.clientY + 16}px`;
  };
  canvas.onpointerleave = () => (tooltip.hidden = true);

  canvas.onpointerdown = (down) => {
    if (down.button !== 0) return;
    const [{ from, to }, top, track, span] = [view, scroller.scrollTop, trackAt(down), spanAt(down)];
    drag(down, (event) => {
      const time = ((down.clientX - event.clientX) / view.width) * (to - from);
      scroller.scrollTop = top + down.clientY - event.clientY;
      view.show(from + time, to + time);
    }, (moved) => {
      if (moved) return;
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
    const [x, y] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode === event.DOM_DELTA_PIXEL ? 1 : 30));
    if (event.shiftKey || Math.abs(x) > Math.abs(y)) view.pan(((x || y) / view.width) * view.interval);
    // A pinch on a touchpad comes as a wheel with Ctrl, in small steps.
    else view.zoom(Math.exp(clamp(-y / (event.ctrlKey ? 100 : 300), -1, 1)), view.timeAt(event.offsetX));
  }, { passive: false });

  byId("divider").onpointerdown = (down) => {
    const [panels, height] = [byId("panels"), byId("panels").offsetHeight];
    drag(down, (event) => (panels.style.height = `${clamp(height + down.clientY - event.clientY, 0, innerHeight - 300)}px`));
  };
}
