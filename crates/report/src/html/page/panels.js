// The tabs under the timeline: the summary's tables.

const OVERFLOW = "(past the series limit)";
/** The domains that have the name of their type of span. */
const NAMED_LIKE_SPANS = [...GPU_WORK, "range", "step", "scratch"];

/** @param {View} view @param {Search} search */
function showPanels(view, search) {
  const { summary, titles } = view.spans.header;
  /** @type {[string, unknown, () => Content[]][]} */
  const panels = [
    ["GPUs", summary.gpus.length, () => [gpuTable(summary.gpus)]],
    ["Ranks", summary.communicators.length, () => communicatorPanel(view)],
    ["Hangs", summary.hangs.length, () => [hangTable(view)]],
    ["Failed calls", summary.failed_calls.length, () => [failureTable(summary, search)]],
    ["Records", true, () => recordPanel(view.spans)],
  ];
  panels.unshift(...summary.domains.map((domain, index) =>
    /** @type {[string, unknown, () => Content[]]} */ ([titles[index][0], true, () => domainPanel(domain, titles[index][1], view.spans, search)])));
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
function domainPanel({ domain, entries, partial, estimated }, title, spans, search) {
  const type = NAMED_LIKE_SPANS.includes(domain) ? domain : domain === "rccl" ? "collective" : "api";
  const time = (/** @type {number} */ seconds, /** @type {Entry} */ entry) => (entry.estimated ? "~" : "") + formatSeconds(seconds);
  const name = (/** @type {string} */ text, /** @type {Entry} */ entry) => {
    const label = element("span", "", text);
    label.title = printable(entry.full_name ?? text);
    return [swatch(spans.colourOf(type, entry.name)), label];
  };
  const find = (/** @type {Entry} */ entry) => {
    const isAmbiguous = entries.some((other) => other !== entry && other.name === entry.name);
    search.find(`"${isAmbiguous ? entry.id : domain === "copy" ? `copy ${entry.name}` : entry.name}"`);
  };
  const node = table(entries, [
    { title, value: (entry) => entry.name || OVERFLOW, show: name },
    { title: "category", value: (entry) => entry.category, show: (text) => element("span", "faint", text) },
    { title: "calls", value: (entry) => entry.calls, show: formatCount },
    { title: "total", value: (entry) => entry.total_seconds, show: time },
    { title: "mean", value: (entry) => entry.mean_seconds, show: time },
    { title: "min", value: (entry) => entry.min_seconds, show: time },
    { title: "max", value: (entry) => entry.max_seconds, show: time },
    { title: "bytes", value: (entry) => entry.bytes, show: formatBytes },
    { title: "share", value: (entry) => (entry.total_seconds === null ? null : entry.share), show: (share) => shareBar(share, estimated) },
  ], find);
  return partial ? [element("p", "faint", "Only the exported spans are counted here, and there were more."), node] : [node];
}

/** @param {GpuInfo[]} gpus */
function gpuTable(gpus) {
  return table(gpus, [
    { title: "host", value: (gpu) => gpu.host },
    { title: "gpu", value: (gpu) => gpu.index },
    { title: "model", value: (gpu) => gpu.model },
    { title: "arch", value: (gpu) => gpu.arch },
    { title: "id", value: (gpu) => gpu.id },
    { title: "busy", value: (gpu) => gpu.busy_seconds, show: (seconds, gpu) => (gpu.estimated ? "~" : "") + formatSeconds(seconds) },
    { title: "share", value: (gpu) => gpu.busy_seconds / gpu.traced_seconds || 0, show: (share, gpu) => shareBar(share, gpu.estimated) },
  ]);
}

/** One communicator at a time, since a large job has hundreds. @param {View} view */
function communicatorPanel(view) {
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
    ], (it) => view.visit(it.process));
    const totals = operations.map((it) => `${formatCount(it.calls)} ${it.operation} (${formatBytes(it.bytes)}, ${formatSeconds(it.gpu_seconds)})`);
    const sentences = [reason, totals.length && `Over all ranks: ${totals.join(", ")}.`].filter(Boolean);
    content.replaceChildren(element("p", "faint", sentences.join(" ")), late);
  };
  choice.onchange = show;
  show();
  return [element("p", "", "Communicator ", choice), content];
}

/** @param {View} view */
function hangTable(view) {
  const { spans, layout } = view;
  const { hangs, processes } = spans.header.summary;
  const reveal = (/** @type {Hang} */ hang) => {
    const own = spans.filter((span) => spans.type(span) === "hang" && layout.laneOf(span).process === hang.process && spans.name(span) === hang.name);
    const distance = (/** @type {number} */ span) => Math.abs(spans.duration(span) - hang.seconds * 1e9);
    own.sort((a, b) => distance(a) - distance(b)).slice(0, 1).forEach((span) => view.reveal(span));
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
  ], (failure) => search.find(failure.error));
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
