// An image on which a person places a square, by a click or the arrow keys. It reports the square's top left corner.
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const STEPS_ACROSS = 16;

export default function ({ data, parentElement, setStateValue }) {
  const { source, height, width, side } = data;
  const board = parentElement.querySelector(".fl-placer");
  const frame = board.querySelector("i");
  // Once a person has moved it, the board knows best: an answer may be for an earlier move.
  board.place ??= data.place;
  board.querySelector("img").src = source;

  function show([top, left]) {
    const within = (value, length) => Math.max(0, Math.min(length - side, Math.round(value)));
    board.place = [within(top, height), within(left, width)];
    frame.style.top = `${(100 * board.place[0]) / height}%`;
    frame.style.left = `${(100 * board.place[1]) / width}%`;
    frame.style.height = `${(100 * side) / height}%`;
    frame.style.width = `${(100 * side) / width}%`;
  }

  function move(place) {
    show(place);
    setStateValue("place", board.place);
  }

  show(board.place);
  board.onclick = event => {
    const box = board.getBoundingClientRect();
    const down = ((event.clientY - box.top) / box.height) * height;
    const across = ((event.clientX - box.left) / box.width) * width;
    move([down - side / 2, across - side / 2]);
  };
  board.onkeydown = event => {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const step = Math.ceil(width / STEPS_ACROSS);
    move(board.place.map((value, axis) => value + step * ARROWS[event.key][axis]));
  };
}
