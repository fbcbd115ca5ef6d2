// The selected frame: its whole name, its cost, its callers, and the ways from it to the timeline.

const MAX_CALLERS = 100;

/** @param {Flame} flame @param {Search} search */
function showFrameDetails({ stacks, selected: node }, search) {
  if (node === undefined) {
    showDetails(
      ["No frame is selected"],
      "A frame is as wide as the GPU time of the work that was launched under it. Kernels are at the bottom.",
      element("p", "faint", "Click one to zoom to it, and to go to its spans. Press ? for the keys."),
    );
    return;
  }
  const [{ spans }, { stage }] = [stacks, search];
  const [{ type, kind, colour, name, location }, longest, matching] = [stacks.frame(node), stacks.longestSpan(node), matchingSpans(stacks, node, search)];
  const facts = new Facts();
  const linkTo = (/** @type {number} */ other) => button("link", stacks.frame(other).label, () => (stage.flame.reveal(other), stage.flame.scroller.focus()));

  facts.add("GPU time", stacks.describeCost(node));
  facts.add("Executions", mark(stacks.estimated, formatCount(spans.columns.nodeCount[node])));
  if (longest !== undefined) facts.add("Longest span", button("link", spans.label(longest), () => stage.showSpan(longest)), note(formatDuration(spans.duration(longest))));
  if (matching) facts.add("Matching spans", button("link", matching.name, matching.show), note(`(${formatCount(matching.count)})`));
  else if (longest === undefined) facts.add("Spans", element("span", "faint", "None is in the timeline."));
  const fullNames = spans.kernels.flatMap((it) => (type === "gpu" && it.name === name && it.full_name ? [it.full_name] : []));
  facts.list(fullNames.length > 1 ? "Full name, one of" : "Full name", fullNames, (text) => [text]);
  facts.list("Launches", type === "gpu" ? [] : stacks.work(node), (it) => [linkTo(it.node), note(mark(stacks.estimated, formatDuration(it.time)))]);
  facts.list("Under", stacks.callers(node), (caller) => [linkTo(caller)], MAX_CALLERS);
  showDetails([swatch(SPAN_COLOURS.indexOf(colour)), name], [kind, location].filter(Boolean).join(" · "), facts.node);
}

/**
 * The spans that have a frame's location or name. A span knows only some of its frames, so for the others they are the
 * spans of the frame's costliest work.
 * @param {Stacks} stacks @param {number} node @param {Search} search
 */
function matchingSpans(stacks, node, search) {
  const { type, name, location } = stacks.frame(node);
  const isCode = type === "cpython" || type === "native";
  const costliest = stacks.work(node).slice(0, 1).map((it) => stacks.frame(it.node).name);
  for (const text of [isCode ? location : name, ...costliest].filter(Boolean)) {
    const count = search.spans.matching(new Query(`"${text}"`)).length;
    if (count) return { name: text, count, show: () => (search.findSpans(`"${text}"`), search.step(1)) };
  }
  return undefined;
}

/** Goes from a frame to its longest span, or else to the spans that match it. @param {Stacks} stacks @param {number} node @param {Search} search */
function goToSpans(stacks, node, search) {
  const longest = stacks.longestSpan(node);
  if (longest === undefined) matchingSpans(stacks, node, search)?.show();
  else search.stage.showSpan(longest);
}
