// The tabs under the timeline: the summary's tables.

const OVERFLOW = "(past the series limit)";
/** The domains that have the name of their type of span. */
const NAMED_LIKE_SPANS = [...GPU_WORK, "range", "step", "scratch"];

/** @param {Stage} stage @param {Search} search */
function makeTabs(stage, search) {
  const { view } = stage;
  const { summary, titles } = view.spans.header;
  /** @type {[string, unknown, () => Content[]][]} */
  const panels = [
    ["Inferred steps", summary.inferred_steps.length, () => [inferredStepTable(summary)]],
    [SLOWEST_TAB, view.spans.slow.length, () => [slowTable(stage)]],
    ["Idle time", summary.idle.some(({ activities }) => activities.some(({ activity }) => activity !== "unknown")), () => idlePanel(stage)],
    ["GPUs", summary.gpus.length, () => [gpuTable(stage)]],
    ["Ranks", summary.communicators.length, () => communicatorPanel(stage, search)],
    ["Hangs", summary.hangs.length, () => [hangTable(stage)]],
    ["Failed calls", summary.failed_calls.length, () => [failureTable(summary, search)]],
    ["Records", true, () => recordPanel(view.spans)],
  ];
  panels.unshift(...summary.domains.map((domain, index) =>
    /** @type {[string, unknown, () => Content[]]} */ ([titles[index][0], true, () => domainPanel(domain, titles[index][1], view.spans, search)])));
  panels.splice(summary.domains.filter(({ domain }) => GPU_WORK.includes(domain)).length, 0,
    ["Operators", summary.operators.some(({ name }) => name), () => [operatorTable(summary, search)]],
    ["Lines", summary.lines.some((it) => it.function || it.file), () => [lineTable(summary, search)]]);
  return new Tabs(new Map(panels.filter(([, wanted]) => wanted).map(([title, , content]) => [title, content])));
}

/** @param {Summary["domains"][0]} statistics @param {string} title @param {Spans} spans @param {Search} search */
function domainPanel({ domain, entries, partial, estimated, gpu_share, gpu_estimated }, title, spans, search) {
  // The host only queues a range's work, so its own time there says little of the cost.
  const byGpu = domain === "range" && Boolean(gpu_share);
  const type = NAMED_LIKE_SPANS.includes(domain) ? domain : domain === "rccl" ? "collective" : "api";
  const time = (/** @type {number} */ seconds, /** @type {Entry} */ entry) => mark(entry.estimated, formatSeconds(seconds));
  const name = (/** @type {string} */ text, /** @type {Entry} */ entry) =>
    [swatch(spans.colourOf(type, entry.name)), ...expandable(spans.kernelLabel(text, entry.id), entry.full_name || undefined)];
  const query = (/** @type {Entry} */ { name, id }) => Query.of({
    name: domain === "copy" ? (name === "unknown" ? "copy" : `copy ${name}`) : name || OVERFLOW,
    type: domain === "rccl" ? undefined : type,
    "rocm.kernel.id": spans.variants.has(id ?? "") ? id : undefined,
  });
  const isFrame = (/** @type {Entry} */ entry) => !spans.variants.has(entry.id ?? "") && (GPU_WORK.includes(domain) || domain === "range");
  const find = (/** @type {Entry} */ entry) => (isFrame(entry) ? search.find(query(entry)) : search.findSpans(query(entry)));
  const showLongest = (/** @type {Entry} */ entry) => search.showLongest(query(entry));
  const longest = (/** @type {number} */ seconds, /** @type {Entry} */ entry) => {
    const link = button("link", time(seconds, entry), () => showLongest(entry));
    link.title = "Go to the longest that is in the timeline";
    return link;
  };
  const node = table(byGpu ? [...entries].sort((a, b) => (b.gpu_share ?? 0) - (a.gpu_share ?? 0)) : entries, [
    { title, value: (entry) => entry.name || OVERFLOW, show: name },
    { title: "category", value: (entry) => entry.category, show: (text) => element("span", "faint", text) },
    { title: "calls", value: (entry) => entry.calls, show: formatCount },
    { title: byGpu ? "host time" : "total", value: (entry) => entry.total_seconds, show: time },
    { title: "mean", value: (entry) => entry.mean_seconds, show: time },
    { title: "min", value: (entry) => entry.min_seconds, show: time },
    { title: "max", value: (entry) => entry.max_seconds, show: longest },
    { title: "bytes", value: (entry) => entry.bytes, show: formatBytes },
    { title: "GPU time", value: (entry) => entry.gpu_seconds, show: (seconds, entry) => mark(entry.gpu_estimated, formatSeconds(seconds)) },
    byGpu
      ? { title: "share", value: (entry) => entry.gpu_share, show: (share) => shareBar(share, gpu_estimated) }
      : { title: "share", value: (entry) => (entry.total_seconds === null ? null : entry.share), show: (share) => shareBar(share, estimated) },
  ], find, showLongest);
  const notes = [
    byGpu && `A range's GPU time includes that of the ranges inside it, and ${mark(gpu_estimated, formatPercent(Math.max(0, 1 - (gpu_share ?? 0))))} of all GPU time is in no range.`,
    partial && `Only the exported spans are counted ${byGpu ? "in calls and host times" : "here"}, and there were more.`,
  ];
  return [element("p", "faint", notes.filter(Boolean).join(" ")), node];
}

