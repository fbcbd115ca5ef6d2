// Light or dark, and the style sheet's colours in the forms that a canvas needs.

const KERNEL_COLOURS = 10;
const SPAN_COLOURS = [
  ...Array.from({ length: KERNEL_COLOURS }, (_, index) => String(index)),
  ...["call", "wait", "root", "range", "step", "collective", "copy", "failed", "slow"],
];

class Theme {
  /** @type {Map<string, string>} */
  #colours = new Map();
  /** For each of `SPAN_COLOURS`, its bytes in an `ImageData`, without the alpha. */
  pixels = new Uint32Array(SPAN_COLOURS.length);
  family = getComputedStyle(document.body).fontFamily;
  onchange = () => {};

  /** Follows the system's preference. */
  constructor() {
    const system = matchMedia("(prefers-color-scheme: dark)");
    system.onchange = () => this.#set(system.matches);
    this.#set(system.matches);
  }

  toggle() {
    this.#set(document.documentElement.dataset.theme !== "dark");
  }

  /** @param {string} name */
  colour(name) {
    const value = this.#colours.get(name) ?? getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
    this.#colours.set(name, value);
    return value;
  }

  /** @param {boolean} dark */
  #set(dark) {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    this.#colours.clear();
    SPAN_COLOURS.forEach((name, index) => {
      const rgb = parseInt(this.colour(`span-${name}`).slice(1), 16);
      this.pixels[index] = (rgb >> 16) | (rgb & 0xff00) | ((rgb & 0xff) << 16);
    });
    this.onchange();
  }
}
