// The review desk. It holds a stretch of the queue, so a key never waits for the server, and each verdict names the
// cases that were on screen. Its place is its own: the server says only where a queue with other filters starts.
// dashboard/reviewing/desk.py is the other end.

const VERDICT_KEYS = { failure: ["Real failure", "F"], invalid: ["Not valid", "X"], unsure: ["Unsure", "U"] };
const LABELLING_KEYS = { invalid: ["None of the classes", "X"], unsure: ["Unsure", "U"] };
const REST = 200; // milliseconds on a case before the model is asked about it

class Desk {
  constructor(data) {
    this.data = data;
    this.latest = data; // the newest answer, which may be for a queue that the desk has not yet taken up
    this.link = new Link(this);
    this.note = new NoteField(this);
    this.status = element("div", "fl-status");
    this.status.setAttribute("role", "status");
    this.element = element("div", "fl-desk");
    this.element.tabIndex = -1; // or a click in it would put the focus, and its ring, on the whole page
    this.begin(data, null, data.start);

    this.stop = new AbortController();
    const first = { capture: true, signal: this.stop.signal };
    listenForKeys(this.element, () => this.actions(), this.stop.signal);
    window.addEventListener("pointerdown", () => this.link.flush(), first); // a click may lead off this page
    window.addEventListener("beforeunload", (event) => this.onLeaving(event), first);
  }

  // Take up a queue. Until its `id` is given, the desk is still asking where its case is in it.
  begin(data, id, place) {
    this.data = data;
    this.queue = id;
    this.cases = new Map(); // by place in the queue
    this.place = place;
    this.arrivedAt = Date.now();
    this.said = "";
    this.undoable = outbox.standing(data.run, data.history); // from here on, only this tab's acts join them
    this.view = data.perPage ? new Gallery(this) : new OneByOne(this);
    this.picker = new ClassPicker(data.classes, data.isLabelling ? "Label as" : "Relabel as", (label) => this.give("relabelled", label));
    this.estimate = element("div", "fl-estimate");
    this.element.replaceChildren(this.toolbar(), this.status, ...(data.estimate ? [this.estimate] : []), this.view.element);
  }

  // The name on screen, which the server may not have heard yet.
  get reviewer() {
    return document.querySelector(".st-key-reviewer input")?.value.trim() ?? this.data.reviewer;
  }

  get verdictKeys() {
    return this.data.isLabelling ? LABELLING_KEYS : VERDICT_KEYS;
  }

  toolbar() {
    const verdicts = Object.entries(this.verdictKeys).map(([name, [label, key]]) => button(label, key, () => this.give(name)));
    const agreeing = button("Model is right", "M", () => this.agree());
    if (this.data.isLabelling) verdicts.unshift(agreeing);
    else if (this.data.hasMistakes) verdicts.push(agreeing);
    const undo = button("Undo", "Z", () => this.undo());
    return element("div", "fl-bar-row fl-toolbar", ...this.view.controls, ...verdicts, this.picker.element, this.note.input, undo);
  }

  actions() {
    const verdicts = Object.entries(this.verdictKeys).map(([name, [, key]]) => [key.toLowerCase(), () => this.give(name)]);
    return {
      ...Object.fromEntries(verdicts),
      ...(this.data.hasMistakes && { m: () => this.agree() }),
      z: () => this.undo(),
      l: () => this.picker.input.focus(),
      n: () => this.note.input.focus(),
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
      this.give("relabelled", this.view.chosen().map((place) => this.cases.get(place).answer));
    }
  }

  // `label` is for all the chosen cases, or lists one for each.
  give(verdict, label = null) {
    const isChosen = this.view.chosen().length > 0;
    this.said = isChosen ? "" : this.view.nothingChosen();
    if (isChosen) {
      this.note.save();
      this.record({ verdict, label, note: "" });
      this.view.afterVerdict();
    }
    this.draw();
  }