/** The figures of an operator or a line. @type {Column<Part>[]} */
const PART_COLUMNS = [
  { title: "calls", value: (part) => part.calls, show: (calls, part) => mark(part.estimated, formatCount(calls)) },
  { title: "GPU time", value: (part) => part.gpu_seconds, show: (seconds, part) => mark(part.estimated, formatSeconds(seconds)) },
  { title: "share", value: (part) => part.share, show: (share, part) => shareBar(share, part.estimated) },
];

/**
 * A table whose rows lead to their frames in the flame graph, and when opened to their longest span.
 * @template {Part} T
 * @param {T[]} parts @param {Column<T>[]} columns @param {(part: T) => string | null} nameOf @param {Search} search
 */
function partTable(parts, columns, nameOf, search) {
  const query = (/** @type {T} */ part) => (nameOf(part) ? `"${nameOf(part)}"` : "");
  const find = (/** @type {T} */ part) => search.findFrames(query(part));
  return table(parts, [...columns, ...PART_COLUMNS], find, (part) => search.showLongest(query(part)) || find(part));
}

/** @param {Summary} summary @param {Search} search */
function operatorTable({ operators }, search) {
  return partTable(operators, [{ title: "operator", value: ({ name }) => name ?? "(no operator)" }], ({ name }) => name, search);
}

/** @param {Summary} summary @param {Search} search */
function lineTable({ lines }, search) {
  return partTable(lines, [
    { title: "line", value: (it) => formatLocation(it.file, it.line) || (it.function ? null : "(no line)") },
    { title: "function", value: (it) => it.function },
  ], (it) => formatLocation(it.file, it.line) || it.function, search);
}

/** @param {Stage} stage */
function gpuTable(stage) {
  const { spans, layout } = stage.view;
  const reveal = (/** @type {GpuInfo} */ { host, id }) => {
    const gpu = layout.gpus.find((it) => it.host === host && it.id === id);
    const longest = spans.longest(spans.filter((span) => gpu && layout.laneOf(span).gpu === gpu && spans.isGpuWork(span)));
    if (longest !== undefined) stage.showSpan(longest);
  };
  return table(spans.header.summary.gpus, [
    { title: "host", value: (gpu) => gpu.host },
    { title: "gpu", value: (gpu) => gpu.index },
    { title: "model", value: (gpu) => gpu.model },
    { title: "arch", value: (gpu) => gpu.arch },
    { title: "id", value: (gpu) => gpu.id },
    { title: "busy", value: (gpu) => gpu.busy_seconds, show: (seconds, gpu) => mark(gpu.estimated, formatSeconds(seconds)) },
    { title: "share", value: (gpu) => gpu.busy_seconds / gpu.traced_seconds || 0, show: (share, gpu) => shareBar(share, gpu.estimated) },
  ], reveal);
}

