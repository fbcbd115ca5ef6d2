// The search box, which applies to the pane that is in front.

class Search {
  input = /** @type {HTMLInputElement} */ (byId("search"));
  /** The text as it was given, since the box drops line breaks. */
  #text = "";

  /** @param {Stage} stage */
  constructor(stage) {
    this.stage = stage;
    this.spans = new SpanFinder(stage.view);
    this.frames = new FrameFinder(stage.flame);
    this.input.oninput = () => this.find(this.input.value);
    this.input.onkeydown = (event) => {
      if (event.key === "Enter") this.step(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") {
        event.preventDefault();
        stage.front.scroller.focus();
      }
    };
  }

  get text() {
    return this.#text;
  }

  get #finder() {
    return this.stage.front === this.stage.view ? this.spans : this.frames;
  }

  /** Searches the pane in front, by default for the same as before. */
  find(text = this.#text) {
    this.#text = text;
    if (this.input.value !== text) this.input.value = text;
    this.input.placeholder = this.#finder.hint;
    this.#finder.find(text ? new Query(text) : undefined);
    this.count();
    this.stage.front.onchange();
  }

  /** Searches the timeline. @param {string} text */
  findSpans(text) {
    this.#text = text;
    this.stage.show(this.stage.view);
  }

  /** Searches the timeline, and selects the longest match. @returns {boolean} Whether there is one. */
  showLongest(text = this.#text) {
    this.findSpans(text);
    const longest = this.spans.longest();
    if (longest !== undefined) this.stage.view.reveal(longest);
    return longest !== undefined;
  }

  /** Searches the whole flame graph, and selects the costliest match. @param {string} text */
  findFrames(text) {
    const { flame } = this.stage;
    this.#text = text;
    flame.show(0, flame.duration);
    flame.select(undefined);
    this.stage.show(flame);
    this.frames.step(1);
  }

  /** Goes to the next or previous match. @param {number} direction */
  step(direction) {
    this.#finder.step(direction);
  }

  /** Says how many matches there are, and which is selected. */
  count() {
    const { count, place, note } = this.#finder.tally();
    const figures = place ? `${formatCount(place)} of ${formatCount(count)}` : `${formatCount(count)} ${noun(count, "match", "matches")}`;
    byId("matches").textContent = this.#text ? figures + note : "";
    byId("longest").hidden = count === 0 || this.#finder !== this.spans;
  }
}