  // Put a verdict or a note on the chosen cases into the outbox.
  record(content) {
    const places = this.view.chosen();
    const about = this.view.wholeQueue
      ? { cases: null, count: this.data.total, place: null }
      : { cases: places.map((place) => this.cases.get(place).name), count: places.length, place: places[0] };
    this.undoable.push(outbox.add({ ...content, ...about, run: this.data.run, queue: this.queue, reviewer: this.reviewer }));
    this.link.soon();
  }

  undo() {
    const last = this.undoable.findLast((act) => [this.reviewer, ""].includes(act.reviewer));
    if (last) {
      const { id, reviewer, cases, queue, verdict } = last;
      this.undoable = this.undoable.filter((act) => act !== last);
      outbox.add({ undoes: id, run: this.data.run, reviewer, cases, queue, isOfVerdict: Boolean(verdict) });
      if (last.place !== null && queue === this.queue) this.goTo(last.place);
      this.link.soon();
      this.said = `Took back the ${verdict ? "verdict" : "note"} on ${plural(last.count, "case")}.`;
    } else {
      this.said = "There is nothing to undo.";
    }
    this.draw();
  }

  goTo(place) {
    this.note.saveEdit();
    this.place = place;
    this.arrivedAt = Date.now();
    this.said = "";
    this.link.soon();
    this.draw();
  }

  isAbout(act, shown) {
    return act.run === this.data.run && (act.cases ? act.cases.includes(shown.name) : act.queue === this.queue);
  }

  waitingFor(shown) {
    return outbox.standing(this.data.run).filter((act) => this.isAbout(act, shown));
  }

  // Return what a case is marked with: a verdict on its way, or else what the server last said.
  markOf(shown) {
    const waiting = this.waitingFor(shown).findLast((act) => act.verdict);
    if (waiting) {
      const index = Array.isArray(waiting.label) ? waiting.label[waiting.cases.indexOf(shown.name)] : waiting.label;
      const label = this.data.classes[index];
      const text = this.data.verdicts[waiting.verdict] + (label === undefined ? "" : `: ${label}`);
      return { verdict: waiting.verdict, text, label, opinions: [], waiting: true };
    }
    const isUndone = outbox.acts.some((act) => act.isOfVerdict && this.isAbout(act, shown));
    return isUndone ? { verdict: "", text: "Taken back", opinions: [], waiting: true } : shown.mark;
  }

  // Return the places whose cases are wanted and not here, the next ones first.
  lacking() {
    const [first, last] = this.range();
    const places = Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
    const behind = (place) => Number(place < this.view.first());
    return places.filter((place) => !this.cases.has(place)).sort((a, b) => behind(a) - behind(b));
  }

  range() {
    const [first, last] = this.view.range();
    return [Math.max(first, 0), Math.min(last, this.data.total - 1)];
  }

  wantsCloseUp() {
    return this.view.wantsCloseUp() && Date.now() - this.arrivedAt > REST;
  }

  isWaiting() {
    return outbox.acts.length > 0 || this.queue !== this.latest.queue || this.lacking().length > 0 || this.wantsCloseUp();
  }

  message() {
    const wants = { range: this.range(), lacking: this.lacking(), close_up: this.wantsCloseUp() };
    return { queue: this.queue, place: this.place, bookmark: recall("bookmark"), ...wants, acts: outbox.acts };
  }

  receive(data) {
    if (data.session === this.latest.session && data.serial < this.latest.serial) return; // it was overtaken
    this.latest = data;
    this.link.heard(data.answers, data.refused !== null);
    if (data.queue !== this.queue) {
      const isTyping = [this.note.input, this.picker.input].includes(document.activeElement);
      const place = isTyping ? null : this.startIn(data); // a note or a label is finished on the case that it is for
      if (place === null) return this.draw();
      this.note.save();
      this.begin(data, data.queue, place);
    } else if (data.reviewer !== this.data.reviewer) {
      this.undoable = outbox.standing(data.run, data.history);
    }
    this.data = data;
    outbox.settle(data);
    this.hold(data);
    this.draw();
  }

