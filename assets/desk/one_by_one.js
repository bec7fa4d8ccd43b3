// The view of one case at a time. The place after the last case is the end of the queue.

const KEPT_BEHIND = 20;
const ZOOM_STEP = 1.5;

class OneByOne {
  constructor(desk) {
    this.desk = desk;
    this.back = button("Back", "←", () => this.step(-1));
    this.next = button("Next", "→", () => this.step(1));
    this.controls = [this.back, this.next];
    this.question = element("p", "fl-chart-title");
    this.mark = element("div", "fl-opinions");
    this.panes = ["original", "changed", "difference", "flip"].map(() => element("div", "fl-pane"));
    this.panes[3].classList.add("fl-flip");
    this.figures = element("div", "fl-grid fl-panes");
    this.facts = element("div", "");
    this.closeUp = element("div", "fl-close-up");
    this.element = element("div", "fl-one");
    this.zoom = new Zoom(this.figures);
    this.panes.forEach((pane) => this.zoom.attach(pane));
    const zoomIn = () => this.zoom.by(ZOOM_STEP);
    this.keys = { "+": zoomIn, "=": zoomIn, "-": () => this.zoom.by(1 / ZOOM_STEP), 0: () => this.zoom.reset() };
  }

  range() {
    return [this.desk.place - KEPT_BEHIND, this.desk.place + this.desk.data.ahead];
  }

  first() {
    return this.desk.place;
  }

  single() {
    return this.desk.cases.get(this.desk.place);
  }

  chosen() {
    return this.desk.cases.has(this.desk.place) ? [this.desk.place] : [];
  }

  nothingChosen() {
    return this.desk.place < this.desk.data.total ? "This case has not arrived yet, so that key did nothing." : "";
  }

  wantsCloseUp() {
    return this.desk.cases.get(this.desk.place)?.closeUp === null;
  }

  step(by) {
    this.desk.goTo(clamp(this.desk.place + by, 0, this.desk.data.total));
  }

  afterVerdict() {
    this.step(1);
  }

  draw() {
    const { place, data, cases } = this.desk;
    const shown = cases.get(place);
    this.back.disabled = place === 0;
    this.next.disabled = place >= data.total;
    this.element.dataset.case = shown?.name ?? "";
    if (!shown) {
      this.drawn = null;
      this.element.replaceChildren(place < data.total ? element("p", "fl-note", "Fetching the case…") : this.ending());
      return;
    }
    if (this.drawn !== shown) this.drawCase(shown);
    const mark = this.desk.markOf(shown);
    const where = element("span", "fl-place", `Case ${number(place + 1)} of ${number(data.total)}`);
    this.mark.replaceChildren(where, badge(mark), ...mark.opinions.map((said) => element("span", "fl-plain", said)));
    if (this.drawnCloseUp !== shown.closeUp) {
      this.closeUp.innerHTML = shown.closeUp ?? '<p class="fl-note">Saliency and probabilities follow…</p>';
      this.drawnCloseUp = shown.closeUp;
    }
  }

  drawCase(shown) {
    const [original, changed] = shown.figures; // a clean mistake has the first alone
    this.question.textContent = changed ? `Does the changed image still show ${shown.label}?` : `Does this image show ${shown.label}?`;
    if (this.desk.data.isLabelling) this.question.textContent = `The model says ${shown.prediction}. What does this image show?`;
    const figures = [...shown.figures];
    const images = figures.map(({ image }) => [image]);
    if (changed) {
      figures.push({ title: "Flip", caption: "the two in turn", tone: "plain" });
      images.push([original, changed].map(({ image }) => image.cloneNode()));
    }
    this.figures.replaceChildren(
      ...figures.map(({ title, caption, tone }, place) => {
        this.panes[place].replaceChildren(...images[place]);
        const words = [element("div", "fl-figure-title", title), element("figcaption", `fl-${tone}`, caption)];
        return element("figure", "fl-figure", words[0], this.panes[place], words[1]);
      }),
    );
    this.facts.innerHTML = shown.facts; // escaped by the server, as `closeUp` is
    if (!this.drawn) {
      const hint = element("p", "fl-note", "Scroll up or press + to zoom, drag to pan, and press 0 to see the whole.");
      const heading = element("div", "fl-bar-row", this.question, this.mark);
      this.element.replaceChildren(heading, this.figures, this.facts, hint, this.closeUp);
    }
    this.drawn = shown;
  }

  ending() {
    const { data } = this.desk;
    const counts = outbox.acts.length ? "Counting once the last verdicts are saved…" : data.queueCounts;
    const heading = element("p", "fl-headline", `That was the last of ${plural(data.total, "case")}.`);
    const end = element("div", "fl-info fl-end", heading, element("p", "fl-text", counts));
    if (data.firstOpen !== null && !outbox.acts.length) {
      end.append(button("Go to the first not yet judged", "", () => this.desk.goTo(data.firstOpen)));
    }
    return end;
  }
}

function badge(mark) {
  const made = element("span", `fl-verdict fl-${mark.verdict || "open"}`, mark.text);
  if (mark.waiting) made.append(" · saving");
  return made;
}
