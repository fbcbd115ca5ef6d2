// The busy and the idle time of each GPU, in a stretch of time or during a span.

/**
 * @param {Layout} layout @param {[number, number]} stretch
 * @param {number} [span] The span whose stretch it is. Only the GPUs of its process are then listed.
 */
function busyFacts(layout, stretch, span) {
  const { spans } = layout;
  const [from, to] = [Math.max(stretch[0], spans.header.covered[0]), Math.min(stretch[1], spans.header.covered[1])];
  const gpus = layout.gpus.filter((gpu) => span === undefined || gpu.processes.has(layout.laneOf(span).process));
  if (gpus.length === 0 || stretch[0] >= stretch[1]) return [];
  if (from >= to) return [element("p", "faint", "The spans of this time are not in this page.")];

  // The metrics are a mean over many steps, which says nothing of one step.
  const isStep = span !== undefined && spans.type(span) === "step";
  const measured = isStep && gpus.length === 1 ? Number(spans.attribute(span, "rocm.step.gpu_time")) * 1e9 || 0 : 0;
  const ownTime = (/** @type {Gpu} */ gpu) => (isStep && gpu.isSampled ? clamp(measured, gpu.seenBusy(from, to), to - from) : 0);
  const hasSeveralHosts = gpus.some((gpu) => gpu.host !== gpus[0].host);
  const facts = new Facts();
  facts.node.className = "busy";
  facts.list(`${noun(gpus.length, "GPU")} in this time`, gpus, (gpu) => {
    const busy = Math.round(ownTime(gpu) || gpu.busy(from, to));
    const time = (/** @type {number} */ nanoseconds) => mark(gpu.isSampled, formatDuration(Math.max(0, nanoseconds)));
    return [
      element("span", "", element("b", "", hasSeveralHosts ? `${gpu.title} on ${gpu.host}` : gpu.title), ` ${time(busy)} busy, ${time(to - from - busy)} idle`),
      element("span", "share", ...shareBar(busy / (to - from), gpu.isSampled)),
    ];
  });
  const sampled = gpus.filter((gpu) => gpu.isSampled);
  const caveats = [
    to - from < stretch[1] - stretch[0] && `This covers the ${formatDuration(to - from)} whose spans are in this page.`,
    sampled.some((gpu) => ownTime(gpu)) && "The spans are a sample, so other work than the step's may be missing.",
    sampled.some((gpu) => !ownTime(gpu)) && "The spans are a sample, so ~ marks a mean over the metrics' export interval.",
  ];
  return [facts.node, element("p", "faint", caveats.filter(Boolean).join(" "))];
}

/** The selected stretch, or else what is in view. @param {View} view */
function showStretchDetails({ layout, stretch, from, to }) {
  const describe = (/** @type {number} */ start, /** @type {number} */ end) =>
    `from ${[start, end].map((time) => formatMoment(time, (end - start) / 100, end)).join(" to ")}`;
  if (stretch) {
    const slowness = layout.spans.slow.find(({ extent }) => extent.every((time, end) => time === stretch[end]));
    showDetails(
      [`${formatDuration(stretch[1] - stretch[0])} selected`],
      `${slowness?.name ?? "A stretch of time"} ${describe(...stretch)}`,
      slowFacts(slowness),
      ...busyFacts(layout, stretch),
    );
    return;
  }
  showDetails(
    ["No span is selected"],
    `${formatDuration(to - from)} in view, ${describe(from, to)}`,
    ...busyFacts(layout, [from, to]),
    element("p", "faint", "Click a span to see its attributes, and to go from a launch to its kernel or back. Drag along the time axis to select a stretch of time."),
    element("p", "faint", "The wheel zooms, and a drag moves. Press ? for the keys."),
  );
}
