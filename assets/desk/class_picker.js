// Finds a class from a few letters of its name, or from its number.

const MOST_MATCHES = 8;
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

class ClassPicker {
  constructor(names, title, choose) {
    this.names = names;
    this.foldedNames = names.map(folded);
    this.choose = choose;
    this.input = field(title, `${title}…  (L)`);
    this.input.setAttribute("role", "combobox");
    this.list = element("ul", "fl-matches");
    this.list.setAttribute("role", "listbox");
    this.element = element("div", "fl-picker", this.input, this.list);
    this.input.onfocus = this.input.oninput = () => this.search();
    this.input.onblur = () => this.close();
    this.input.onkeydown = (event) => this.onKey(event);
    this.close();
  }

  search() {
    const typed = folded(this.input.value.trim());
    const tests = [
      (name) => name === typed,
      (name, index) => String(index) === typed,
      (name) => name.startsWith(typed),
      (name) => name.includes(` ${typed}`),
      (name) => name.includes(typed),
    ];
    const found = tests.flatMap((test) => this.foldedNames.flatMap((name, index) => (test(name, index) ? [index] : [])));
    this.matches = [...new Set(found)].slice(0, MOST_MATCHES);
    this.chosen = typed ? 0 : -1; // so that a stray Enter relabels nothing
    this.draw();
  }

  onKey(event) {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      this.chosen = clamp(this.chosen + step, 0, this.matches.length - 1);
      this.draw();
    } else if (event.key === "Enter" && this.chosen in this.matches) {
      this.commit(this.matches[this.chosen]);
    } else if (event.key === "Escape") {
      this.input.blur();
    }
  }

  commit(index) {
    this.input.blur();
    this.choose(index);
  }

  draw() {
    const rows = this.matches.map((index, place) => {
      const row = element("li", "", this.names[index], element("small", "", String(index)));
      row.setAttribute("role", "option");
      row.setAttribute("aria-selected", place === this.chosen);
      row.onpointerdown = (event) => event.preventDefault(); // or the field would close the list before the click
      row.onclick = () => this.commit(index);
      return row;
    });
    this.list.replaceChildren(...(rows.length ? rows : [element("li", "fl-plain", "No class has that name")]));
    this.list.hidden = false;
    this.input.setAttribute("aria-expanded", true);
  }

  close() {
    this.input.value = "";
    this.matches = [];
    this.list.hidden = true;
    this.input.setAttribute("aria-expanded", false);
  }
}