  // Return the place at which to take up a queue, or null if the server must be asked. A queue is made anew under the
  // same filters after a reload, a restart, or when a run gains cases. The desk then stays on its case.
  startIn(data) {
    const bookmark = recall("bookmark");
    if (bookmark?.choice !== data.choice) return data.start;
    const found = data.cases.find(({ name }) => name === bookmark.case);
    if (found) return found.place + (bookmark.isPast ? 1 : 0);
    return data.sought === bookmark.case ? data.start : null;
  }

  hold({ cases, marks, closeUp }) {
    for (const arrived of cases.filter(({ place }) => !this.cases.has(place))) {
      const figures = arrived.figures.map((figure) => ({ ...figure, image: picture(figure.source, figure.title) }));
      this.cases.set(arrived.place, { ...arrived, figures, closeUp: null });
    }
    for (const [place, mark] of marks) Object.assign(this.cases.get(place) ?? {}, { mark });
    if (closeUp) Object.assign(this.cases.get(closeUp.place) ?? {}, { closeUp: closeUp.html });
    const [first, last] = this.range();
    for (const place of this.cases.keys()) {
      if (place < first || place > last) this.cases.delete(place); // no answer would keep its mark true
    }
  }

  draw() {
    const shown = this.cases.get(this.place) ?? this.cases.get(this.place - 1);
    if (shown) remember("bookmark", { choice: this.data.choice, case: shown.name, isPast: shown.place < this.place });
    this.view.draw();
    this.note.draw();
    this.drawStatus();
    if (this.data.estimate) this.drawEstimate(this.data.estimate);
  }

  // The bar's parts stay, so that the interval is seen to narrow.
  drawEstimate({ text, value, low, high }) {
    if (!this.estimate.firstChild) this.estimate.append(element("div", "fl-range", element("b", ""), element("i", "")), element("span", ""));
    const [interval, point] = this.estimate.firstChild.children;
    Object.assign(interval.style, { left: `${100 * low}%`, width: `${100 * (high - low)}%` });
    Object.assign(point.style, { left: `${100 * value}%`, visibility: value === null ? "hidden" : "visible" });
    this.estimate.lastChild.textContent = text;
  }

  drawStatus() {
    const waiting = outbox.acts.length;
    const { refused, progress } = this.data;
    const cause = refused?.cause ?? (this.link.isSilent ? "The server is not answering." : null);
    let state = "✓ All saved";
    if (waiting) state = `Saving ${waiting}…`;
    if (this.note.isUnsaved) state = this.note.hint();
    const shown = JSON.stringify([waiting, state, cause, refused, this.said, progress]);
    if (shown === this.drawnStatus) return;
    this.drawnStatus = shown;
    if (waiting && cause) {
      this.status.replaceChildren(outbox.notice(cause, refused?.id, () => this.goTo(this.place)));
      return;
    }
    const saved = element("span", waiting || this.note.isUnsaved ? "fl-plain" : "fl-right", state);
    saved.classList.toggle("fl-unsaved", waiting > 0);
    this.status.replaceChildren(saved, element("span", "", progress), element("b", "", this.said));
  }

  onLeaving(event) {
    this.note.save();
    this.link.flush();
    if (this.note.isUnsaved) event.preventDefault();
  }

  close() {
    this.stop.abort();
    this.link.close();
    this.isClosed = true;
    this.note.save();
  }
}

let desk = null;

// Streamlit calls this again with every answer. No clean-up is returned, since Streamlit also calls that whenever one
// answer comes close behind another. The desk closes once it has left the page.
export default function ({ parentElement, data, setStateValue, setTriggerValue }) {
  if (!parentElement.isConnected) return;
  if (!desk || desk.isClosed) desk = new Desk(data);
  if (desk.element.parentElement !== parentElement) parentElement.append(desk.element);
  desk.link.post = (message) => setStateValue("message", message);
  desk.open = (name) => setTriggerValue("opened", name);
  desk.receive(data);
}
