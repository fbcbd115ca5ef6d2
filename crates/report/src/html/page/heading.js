// The top of the page: what ran, and what the report found.

const FINDING_TITLES = { death: "Died", hang: "Hang", straggler: "Straggler", gap: "Incomplete", slow: "Slow", cap: "Partial" };

/** @param {Header} header */
function showHeading({ summary, findings, duration, origin_unix_ms }) {
  const { processes, gpus, records } = summary;
  const services = [...new Set(processes.map(({ service }) => service))];
  const title = services.slice(0, 2).join(", ") + (services.length > 2 ? ` and ${services.length - 2} more` : "");
  byId("title").textContent = printable(title);
  byId("title").title = services.map(printable).join(", ");
  document.title = printable(`${title} · rocm-otel`);

  const fact = (/** @type {string} */ figure, /** @type {string} */ words, className = "") =>
    element("span", className, element("b", className, figure), ` ${words}`);
  const counted = (/** @type {number} */ count, /** @type {string} */ one, many = `${one}s`) =>
    fact(formatCount(count), noun(count, one, many));
  const traced = fact(formatDuration(duration), "traced");
  traced.title = `From ${new Date(origin_unix_ms).toLocaleString()}`;
  const outcome = (/** @type {string} */ name) => Object.values(records).reduce((sum, counts) => sum + (counts[name] ?? 0), 0);
  const [lost, kernels] = [outcome("lost"), records.kernel ?? {}];
  const unseen = (kernels.skipped ?? 0) + (kernels.folded ?? 0);
  byId("facts").append(
    traced,
    counted(processes.length, "process", "processes"),
    counted(gpus.length, "GPU"),
    counted(processes.reduce((sum, { spans }) => sum + spans, 0), "span"),
    ...(unseen ? [fact(formatPercent((kernels.exported ?? 0) / (unseen + (kernels.exported ?? 0))), "of kernels sampled")] : []),
    ...(lost ? [fact(formatCount(lost), "lost", "bad")] : []),
  );
  byId("findings").replaceChildren(...findings.map(({ kind, text }) => element("li", kind, element("b", "", FINDING_TITLES[kind]), ` ${text}`)));
}

/** Says how many steps and requests were slow, with a link to their table and to the worst. @param {Stage} stage @param {Tabs} tabs */
function showSlowCount(stage, tabs) {
  const { slow } = stage.view.spans;
  if (slow.length === 0) return;
  const link = button("link", `▼ ${formatCount(slow.length)} slow`, () => (tabs.select(SLOWEST_TAB), stage.showSlow(slow[0])));
  link.title = "List the slow steps and requests, and go to the worst";
  byId("facts").append(link);
}
