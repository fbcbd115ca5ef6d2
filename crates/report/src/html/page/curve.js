// Utilisation as a running total of busy time, from which the share of any interval follows by subtraction.

/**
 * The first index from `low` on whose value is above `limit`.
 * @template {number | string} T
 * @param {ArrayLike<T>} sorted @param {T} limit
 * @returns {number}
 */
function firstAbove(sorted, limit, low = 0) {
  let high = sorted.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}

class Curve {
  /** @param {number[]} times @param {number[]} totals Between two times, the total grows evenly. */
  constructor(times, totals) {
    this.times = times;
    this.totals = totals;
  }

  /** The union of some spans. @param {number[]} ordered @param {Columns} columns */
  static ofSpans(ordered, { start, end }) {
    const curve = new Curve([], []);
    let [maxEnd, total] = [-Infinity, 0];
    for (const span of ordered) {
      if (end[span] <= maxEnd) continue;
      if (start[span] > maxEnd) curve.#add((maxEnd = start[span]), total);
      curve.#add(end[span], (total += end[span] - maxEnd));
      maxEnd = end[span];
    }
    return curve;
  }

  /** @param {number[]} shares The busy shares of equal parts of `duration`. @param {number} duration */
  static ofShares(shares, duration) {
    const [curve, part] = [new Curve([0], [0]), duration / shares.length];
    shares.forEach((share, index) => curve.#add((index + 1) * part, curve.totals[index] + share * part));
    return curve;
  }

  /** How much of an interval was busy, from 0 to 1. @param {number} from @param {number} to */
  share(from, to) {
    return clamp((this.#total(to) - this.#total(from)) / (to - from), 0, 1);
  }

  /** @param {number} time @param {number} total */
  #add(time, total) {
    this.times.push(time);
    this.totals.push(total);
  }

  /** @param {number} time */
  #total(time) {
    const { times, totals } = this;
    const next = firstAbove(times, time);
    if (next === 0 || next === times.length) return totals[next - 1] ?? 0;
    const part = (time - times[next - 1]) / (times[next] - times[next - 1]);
    return totals[next - 1] + part * (totals[next] - totals[next - 1]);
  }
}
