// The selected span: why it was slow, where it ran, what it leads to, and its attributes.

/** The types of span that stand for a stretch of the program, in which the GPUs were busy or idle. */
const ENCLOSING = ["step", "range", "summary", "activity", "hang"];
/** A link shows this much of a name. The span that it leads to has all of it. */
const MAX_LINK = 120;

/** What each value of `rocm.slow.cause` means. */
const CAUSES = new Map([
  ["host", "the GPU was idle, and the thread was outside HIP"],
  ["gc", "the GPU was idle, and Python collected garbage"],
  ["copy", "copies, or calls that waited for them"],
  ["allocation", "allocating or freeing memory"],
  ["compilation", "compiling or loading code, or instantiating a graph"],
  ["kernel", "the same kernels ran longer"],
  ["more_work", "more kernels than usual"],
  ["queue", "it waited behind other work on the GPU"],
  ["collective", "it waited for other ranks"],
  ["throttling", "kernels ran while the GPU was throttled"],
  ["unknown", "nothing that was recorded explains it"],
]);

/** @param {View} view @param {number} span @param {Search} search */
function showSpanDetails(view, span, search) {
  const { spans, layout, counterparts, cameFrom } = view;
  const attributes = spans.attributes(span);
  const [lane, start, parent] = [layout.laneOf(span), spans.columns.start[span], spans.columns.parent[span]];
  const linkTo = (/** @type {number} */ other, text = spans.names.cut(spans.label(other), MAX_LINK)) =>
    button("link", text, () => search.stage.showSpan(other));
  const describe = (/** @type {number} */ other) => [linkTo(other), note(formatDuration(spans.duration(other)))];

  const facts = new Facts();
  /** @param {string} title @param {string} name */
  const leadToFrames = (title, name, remark = "") => {
    const link = button("link", name, () => search.findFrames(`"${name}"`));
    link.title = "Find in the flame graph";
    if (name) facts.add(title, link, note(remark));
  };
  if (lane.gpu) facts.add("Ran on", lane.gpu.title, note([lane.gpu.model, lane.gpu.id].filter(Boolean).join(" · ")));
  if (layout.groups.length > 1) facts.add("Process", layout.groups[lane.process].title, note(layout.groups[lane.process].note));
  const caller = String(attributes.get("code.function.name") ?? "");
  const location = formatLocation(attributes.get("code.file.path"), attributes.get("code.line.number"));
  leadToFrames("Code", location || caller, location && caller);
  leadToFrames("Operator", String(attributes.get("rocm.operator") ?? ""));
  if (cameFrom !== undefined && counterparts.length > 1) {
    facts.add("Back to", ...describe(cameFrom), note(`(${formatCount(counterparts.indexOf(cameFrom) + 1)} of ${formatCount(counterparts.length)})`));
  }
  const listed = new Set(counterparts);
  const others = (/** @type {number[]} */ related) => related.filter((other) => other >= 0 && !listed.has(other));
  facts.list(spans.isGpuWork(span) ? "Launched by" : "Launched", counterparts, describe);
  facts.list("Within", others([parent]), describe);
  facts.list("Contains", others(spans.children(span)), describe);
  facts.list("Linked with", others(spans.linked(span)), describe);

  const pairs = new Facts();
  for (const [key, value] of attributes) pairs.add(key, formatAttribute(key, value));
  showDetails(
    [swatch(spans.colours[span]), spans.label(span)],
    `${spans.type(span)} on ${lane.title} · ${formatDuration(spans.duration(span))} · starts at ${formatMoment(start, 1e3, start)}`,
    slowFacts(spans.slownessOf.get(span)),
    rankFacts(spans, span, linkTo),
    ...(ENCLOSING.includes(spans.type(span)) ? busyFacts(layout, view.extentOf(span), span) : []),
    facts.node,
    pairs.node,
  );
}

/** @param {Slowness | undefined} slowness */
function slowFacts(slowness) {
  const facts = new Facts();
  facts.node.className = "slow";
  if (slowness) {
    facts.add("Slow by", element("b", "", formatSeconds(slowness.excess)), note("over the median of its like"));
    if (slowness.cause) facts.add("Cause", element("b", "", slowness.cause), note(CAUSES.get(slowness.cause) ?? ""));
    if (slowness.detail) facts.add("Due to", slowness.detail);
  }
  return facts.node;
}
