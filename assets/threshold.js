// A threshold and an unsure band to drag. Everything is counted here, from the stored scores, so nothing waits for the server.
const WIDTH = 720;
const LEFT = 44;
const RIGHT = 14;
const CURVES = { top: 10, height: 170 };
const SCORES = { middle: 250, reach: 48 };
const HEIGHT = 336;
const BINS = 60;
const POINTS = 240;
const MAX_PICTURES = 16;
const KEY_STEP = 0.1; // in log-odds
const TICKS = [1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999, 0.99999];
const WIDEST = 13; // log-odds; scores beyond it are drawn at the edge

const logit = p => Math.log(p) - Math.log1p(-p);
const sigmoid = z => 1 / (1 + Math.exp(-z));
// A tie goes to the even digit, as in Python, so that 77 of 80 reads as it does in the scorecard.
const oneDecimal = value => (Number.isInteger(4 * value) && !Number.isInteger(2 * value) ? Math.round(5 * value) / 5 : value).toFixed(1);
const percent = share => (Number.isNaN(share) ? "–" : `${share === 1 || share === 0 ? 100 * share : oneDecimal(Math.min(99.9, Math.max(0.1, 100 * share)))}%`);
const number = count => count.toLocaleString("en");
const isProbability = value => value > 0 && value < 1;

// Two digits of whichever is smaller, the probability or its complement: 0.031 and 0.9987.
function tidy(p) {
  return p < 0.5 ? Number(p.toPrecision(2)) : Number((1 - Number((1 - p).toPrecision(2))).toFixed(8));
}

// How many of the sorted scores lie below `value`; or up to and including it.
function below(sorted, value, including = false) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value || (including && sorted[middle] === value)) low = middle + 1;
    else high = middle;
  }
  return low;
}

function countsAt({ positives, negatives, ratio }, threshold) {
  const missed = below(positives, threshold);
  const alarms = negatives.length - below(negatives, threshold);
  const recall = (positives.length - missed) / positives.length;
  // By the data's own ratio of the classes, since a sample may have extra images of the rare one.
  const precision = recall / (recall + (ratio * alarms) / Math.max(1, negatives.length));
  return { missed, found: positives.length - missed, alarms, recall, precision };
}

