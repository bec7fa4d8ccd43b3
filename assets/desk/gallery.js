// The view of many cases a page. Only cases on the page can be chosen, unless all of the queue are.

class Gallery {
  constructor(desk) {
    this.desk = desk;
    this.where = element("span", "fl-place");
    this.back = button("Back", "←", () => this.step(-1));
    this.next = button("Next", "→", () => this.step(1));
    this.controls = [this.back, this.next];
    this.all = button("", "", () => this.select(this.places(), true));
    this.hint = element("span", "fl-plain");
    const page = button("Choose this page", "A", () => this.select(this.places()));
    this.grid = element("div", "fl-grid fl-thumbs");
    this.grid.setAttribute("role", "listbox");
    this.grid.setAttribute("aria-multiselectable", true);
    this.element = element("div", "fl-gallery", element("div", "fl-bar-row", this.where, page, this.all, this.hint), this.grid);
    this.keys = { a: () => this.select(this.places()), escape: () => this.select([]) };
    this.clear();
  }

  get size() {
    return this.desk.data.perPage;
  }

  first() {
    return this.desk.place - (this.desk.place % this.size);
  }

  range() {
    return [this.first() - this.size, this.first() + 2 * this.size - 1];
  }

  single() {
    return undefined;
  }

  places() {
    const first = this.first();
    return Array.from({ length: Math.min(this.size, this.desk.data.total - first) }, (_, offset) => first + offset);
  }

  chosen() {
    return [...this.selected];
  }

  nothingChosen() {
    return "No case is chosen. Click some first.";
  }

  wantsCloseUp() {
    return false;
  }

  clear() {
    this.selected = new Set();
    this.wholeQueue = false;
    this.anchor = null;
  }

  select(places, wholeQueue = false) {
    this.selected = new Set(places.filter((place) => this.desk.cases.has(place)));
    this.wholeQueue = wholeQueue;
    this.desk.draw();
  }

  onClick(place, event) {
    const selected = new Set(this.selected);
    if (event.shiftKey && this.anchor !== null) {
      for (let one = Math.min(place, this.anchor); one <= Math.max(place, this.anchor); one++) selected.add(one);
    } else if (!selected.delete(place)) {
      selected.add(place);
    }
    this.anchor = place;
    this.select([...selected]);
  }

  onKey(shown, place, event) {
    if (event.key === "Enter") this.desk.open(shown.name);
    if (event.key !== " ") return;
    event.preventDefault();
    this.onClick(place, event);
  }

  step(by) {
    const first = this.first() + by * this.size;
    if (first >= 0 && first < this.desk.data.total) this.desk.goTo(first);
  }

  afterVerdict() {
    this.clear();
  }

  draw() {
    const { data, cases } = this.desk;
    const places = this.places();
    if (places[0] !== this.drawnFirst) this.clear();
    this.drawnFirst = places[0];
    this.back.disabled = places[0] === 0;
    this.next.disabled = places.at(-1) === data.total - 1;
    this.where.textContent = `${number(places[0] + 1)} to ${number(places.at(-1) + 1)} of ${number(data.total)}`;
    this.all.style.display = data.isLabelling ? "none" : ""; // an image gets a label only once it was seen
    this.all.textContent = `Choose all ${number(data.total)}`;
    const count = this.wholeQueue ? data.total : this.selected.size;
    this.hint.textContent = count
      ? `${plural(count, "case")} chosen. Escape chooses none.`
      : `${data.isLabelling ? "" : "Label → the model's prediction. "}Click to choose, shift-click for a range, double-click to look closer.`;
    const thumbs = places.filter((place) => cases.has(place)).map((place) => this.thumb(cases.get(place), place));
    const same = thumbs.length === this.grid.children.length && thumbs.every((one, n) => one === this.grid.children[n]);
    if (!same) this.grid.replaceChildren(...thumbs);
  }

  thumb(shown, place) {
    if (!shown.thumb) {
      const pair = element("div", "fl-pair", ...shown.figures.slice(0, 2).map(({ image }) => image));
      shown.caption = element("div", "fl-figure-title");
      shown.marks = element("div", "fl-opinions");
      shown.thumb = element("div", "fl-thumb", pair, shown.caption, shown.marks);
      shown.thumb.dataset.case = shown.name;
      shown.thumb.setAttribute("role", "option");
      shown.thumb.tabIndex = 0;
      shown.thumb.onkeydown = (event) => this.onKey(shown, place, event);
      shown.thumb.onclick = (event) => this.onClick(place, event);
      shown.thumb.ondblclick = () => this.desk.open(shown.name);
    }
    const mark = this.desk.markOf(shown);
    const before = this.desk.data.isLabelling ? "Model:" : `${mark.label ?? shown.label} →`;
    shown.caption.textContent = shown.caption.title = `${before} ${shown.prediction}`;
    const said = JSON.stringify(mark);
    if (said !== shown.drawnMark) {
      shown.marks.replaceChildren(badge(mark), ...mark.opinions.map((one) => element("span", "fl-plain", one)));
      shown.drawnMark = said;
    }
    shown.thumb.setAttribute("aria-selected", this.selected.has(place));
    return shown.thumb;
  }
}
