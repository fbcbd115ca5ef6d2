// Which of the timeline and the flame graph is in front.

class Stage {
  /** @type {View | Flame} */
  front;
  onchange = () => {};

  /** @param {View} view @param {Flame} flame */
  constructor(view, flame) {
    this.view = view;
    this.flame = flame;
    this.front = view;
    this.hasFlame = flame.stacks.count > 1;
    byId("panes").hidden = !this.hasFlame;
  }

  /** Brings a pane to the front. @param {View | Flame} pane */
  show(pane) {
    const { view, flame } = this;
    this.front = this.hasFlame ? pane : view;
    for (const [name, own] of /** @type {const} */ ([["timeline", view], ["flame", flame]])) {
      byId(`${name}-pane`).inert = own !== this.front;
      byId(`show-${name}`).ariaPressed = String(own === this.front);
    }
    this.front.scroller.focus({ preventScroll: true });
    // In a narrow window, the tables that lead here lie further down the page.
    scrollTo(0, 0);
    this.onchange();
  }

  /** Selects a span in the timeline. @param {number} span */
  showSpan(span) {
    this.show(this.view);
    this.view.reveal(span);
  }

  /** Selects a stretch of time in a process, and zooms to it. @param {number} process @param {number} from @param {number} to */
  showStretch(process, from, to) {
    this.show(this.view);
    this.view.visit(process);
    this.view.frame(from, to);
    this.view.selectStretch([from, to]);
  }

  /** Zooms to a slow step or request, and selects its span or else its time. @param {Slowness} slowness */
  showSlow({ process, extent, span }) {
    this.showStretch(process, ...extent);
    if (span !== undefined) this.view.reveal(span);
  }
}
