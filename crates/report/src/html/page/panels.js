// The tabs under the timeline: the summary's tables.

const OVERFLOW = "(past the series limit)";
/** The domains that have the name of their type of span. */
const NAMED_LIKE_SPANS = [...GPU_WORK, "range", "step", "scratch"];

/** @param {Stage} stage @param {Search} search */
function showPanels(stage, search) {
  const { view } = stage;
  const { summary, titles } = view.spans.header;
  /** @type {[string, unknown, () => Content[]][]} */
  const panels = [
    ["GPUs", summary.gpus.length, () => [gpuTable(summary.gpus)]],
    ["Ranks", summary.communicators.length, () => communicatorPanel(stage)],
    ["Hangs", summary.hangs.length, () => [hangTable(stage)]],
    ["Failed calls", summary.failed_calls.length, () => [failureTable(summary, search)]],
    ["Records", true, () => recordPanel(view.spans)],
  ];
  panels.unshift(...summary.domains.map((domain, index) =>
    /** @type {[string, unknown, () => Content[]]} */ ([titles[index][0], true, () => domainPanel(domain, titles[index][1], view.spans, search)])));
  addCausePanels(panels, stage);
  panels.splice(1 + summary.domains.filter(({ domain }) => GPU_WORK.includes(domain)).length, 0,
    ["Operators", summary.operators.some(({ name }) => name), () => [operatorTable(summary, search)]],
    ["Lines", summary.lines.some((it) => it.function || it.file), () => [lineTable(summary, search)]]);
  const tabs = panels.filter(([, wanted]) => wanted).map(([title, , content]) => {
    const tab = button("", title, () => {
      tabs.forEach((other) => (other.ariaSelected = String(other === tab)));
      byId("panel").replaceChildren(...content());
      byId("panel").scrollTop = 0;
    });
    tab.role = "tab";
    return tab;
  });
  byId("tabs").replaceChildren(...tabs);
  tabs[0].click();
}