function made(tag, attributes = {}, ...children) {
  const isDrawn = ["svg", "g", "path", "rect", "line", "text", "circle"].includes(tag);
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

class Axis {
  constructor({ clean, threshold, unsure }) {
    const ends = [clean.positives, clean.negatives].flatMap(side => [side[0], side.at(-1)]);
    const marks = [threshold, ...(unsure ?? [])].filter(isProbability).flatMap(p => [logit(p) - 1, logit(p) + 1]);
    const places = [-3, 3, ...ends.filter(p => p !== undefined).map(p => Math.max(-WIDEST, Math.min(WIDEST, logit(p))))];
    this.low = Math.min(...places, ...marks) - 0.3;
    this.high = Math.max(...places, ...marks) + 0.3;
  }

  share(p) {
    return Math.max(0, Math.min(1, (logit(p) - this.low) / (this.high - this.low)));
  }

  x(p) {
    return LEFT + this.share(p) * (WIDTH - LEFT - RIGHT);
  }

  probability(x) {
    const share = Math.max(0, Math.min(1, (x - LEFT) / (WIDTH - LEFT - RIGHT)));
    return sigmoid(this.low + share * (this.high - this.low));
  }
}

function curve(axis, sides, measure, kind) {
  let path = "";
  let pen = "M";
  for (let point = 0; point <= POINTS; point++) {
    const x = LEFT + (point / POINTS) * (WIDTH - LEFT - RIGHT);
    const value = countsAt(sides, axis.probability(x))[measure];
    if (Number.isNaN(value)) continue;
    path += `${pen}${x.toFixed(1)},${(CURVES.top + (1 - value) * CURVES.height).toFixed(1)}`;
    pen = "L";
  }
  return made("path", { d: path, class: `fl-th-curve fl-th-${measure} ${kind}` });
}

// Each class has its own scale, and heights go by the square root, so that a single image still shows.
function histogram(axis, scores, direction, kind) {
  const counts = Array(BINS).fill(0);
  for (const score of scores) counts[Math.min(BINS - 1, Math.floor(axis.share(score) * BINS))]++;
  const width = (WIDTH - LEFT - RIGHT) / BINS;
  const tallest = Math.max(1, ...counts);
  return counts.map((count, bin) => {
    const height = count ? Math.max(2, SCORES.reach * Math.sqrt(count / tallest)) : 0;
    const y = direction > 0 ? SCORES.middle - height : SCORES.middle + 1;
    return made("rect", { x: LEFT + bin * width, y, width: width - 1, height, class: kind });
  });
}

function background(axis, data) {
  const parts = [];
  for (const value of [0, 0.5, 1]) {
    const y = CURVES.top + (1 - value) * CURVES.height;
    parts.push(made("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y, y2: y, class: "fl-th-grid" }));
    parts.push(made("text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, percent(value)));
  }
  for (const tick of TICKS.filter(p => axis.share(p) > 0.01 && axis.share(p) < 0.99)) {
    const text = tick.toLocaleString("en", { maximumFractionDigits: 6 });
    parts.push(made("text", { x: axis.x(tick), y: HEIGHT - 22, "text-anchor": "middle" }, text));
  }
  parts.push(made("text", { x: WIDTH / 2, y: HEIGHT - 4, "text-anchor": "middle" }, `The model's probability of ${data.name}`));
  parts.push(...histogram(axis, data.clean.positives, 1, "fl-th-positives"));
  parts.push(...histogram(axis, data.clean.negatives, -1, "fl-th-negatives"));
  for (const measure of ["precision", "recall"]) {
    if (data.corrupted) parts.push(curve(axis, data.corrupted, measure, "fl-th-corrupted"));
    parts.push(curve(axis, data.clean, measure, ""));
  }
  return parts;
}

function legend(data) {
  const entries = [["fl-th-recall", "Recall"], ["fl-th-precision", "Precision"]];
  if (data.corruption) entries.push(["fl-th-corrupted", `Under ${data.corruption}, the worst corruption`]);
  entries.push(["fl-th-positives", `Images of ${data.name}`], ["fl-th-negatives", "Other images"]);
  return made("div", { class: "fl-th-legend" }, ...entries.map(([kind, text]) => made("span", {}, made("i", { class: kind }), text)));
}

class Explorer {
  constructor(data, adopt) {
    this.data = data;
    this.axis = new Axis(data);
    this.values = { threshold: data.threshold, low: data.unsure?.[0], high: data.unsure?.[1] };
    this.shade = made("rect", { y: CURVES.top, height: HEIGHT - 48, class: "fl-th-band" });
    this.handles = { low: this.handle("low"), high: this.handle("high"), threshold: this.handle("threshold") };
    const drawn = [this.shade, ...background(this.axis, data), ...Object.values(this.handles)];
    this.plot = made("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, class: "fl-th-plot" }, ...drawn);
    this.plot.onpointerdown = event => this.grab(event);
    this.plot.onpointermove = event => this.held && this.move(this.held, tidy(this.axis.probability(this.xOf(event))));
    this.plot.onpointerup = this.plot.onpointercancel = () => (this.held = null);

    this.fields = { threshold: this.field("threshold", "Threshold"), low: this.field("low", "Low end"), high: this.field("high", "High end") };
    this.hasBand = made("input", { type: "checkbox" });
    this.hasBand.checked = Boolean(data.unsure);
    this.hasBand.onchange = () => this.toggleBand();
    this.bandFields = made("span", {}, "from ", this.fields.low, " to ", this.fields.high);
    this.figures = made("div", { class: "fl-th-figures", "aria-live": "polite" });
    this.flags = made("code");
    const use = made("button", { type: "button", class: "fl-th-adopt" }, "Use this threshold");
    use.onclick = () => adopt({ threshold: this.values.threshold, unsure: this.band });
    const reset = made("button", { type: "button" }, "Reset");
    reset.onclick = () => this.reset();
    const side = made(
      "div",
      { class: "fl-th-side" },
      made("label", { class: "fl-th-main" }, "Threshold ", this.fields.threshold),
      this.figures,
      made("div", {}, made("label", {}, this.hasBand, " Send unsure images to a person "), this.bandFields),
      made("div", { class: "fl-th-buttons" }, ...(data.canAdopt ? [use] : []), reset),
      this.flags,
    );
    this.movedTitle = made("p", { class: "fl-chart-title" });
    this.moved = made("div", { class: "fl-th-moved" });
    this.pictures = data.pictures.map(picture => ({ ...picture, element: this.figureOf(picture) }));
    const main = made("div", {}, legend(data), this.plot);
    this.element = made("div", { class: "fl-th" }, main, side, made("div", { class: "fl-th-below" }, this.movedTitle, this.moved));
    this.show();
  }

  get band() {
    return this.hasBand.checked ? [this.values.low, this.values.high] : null;
  }

  handle(name) {
    const line = made("line", { y1: CURVES.top, y2: HEIGHT - 38 });
    const knob = made("circle", { cy: name === "threshold" ? 194 : HEIGHT - 40, r: name === "threshold" ? 8 : 6 });
    const label = name === "threshold" ? "Threshold line" : `${name} end of the unsure band`;
    const handle = made("g", { class: `fl-th-handle fl-th-${name}`, tabindex: 0, role: "slider", "aria-label": label }, line, knob);
    handle.onkeydown = event => {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!direction) return;
      event.preventDefault();
      const from = Math.max(this.axis.low, Math.min(this.axis.high, logit(this.values[name])));
      this.move(name, tidy(sigmoid(from + direction * KEY_STEP)));
    };
    return handle;
  }

  field(name, label) {
    const field = made("input", { type: "text", inputmode: "decimal", "aria-label": label });
    field.oninput = () => {
      const value = Number(field.value.replace(",", "."));
      const fits = field.value.trim() !== "" && (name === "threshold" ? isProbability(value) : value >= 0 && value <= 1);
      field.setAttribute("aria-invalid", !(fits && this.move(name, value, field)));
    };
    field.onblur = () => this.show();
    return field;
  }

  figureOf({ id, source, score, label }) {
    const image = made("img", { class: "fl-pixels", src: source, alt: id });
    const caption = made("figcaption", {}, `p = ${tidy(score)}`);
    return made("figure", { class: "fl-figure", title: id }, made("div", { class: "fl-figure-title" }, label), image, caption);
  }

  xOf(event) {
    const box = this.plot.getBoundingClientRect();
    return ((event.clientX - box.left) / box.width) * WIDTH;
  }

  // A press near an end of the band takes that end, and any other takes the threshold.
  grab(event) {
    const x = this.xOf(event);
    const distance = name => Math.abs(this.axis.x(this.values[name]) - x);
    const near = (this.band ? ["threshold", "low", "high"] : []).filter(name => distance(name) < 12);
    this.held = near.sort((one, other) => distance(one) - distance(other))[0] ?? "threshold";
    this.plot.setPointerCapture(event.pointerId);
    this.move(this.held, tidy(this.axis.probability(x)));
  }

  // Say whether the value was taken: the ends of the band cannot pass each other.
  move(name, value, typedIn = null) {
    if ((name === "low" && value >= this.values.high) || (name === "high" && value <= this.values.low)) return false;
    this.values[name] = value;
    this.show(typedIn);
    return true;
  }

  toggleBand() {
    const middle = logit(this.values.threshold);
    this.values.low ??= tidy(sigmoid(middle - 1));
    this.values.high ??= tidy(sigmoid(middle + 1));
    this.show();
  }

  reset() {
    this.values = { threshold: this.data.threshold, low: this.data.unsure?.[0], high: this.data.unsure?.[1] };
    this.hasBand.checked = Boolean(this.data.unsure);
    this.show();
  }

  show(typedIn = null) {
    const band = this.band;
    for (const [name, handle] of Object.entries(this.handles)) {
      const isShown = name === "threshold" || band;
      handle.style.display = isShown ? "" : "none";
      if (!isShown) continue;
      handle.setAttribute("transform", `translate(${this.axis.x(this.values[name])})`);
      handle.setAttribute("aria-valuenow", this.values[name]);
      if (this.fields[name] === typedIn) continue;
      this.fields[name].value = this.values[name];
      this.fields[name].removeAttribute("aria-invalid");
    }
    this.bandFields.style.visibility = band ? "" : "hidden";
    this.shade.setAttribute("x", band ? this.axis.x(band[0]) : 0);
    this.shade.setAttribute("width", band ? this.axis.x(band[1]) - this.axis.x(band[0]) : 0);
    this.flags.textContent = `In a terminal: --threshold ${this.values.threshold}${band ? ` --unsure ${band.join(",")}` : ""}`;
    this.showFigures(band);
    this.showMoved();
  }

  showFigures(band) {
    const { clean, corrupted, corruption } = this.data;
    const { found, missed, alarms, recall, precision } = countsAt(clean, this.values.threshold);
    const rows = [
      ["Recall", percent(recall), `${number(found)} found, ${number(missed)} missed`],
      ["Precision", percent(precision), `${number(alarms)} false alarms among ${number(clean.negatives.length)} other images`],
    ];
    if (corrupted) {
      const under = countsAt(corrupted, this.values.threshold);
      rows.push([`Recall under ${corruption}`, percent(under.recall), `precision ${percent(under.precision)}`]);
    }
    if (band) {
      const inside = side => below(side, band[1], true) - below(side, band[0]);
      const [sent, all] = [inside(clean.positives) + inside(clean.negatives), clean.positives.length + clean.negatives.length];
      const stillMissed = missed - Math.max(0, Math.min(missed, below(clean.positives, band[1], true)) - below(clean.positives, band[0]));
      rows.push(["Sent to a person", percent(sent / all), `${number(sent)} images; ${number(stillMissed)} missed ones are not among them`]);
    }
    const drawn = rows.map(([title, value, detail]) => made("div", {}, made("span", {}, title), made("b", {}, value), made("small", {}, detail)));
    this.figures.replaceChildren(...drawn);
  }

  showMoved() {
    const { clean, name, threshold: start, hasThreshold } = this.data;
    const now = this.values.threshold;
    const [low, high] = [Math.min(start, now), Math.max(start, now)];
    const [positives, negatives] = [clean.positives, clean.negatives].map(side => below(side, high) - below(side, low));
    const moved = this.pictures.filter(({ score }) => score >= low && score < high);
    const nearest = (one, other) => Math.abs(logit(one.score) - logit(now)) - Math.abs(logit(other.score) - logit(now));
    const candidates = (now === start ? [...this.pictures] : moved).sort(nearest);
    // Half of the places are kept for the rare class, which is what the person came to see.
    const own = candidates.filter(one => one.isPositive);
    const others = candidates.filter(one => !one.isPositive).slice(0, MAX_PICTURES - Math.min(own.length, MAX_PICTURES / 2));
    const shown = [...own.slice(0, MAX_PICTURES - others.length), ...others];
    for (const { element, score, isPositive } of shown) {
      element.lastChild.className = score >= now === isPositive ? "fl-right" : "fl-wrong";
      element.lastChild.textContent = `${score >= now === isPositive ? "✓" : "✗"} ${tidy(score)}`;
    }
    this.moved.replaceChildren(...shown.map(one => one.element));
    const since = hasThreshold ? `Against the model's own ${start}` : `Against ${start}`;
    const change = now < start ? `more of ${name} found, and ${number(negatives)} more` : `more of ${name} missed, and ${number(negatives)} fewer`;
    const some = shown.length < positives + negatives ? ` Here are ${shown.length} of them.` : "";
    this.movedTitle.textContent = now === start ? "The images nearest to the threshold" : `${since}: ${number(positives)} ${change} false alarms.${some}`;
  }
}

export default function ({ data, parentElement, setTriggerValue }) {
  // The page may be drawn again at any time. What the person has dragged must stay where it is.
  const existing = parentElement.querySelector(".fl-th");
  if (existing?.dataset.run === data.run) {
    existing.adopt = choice => setTriggerValue("adopt", choice);
    return;
  }
  existing?.remove();
  const { element } = new Explorer(data, choice => element.adopt(choice));
  element.dataset.run = data.run;
  element.adopt = choice => setTriggerValue("adopt", choice);
  parentElement.append(element);
}
