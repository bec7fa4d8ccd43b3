// The map of the Explore page, with its lasso. dashboard/controls/feature_map.py is the other end.

const STEPS = 900; // of a lasso's corner from edge to edge; core/results/feature_map.py has these two as well
const OUTSIDE = 50;
const MAX_CORNERS = 60;
const CLICK_REACH = 7; // pixels around a click without a drag
const MARGIN = 14;

const keyOf = (corners) => "lasso_" + corners.flat().map(asDigits).join("");
const asDigits = (value) => String(Math.min(999, Math.max(0, Math.round(value * STEPS + OUTSIDE)))).padStart(3, "0");

function cornersOf(key) {
  const values = (key.match(/\d{3}/g) ?? []).map((digits) => (digits - OUTSIDE) / STEPS);
  return values.flatMap((value, place) => (place % 2 ? [] : [[value, values[place + 1]]]));
}

function isInside(x, y, corners) {
  let inside = false;
  corners.forEach(([ax, ay], place) => {
    const [bx, by] = corners.at(place - 1);
    if (ay > y !== by > y && x < ax + ((y - ay) * (bx - ax)) / (by - ay)) inside = !inside;
  });
  return inside;
}

function draw(map) {
  const { canvas, data } = map;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const at = (x, y) => [MARGIN + x * (width - 2 * MARGIN), MARGIN + y * (height - 2 * MARGIN)];
  const ink = getComputedStyle(canvas).color;
  const radius = Math.min(4.5, Math.max(1.6, 130 / Math.sqrt(data.x.length)));
  const chosen = map.isDrawing ? [] : map.corners;

  // The rarest colour is drawn last, so that a few mistakes lie on top of many correct images.
  for (const code of data.order) {
    for (const isLit of [false, true]) {
      pen.beginPath();
      data.codes.forEach((own, row) => {
        if (own !== code || isLit !== (!chosen.length || isInside(data.x[row], data.y[row], chosen))) return;
        const [x, y] = at(data.x[row], data.y[row]);
        pen.moveTo(x + radius, y);
        pen.arc(x, y, radius, 0, 2 * Math.PI);
      });
      pen.globalAlpha = isLit ? (data.cases.length ? 0.5 : 0.85) : 0.2;
      pen.fillStyle = data.colours[code];
      pen.fill();
    }
  }
  pen.strokeStyle = ink;
  for (const [x, y, fromX, fromY] of data.cases) {
    const [across, down] = at(x, y);
    const isLit = !chosen.length || isInside(x, y, chosen) || isInside(fromX, fromY, chosen);
    pen.globalAlpha = isLit ? 0.22 : 0.04;
    pen.stroke(new Path2D(`M${at(fromX, fromY)}L${across},${down}`));
    pen.globalAlpha = isLit ? 0.95 : 0.15;
    pen.stroke(new Path2D(`M${across - 3},${down - 3}l6,6m0,-6l-6,6`));
  }
  if (map.corners.length) {
    pen.globalAlpha = 1;
    pen.setLineDash([5, 3]);
    pen.stroke(new Path2D(`M${map.corners.map((corner) => at(...corner)).join("L")}Z`));
  }
}

function mount(parent) {
  const canvas = Object.assign(document.createElement("canvas"), { className: "fl-map" });
  canvas.setAttribute("aria-label", "A map of the images. Drag around some to see them.");
  const map = { canvas, corners: [], isDrawing: false };
  const placeOf = ({ offsetX, offsetY }) => [
    (offsetX - MARGIN) / (canvas.clientWidth - 2 * MARGIN),
    (offsetY - MARGIN) / (canvas.clientHeight - 2 * MARGIN),
  ];
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    Object.assign(map, { corners: [placeOf(event)], isDrawing: true });
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!map.isDrawing) return;
    map.corners.push(placeOf(event));
    map.frame ||= requestAnimationFrame(() => ((map.frame = 0), draw(map)));
  });
  canvas.addEventListener("pointerup", (event) => {
    if (!map.isDrawing) return;
    const [x, y] = placeOf(event);
    const [across, down] = [CLICK_REACH / canvas.clientWidth, CLICK_REACH / canvas.clientHeight];
    const isClick = map.corners.length < 3 || map.corners.every(([a, b]) => Math.hypot(a - x, b - y) < across);
    const around = [[x - across, y - down], [x + across, y - down], [x + across, y + down], [x - across, y + down]];
    const step = Math.ceil(map.corners.length / MAX_CORNERS);
    const key = keyOf(isClick ? around : map.corners.filter((_, place) => place % step === 0));
    Object.assign(map, { corners: cornersOf(key), isDrawing: false, awaited: key });
    draw(map);
    map.send(key);
  });
  new ResizeObserver(() => map.data && draw(map)).observe(canvas);
  parent.append(canvas);
  return map;
}

export default function ({ parentElement, data, setStateValue }) {
  const map = (parentElement.faultlensMap ??= mount(parentElement));
  map.data = data;
  map.send = (key) => setStateValue("lasso", key);
  if (map.awaited === data.lasso) map.awaited = null;
  // An answer that is older than the lasso in hand must not take it away.
  if (!map.isDrawing && !map.awaited) map.corners = cornersOf(data.lasso);
  draw(map);
}