/** @param {Summary["domains"][0]} statistics @param {string} title @param {Spans} spans @param {Search} search */
function domainPanel({ domain, entries, partial, estimated, gpu_share, gpu_estimated }, title, spans, search) {
  // The host only queues a range's work, so its own time there says little of the cost.
  const byGpu = domain === "range" && Boolean(gpu_share);
  const type = NAMED_LIKE_SPANS.includes(domain) ? domain : domain === "rccl" ? "collective" : "api";
  const time = (/** @type {number} */ seconds, /** @type {Entry} */ entry) => mark(entry.estimated, formatSeconds(seconds));
  const name = (/** @type {string} */ text, /** @type {Entry} */ entry) => [swatch(spans.colourOf(type, entry.name)), titled(text, entry.full_name)];
  const find = (/** @type {Entry} */ entry) => {
    const isAmbiguous = entries.some((other) => other !== entry && other.name === entry.name);
    const query = `"${isAmbiguous ? entry.id : domain === "copy" ? `copy ${entry.name}` : entry.name}"`;
    const isFrame = !isAmbiguous && (GPU_WORK.includes(domain) || domain === "range");
    if (isFrame) search.find(query);
    else search.findSpans(query);
  };
  const node = table(byGpu ? [...entries].sort((a, b) => (b.gpu_share ?? 0) - (a.gpu_share ?? 0)) : entries, [
    { title, value: (entry) => entry.name || OVERFLOW, show: name },
    { title: "category", value: (entry) => entry.category, show: (text) => element("span", "faint", text) },
    { title: "calls", value: (entry) => entry.calls, show: formatCount },
    { title: byGpu ? "host time" : "total", value: (entry) => entry.total_seconds, show: time },
    { title: "mean", value: (entry) => entry.mean_seconds, show: time },
    { title: "min", value: (entry) => entry.min_seconds, show: time },
    { title: "max", value: (entry) => entry.max_seconds, show: time },
    { title: "bytes", value: (entry) => entry.bytes, show: formatBytes },
    { title: "GPU time", value: (entry) => entry.gpu_seconds, show: (seconds, entry) => mark(entry.gpu_estimated, formatSeconds(seconds)) },
    byGpu
      ? { title: "share", value: (entry) => entry.gpu_share, show: (share) => shareBar(share, gpu_estimated) }
      : { title: "share", value: (entry) => (entry.total_seconds === null ? null : entry.share), show: (share) => shareBar(share, estimated) },
  ], find);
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

/** Text that its cell may cut off, and that then shows whole under the pointer. @param {string} text */
function titled(text, whole = text) {
  const label = element("span", "", text);
  label.title = printable(whole);
  return label;
}

/** @param {Summary} summary @param {Search} search */
function operatorTable({ operators }, search) {
  return table(operators, [
    { title: "operator", value: ({ name }) => name ?? "(no operator)", show: (text) => titled(text) },
    ...PART_COLUMNS,
  ], ({ name }) => search.findFrames(name ? `"${name}"` : ""));
}

/** @param {Summary} summary @param {Search} search */
function lineTable({ lines }, search) {
  const find = (/** @type {Summary["lines"][0]} */ it) => {
    const name = formatLocation(it.file, it.line) || it.function;
    search.findFrames(name ? `"${name}"` : "");
  };
  return table(lines, [
    { title: "line", value: (it) => formatLocation(it.file, it.line) || (it.function ? null : "(no line)"), show: (text) => titled(text) },
    { title: "function", value: (it) => it.function, show: (text) => titled(text) },
    ...PART_COLUMNS,
  ], find);
}

/** @param {GpuInfo[]} gpus */
function gpuTable(gpus) {
  return table(gpus, [
    { title: "host", value: (gpu) => gpu.host },
    { title: "gpu", value: (gpu) => gpu.index },
    { title: "model", value: (gpu) => gpu.model },
    { title: "arch", value: (gpu) => gpu.arch },
    { title: "id", value: (gpu) => gpu.id },
    { title: "busy", value: (gpu) => gpu.busy_seconds, show: (seconds, gpu) => mark(gpu.estimated, formatSeconds(seconds)) },
    { title: "share", value: (gpu) => gpu.busy_seconds / gpu.traced_seconds || 0, show: (share, gpu) => shareBar(share, gpu.estimated) },
  ]);
}

/** One communicator at a time, since a large job has hundreds. @param {Stage} stage */
function communicatorPanel(stage) {
  const { view } = stage;
  const { summary, no_straggler_reasons } = view.spans.header;
  const [choice, content] = [element("select", ""), element("div", "")];
  choice.ariaLabel = "Communicator";
  for (const { id, size, stragglers } of summary.communicators) {
    choice.append(element("option", "", `${id}, of size ${formatCount(size)}${stragglers.length ? ", with a straggler" : ""}`));
  }
  const show = () => {
    const { ranks, stragglers, compared, operations } = summary.communicators[choice.selectedIndex];
    const reason = no_straggler_reasons[choice.selectedIndex];
    const late = table([...ranks].sort((a, b) => b.cost_seconds - a.cost_seconds), [
      { title: "rank", value: (it) => it.rank },
      { title: "process", value: (it) => describePlace(summary.processes[it.process]) },
      { title: "verdict", value: (it) => (stragglers.includes(it.rank) ? "straggler" : ""), show: (text) => element("b", "warn", text) },
      { title: "waited itself", value: (it) => it.waited_seconds, show: formatSeconds },
      { title: "cost to each other rank", value: (it) => it.delay_seconds, show: formatSeconds },
      { title: "to all", value: (it) => it.cost_seconds, show: formatSeconds },
      { title: `came last, of ${formatCount(compared)}`, value: (it) => it.last, show: (last) => [formatCount(last), shareBar(last / compared || 0)[1]] },
    ], (it) => (stage.show(view), view.visit(it.process)));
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
  return table(failed_calls, [
    { title: "function", value: (failure) => failure.function || OVERFLOW },
    { title: "error", value: (failure) => failure.error },
    { title: "calls", value: (failure) => failure.calls, show: formatCount },
  ], (failure) => search.findSpans(failure.error));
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
