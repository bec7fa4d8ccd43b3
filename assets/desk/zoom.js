// One zoom and one position for several panes of the same size. `x` and `y` are shares of a pane's side.

const MOST_ZOOM = 32;
const WHEEL_PIXELS_TO_DOUBLE = 250;

class Zoom {
  constructor(holder) {
    this.holder = holder;
    this.reset();
  }

  attach(pane) {
    pane.ondblclick = () => this.reset();
    pane.addEventListener("wheel", (event) => this.onWheel(pane, event), { passive: false });
    pane.onpointerdown = (event) => {
      pane.setPointerCapture(event.pointerId);
      let last = event;
      pane.onpointermove = (move) => {
        const across = (move.clientX - last.clientX) / pane.clientWidth;
        const down = (move.clientY - last.clientY) / pane.clientHeight;
        this.set(this.scale, this.x + across, this.y + down);
        last = move;
      };
    };
    pane.onlostpointercapture = () => (pane.onpointermove = null);
  }

  onWheel(pane, event) {
    if (this.scale === 1 && event.deltaY > 0) return; // the page scrolls
    event.preventDefault();
    const box = pane.getBoundingClientRect();
    const factor = 2 ** (-event.deltaY / WHEEL_PIXELS_TO_DOUBLE);
    this.by(factor, (event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
  }

  // Zoom so that the point at (x, y) stays where it is.
  by(factor, x = 0.5, y = 0.5) {
    const scale = clamp(this.scale * factor, 1, MOST_ZOOM);
    const grown = scale / this.scale;
    this.set(scale, x - (x - this.x) * grown, y - (y - this.y) * grown);
  }

  reset() {
    this.set(1, 0, 0);
  }

  set(scale, x, y) {
    this.scale = scale;
    this.x = clamp(x, 1 - scale, 0);
    this.y = clamp(y, 1 - scale, 0);
    this.holder.style.setProperty("--fl-zoom", `translate(${100 * this.x}%, ${100 * this.y}%) scale(${scale})`);
    this.holder.classList.toggle("fl-zoomed", scale > 1);
  }
}
