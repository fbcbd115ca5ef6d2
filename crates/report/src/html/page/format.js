// Numbers and names as people read them, by the same rules as on the terminal.

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @param {number} count */
const formatCount = (count) => GROUPED.format(count);

/** @param {number} share */
const formatPercent = (share) => `${(share * 100).toFixed(1)}%`;

/** @param {boolean | undefined} estimated @param {string} figure */
const mark = (estimated, figure) => (estimated ? `~${figure}` : figure);

/** `file:line`, or as much of that as is known. @param {string | number | null} [file] @param {string | number | null} [line] */
const formatLocation = (file, line) => (file && line ? `${file}:${line}` : String(file ?? ""));

/** @param {number} count @param {string} one @param {string} [many] */
const noun = (count, one, many = `${one}s`) => (count === 1 ? one : many);

/**
 * Three significant digits, in the first unit that keeps the number under 1,000.
 * @param {number} value @param {string} smallest @param {[number, string][]} larger
 */
function scaled(value, smallest, larger) {
  let unit = smallest;
  for (const [factor, name] of larger) {
    if (value < 999.5) break;
    [value, unit] = [value / factor, name];
  }
  return `${value.toFixed(unit === smallest ? 0 : Number(value < 99.95) + Number(value < 9.995))} ${unit}`;
}

/** @param {number} nanoseconds */
const formatDuration = (nanoseconds) =>
  scaled(nanoseconds, "ns", [[1e3, "µs"], [1e3, "ms"], [1e3, "s"], [60, "min"], [60, "h"]]);

/** @param {number} seconds */
const formatSeconds = (seconds) => formatDuration(seconds * 1e9);

/** @param {number} bytes */
const formatBytes = (bytes) => scaled(bytes, "B", [[1024, "KiB"], [1024, "MiB"], [1024, "GiB"], [1024, "TiB"]]);

/**
 * A moment, exact to `step`, in the unit that suits moments up to `last`.
 * @param {number} time @param {number} step @param {number} last
 */
function formatMoment(time, step, last) {
  const [size, unit] = last >= 1e9 ? [1e9, "s"] : last >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  return `${(time / size).toFixed(Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9)))} ${unit}`;
}

/** @param {string} key @param {string | number} value */
function formatAttribute(key, value) {
  if (typeof value === "string") return value;
  if (key.startsWith("rocm.counter.")) return String(value);
  if (/[._](time|delay|excess)$/.test(key)) return formatSeconds(value);
  if (/(bytes|shared_memory)$/.test(key)) return formatBytes(value);
  return key.endsWith("bandwidth") ? `${formatBytes(value)}/s` : String(value);
}

/**
 * Shows as escapes the characters that would hide text or reorder what is around it.
 * @param {string} text
 */
const printable = (text) =>
  text.replace(/[\p{Cc}\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);

/** @param {Slowness} slowness */
const describeSlowness = ({ excess, cause }) => `slow by ${formatSeconds(excess)}${cause && `: ${cause}`}`;

/** @param {ProcessInfo} process */
const describePlace = ({ pid, host }) => [pid === null ? "" : `pid ${pid}`, host].filter(Boolean).join(" on ");

/** @param {ProcessInfo} process */
const describeProcess = ({ rank, service }) => (rank === null ? service || "process" : `${service} rank ${rank}`);
