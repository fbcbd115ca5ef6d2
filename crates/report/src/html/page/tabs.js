// A row of tabs, which is one stop for the Tab key and in which the arrows move.

class Tabs {
  selected = "";
  onchange = () => {};

  /** @param {Map<string, () => Content[]>} panels By title. */
  constructor(panels) {
    this.panels = panels;
    this.buttons = [...panels.keys()].map((title) => button("", title, () => this.select(title)));
    for (const tab of this.buttons) tab.role = "tab";
    byId("tabs").replaceChildren(...this.buttons);
    byId("tabs").onkeydown = (event) => moveFocus(event, this.buttons, "ArrowLeft", "ArrowRight")?.click();
    this.buttons[0].click();
  }

  /** @param {string} title */
  select(title) {
    const content = this.panels.get(title);
    if (!content) return;
    this.selected = byId("panel").ariaLabel = title;
    for (const tab of this.buttons) [tab.ariaSelected, tab.tabIndex] = tab.textContent === title ? ["true", 0] : ["false", -1];
    byId("panel").replaceChildren(...content());
    byId("panel").scrollTo(0, 0);
    this.onchange();
  }
}
