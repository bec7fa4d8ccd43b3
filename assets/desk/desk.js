// The review desk. It holds a stretch of the queue, so a key never waits for the server, and each verdict names the
// cases that were on screen. dashboard/reviewing/desk.py is the other end, and joins these files into one module.

const VERDICT_KEYS = { failure: ["Real failure", "F"], invalid: ["Not valid", "X"], unsure: ["Unsure", "U"] };
const REST = 200; // milliseconds on a case before the model is asked about it

class Desk {
  constructor(holder, data) {
    this.data = data;
    this.notes = new Map(); // by case: typed, and not yet saved with a verdict
    this.outbox = new Outbox(data.run);
    this.link = new Link(
      () => this.message(),
      () => this.outbox.acts.length > 0 || this.lacking().length > 0 || this.wantsCloseUp(),
      () => this.drawStatus(),
    );
    this.view = data.perPage ? new Gallery(this) : new OneByOne(this);
    this.picker = new ClassPicker(data.classes, (label) => this.give("relabelled", label));
    this.note = field("Note", "Add a note  (N)");
    this.note.maxLength = data.longestNote;
    this.note.oninput = () => this.notes.set(this.noteKey(), this.note.value);
    this.status = element("div", "fl-status");
    this.status.setAttribute("role", "status");
    this.element = element("div", "fl-desk", this.toolbar(), this.status, this.view.element);
    this.element.tabIndex = -1; // or a click in it would put the focus, and its ring, on the whole page
    holder.append(this.element);

    this.stop = new AbortController();
    listenForKeys(this.element, this.actions(), this.stop.signal);
    // A click may lead off this page, so what is waiting goes first.
    window.addEventListener("pointerdown", () => this.link.flush(), { capture: true, signal: this.stop.signal });
  }

  toolbar() {
    const verdicts = Object.entries(VERDICT_KEYS).map(([name, [label, key]]) => button(label, key, () => this.give(name)));
    if (this.data.hasMistakes) verdicts.push(button("Model is right", "M", () => this.agree()));
    const undo = button("Undo", "Z", () => this.undo());
    return element("div", "fl-bar-row fl-toolbar", ...this.view.controls, ...verdicts, this.picker.element, this.note, undo);
  }

  actions() {
    const verdicts = Object.entries(VERDICT_KEYS).map(([name, [, key]]) => [key.toLowerCase(), () => this.give(name)]);
    return {
      ...Object.fromEntries(verdicts),
      ...(this.data.hasMistakes && { m: () => this.agree() }),
      z: () => this.undo(),
      l: () => this.picker.input.focus(),
      n: () => this.note.focus(),
      arrowleft: () => this.view.step(-1),
      arrowright: () => this.view.step(1),
      ...this.view.keys,
    };
  }

  // Relabel each chosen case as the model's own answer. Never a whole queue: a label changes only once it was seen.
  agree() {
    if (this.view.wholeQueue) {
      this.said = "Choose the cases that you have seen, a page at a time.";
      this.draw();
    } else {
      this.give("relabelled", null, (shown) => shown.answer);
    }
  }

  give(verdict, label = null, labelOf = () => label) {
    const places = this.view.chosen();
    this.said = places.length ? "" : this.view.nothingChosen();
    if (places.length) {
      const act = { verdict, label, note: this.note.value.trim(), reviewer: this.data.reviewer, queue: this.data.queue };
      if (this.view.wholeQueue) {
        this.outbox.add({ ...act, cases: null, count: this.data.total, place: null });
      } else {
        for (const own of new Set(places.map((place) => labelOf(this.cases.get(place))))) {
          const alike = places.filter((place) => labelOf(this.cases.get(place)) === own);
          const cases = alike.map((place) => this.cases.get(place).name);
          this.outbox.add({ ...act, label: own, cases, count: cases.length, place: alike[0] });
        }
      }
      this.notes.delete(this.noteKey());
      this.view.afterVerdict();
      this.link.soon();
    }
    this.draw();
  }

  undo() {
    const own = this.outbox.standingAfter(this.data.history).filter((act) => act.reviewer === this.data.reviewer);
    const last = own.at(-1);
    if (last) {
      this.outbox.add({ undoes: last.id, reviewer: last.reviewer, cases: last.cases });
      if (last.place !== null && last.queue === this.data.queue) this.goTo(last.place);
      this.link.soon();
    }
    this.said = last ? `Took back the verdict on ${plural(last.count, "case")}.` : "There is nothing to undo.";
    this.draw();
  }

  goTo(place) {
    this.place = place;
    this.arrivedAt = Date.now();
    this.said = "";
    this.link.soon();
    this.draw();
  }