/** One communicator at a time, since a large job has hundreds. @param {Stage} stage @param {Search} search */
function communicatorPanel(stage, search) {
  const { view } = stage;
  const { summary, no_straggler_reasons } = view.spans.header;
  const [choice, content] = [element("select", ""), element("div", "")];
  choice.ariaLabel = "Communicator";
  for (const { id, size, stragglers } of summary.communicators) {
    choice.append(element("option", "", `${id}, of size ${formatCount(size)}${stragglers.length ? ", with a straggler" : ""}`));
  }
  const show = () => {
    const { id, ranks, stragglers, compared, operations } = summary.communicators[choice.selectedIndex];
    const reason = no_straggler_reasons[choice.selectedIndex];
    const visit = (/** @type {Communicator["ranks"][0]} */ { process }) => (stage.show(view), view.visit(process));
    const query = (/** @type {number} */ rank) => Query.of({ "rocm.communicator.id": id, "rocm.communicator.rank": String(rank) });
    const late = table([...ranks].sort((a, b) => b.cost_seconds - a.cost_seconds), [
      { title: "rank", value: (it) => it.rank },
      { title: "process", value: (it) => describePlace(summary.processes[it.process]) },
      { title: "verdict", value: (it) => (stragglers.includes(it.rank) ? "straggler" : ""), show: (text) => element("b", "warn", text) },
      { title: "waited itself", value: (it) => it.waited_seconds, show: formatSeconds },
      { title: "cost to each other rank", value: (it) => it.delay_seconds, show: formatSeconds },
      { title: "to all", value: (it) => it.cost_seconds, show: formatSeconds },
      { title: `came last, of ${formatCount(compared)}`, value: (it) => it.last, show: (last) => [formatCount(last), shareBar(last / compared || 0)[1]] },
    ], visit, (it) => search.showLongest(query(it.rank)) || visit(it));
    const totals = operations.map((it) => `${formatCount(it.calls)} ${it.operation} (${formatBytes(it.bytes)}, ${formatSeconds(it.gpu_seconds)})`);
    const sentences = [reason, totals.length && `Over all ranks: ${totals.join(", ")}.`].filter(Boolean);
    content.replaceChildren(element("p", "faint", sentences.join(" ")), late);
  };
  choice.onchange = show;
  show();
  return [element("p", "", "Communicator ", choice), content];
}

/** @param {Stage} stage */
function hangTable(stage) {
  const { spans, layout } = stage.view;
  const { hangs, processes } = spans.header.summary;
  const reveal = (/** @type {Hang} */ hang) => {
    const own = spans.filter((span) => spans.type(span) === "hang" && layout.laneOf(span).process === hang.process && spans.name(span) === hang.name);
    const distance = (/** @type {number} */ span) => Math.abs(spans.duration(span) - hang.seconds * 1e9);
    own.sort((a, b) => distance(a) - distance(b)).slice(0, 1).forEach((span) => stage.showSpan(span));
  };
  return table(hangs, [
    { title: "process", value: (hang) => describePlace(processes[hang.process]) },
    { title: "rank", value: (hang) => hang.rank },
    { title: "hang", value: (hang) => hang.name },
    { title: "collective", value: (hang) => hang.operation && `${hang.operation} ${hang.sequence ?? ""}` },
    { title: "at least", value: (hang) => hang.seconds, show: formatSeconds },
    { title: "ended", value: (hang) => (hang.ended ? "yes" : "no"), show: (text, hang) => element("span", hang.ended ? "" : "bad", text) },
    { title: "last kernels", value: (hang) => hang.last_kernels.slice(-3).join(", ") },
  ], reveal);
}

/** @param {Summary} summary @param {Search} search */
function failureTable({ failed_calls }, search) {
  const query = (/** @type {Summary["failed_calls"][0]} */ failure) => Query.of({ name: failure.function, "error.type": failure.error });
  return table(failed_calls, [
    { title: "function", value: (failure) => failure.function || OVERFLOW },
    { title: "error", value: (failure) => failure.error },
    { title: "calls", value: (failure) => failure.calls, show: formatCount },
  ], (failure) => search.findSpans(query(failure)), (failure) => search.showLongest(query(failure)));
}

/** @param {Spans} spans */
function recordPanel({ header, count }) {
  const total = (/** @type {Record<string, number>} */ counts) => Object.values(counts).reduce((sum, own) => sum + own, 0);
  const types = Object.entries(header.summary.records).filter(([, counts]) => total(counts) > 0);
  /** @type {(outcome: string) => Column<(typeof types)[0]>} */
  const column = (outcome) => ({
    title: outcome,
    value: ([, counts]) => counts[outcome] ?? 0,
    show: (own) => element("span", own === 0 ? "faint" : outcome === "lost" ? "bad" : "", formatCount(own)),
  });
  const node = table(types, [
    { title: "type", value: ([type]) => type },
    ...["exported", "folded", "skipped", "lost"].map(column),
    { title: "share exported", value: ([, counts]) => (counts.exported ?? 0) / total(counts), show: (share) => shareBar(share) },
  ]);
  const legend = "Exported records are spans. Folded ones are part of a summary span, skipped ones were left out by sampling or by the detail, " +
    `and lost ones were wanted and not delivered. This page holds ${formatCount(count)} ${noun(count, "span")}.`;
  return [node, ...[legend, ...header.caveats].map((text) => element("p", "faint", text))];
}