  // Return what a case is marked with: a verdict on its way, or else what the server last said.
  markOf(shown) {
    const about = (act) => (act.cases ? act.cases.includes(shown.name) : act.queue === this.data.queue);
    const waiting = this.outbox.standingAfter([]).findLast(about);
    if (waiting) {
      const label = this.data.classes[waiting.label];
      const text = this.data.verdicts[waiting.verdict] + (label === undefined ? "" : `: ${label}`);
      return { verdict: waiting.verdict, text, label, opinions: [], waiting: true };
    }
    const isUndone = this.outbox.acts.some((act) => act.undoes && about(act));
    return isUndone ? { verdict: "", text: "Taken back", opinions: [], waiting: true } : shown.mark;
  }

  noteKey() {
    return this.data.perPage ? "" : this.cases.get(this.place)?.name;
  }

  // Return the places whose cases are wanted and not here, the next ones first.
  lacking() {
    const [first, last] = this.range();
    const places = Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
    const behind = (place) => Number(place < this.place && !this.data.perPage);
    return places.filter((place) => !this.cases.has(place)).sort((a, b) => behind(a) - behind(b));
  }

  range() {
    const [first, last] = this.view.range();
    return [Math.max(first, 0), Math.min(last, this.data.total - 1)];
  }

  wantsCloseUp() {
    return this.view.wantsCloseUp() && Date.now() - this.arrivedAt > REST;
  }

  message() {
    const { place, data, outbox } = this;
    const wants = { range: this.range(), lacking: this.lacking(), close_up: this.wantsCloseUp() };
    return { queue: data.queue, place, ...wants, acts: outbox.acts };
  }

  receive(data) {
    if (!this.cases || data.queue !== this.data.queue) {
      this.cases = new Map(); // by place in the queue
      this.place = data.start;
      this.arrivedAt = Date.now();
      this.said = "";
      this.picker.input.blur(); // it was opened for a case that is gone
    }
    this.data = data;
    this.outbox.remove(data.saved);
    this.link.heard(data.answers, data.problem !== null);
    for (const arrived of data.cases.filter(({ place }) => !this.cases.has(place))) {
      for (const figure of arrived.figures) figure.image = picture(figure.source, figure.title);
      this.cases.set(arrived.place, { ...arrived, closeUp: null });
    }
    for (const [place, mark] of data.marks) Object.assign(this.cases.get(place) ?? {}, { mark });
    if (data.closeUp) Object.assign(this.cases.get(data.closeUp.place) ?? {}, { closeUp: data.closeUp.html });
    const [first, last] = this.range();
    for (const place of this.cases.keys()) {
      if (place < first - data.ahead || place > last + data.ahead) this.cases.delete(place);
    }
    this.draw();
  }

  draw() {
    this.view.draw();
    const draft = this.notes.get(this.noteKey()) ?? "";
    if (this.note.value !== draft) this.note.value = draft;
    this.drawStatus();
  }

  drawStatus() {
    const waiting = this.outbox.acts.length;
    const cause = this.data.problem ?? (this.link.isSilent ? "The server is not answering." : null);
    const shown = JSON.stringify([waiting, cause, this.said, this.data.progress]);
    if (shown === this.drawnStatus) return;
    this.drawnStatus = shown;
    if (waiting && cause) {
      const kept = this.outbox.outlastsReload ? "This browser keeps trying, also after a reload." : "Do not reload.";
      const words = element("span", "", `${plural(waiting, "verdict")} not saved. ${cause} ${kept} `);
      const discard = button(`Discard ${waiting === 1 ? "it" : "them"}`, "", () => this.discard());
      this.status.replaceChildren(element("div", "fl-error fl-bar-row", words, discard));
      return;
    }
    const saved = element("span", waiting ? "fl-plain" : "fl-right", waiting ? `Saving ${waiting}…` : "✓ All saved");
    this.status.replaceChildren(saved, element("span", "", this.data.progress), element("b", "", this.said));
  }

  discard() {
    this.outbox.remove(this.outbox.acts.map((act) => act.id));
    this.link.soon();
    this.draw();
  }

  close() {
    this.stop.abort();
    this.link.close();
    this.element.remove();
  }
}

const desks = new WeakMap();

// Streamlit calls this again with every answer.
export default function ({ parentElement, data, setStateValue, setTriggerValue }) {
  if (!desks.has(parentElement)) desks.set(parentElement, new Desk(parentElement, data));
  const desk = desks.get(parentElement);
  desk.link.post = (message) => setStateValue("message", message);
  desk.open = (name) => setTriggerValue("opened", name);
  desk.receive(data);
  return () => {
    desks.delete(parentElement);
    desk.close();
  };
}
