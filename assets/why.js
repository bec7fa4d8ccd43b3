// Opens a panel for the image that was clicked. dashboard/controls/explaining.py is the other end.

const ASK_AGAIN_AFTER = 1500; // milliseconds; a redraw of the page can swallow a question

let send = null;
let open = null; // the panel on show, and its question

function close() {
  if (!open) return;
  clearInterval(open.timer);
  open.panel.remove();
  open = null;
}

function show(picture) {
  close();
  const panel = document.createElement("dialog");
  panel.className = "fl-why";
  panel.setAttribute("aria-label", "Why the model predicts this");
  panel.innerHTML = '<button aria-label="Close">✕</button><div><p class="fl-note">Asking the model…</p></div>';
  const app = getComputedStyle(document.querySelector(".stApp"));
  Object.assign(panel.style, { color: app.color, background: app.backgroundColor, fontFamily: app.fontFamily });
  panel.addEventListener("close", close);
  panel.addEventListener("click", ({ target }) => (target === panel || target.tagName === "BUTTON") && close());
  // Inside a dialog of the page, or a click on the panel would count as one outside that dialog, and close it.
  (picture.closest("[role=dialog]") ?? document.body).append(panel);
  panel.showModal();
  const run = new URLSearchParams(location.search).get("run") ?? "";
  const question = { number: Date.now(), run, source: picture.src, image: picture.dataset.why ?? "" };
  open = { panel, question, timer: setInterval(() => send(question), ASK_AGAIN_AFTER) };
  send(question);
}

// The review desk has its own use for a click on a picture, and so has a button that names one by its place.
function pictureOf(target) {
  const button = target.closest("[data-why-of]");
  if (!button) return target.closest("img[data-why]");
  let holder = button;
  while (holder && !holder.querySelector("img")) holder = holder.parentElement;
  return holder?.querySelectorAll("img")[button.dataset.whyOf];
}

if (!window.faultlensExplains) {
  window.faultlensExplains = true;
  document.addEventListener("click", ({ target }) => {
    const picture = target.closest?.(".fl-placer, a") ? null : pictureOf(target);
    if (picture) show(picture);
  });
  window.addEventListener(
    "keydown",
    (event) => {
      if (!open || event.key !== "Escape") return;
      event.stopImmediatePropagation(); // or the page's own dialog would close too
      close();
    },
    { capture: true },
  );
}

export default function ({ data, setTriggerValue }) {
  send = (question) => setTriggerValue("asked", question);
  if (data && data.number === open?.question.number) {
    clearInterval(open.timer);
    open.panel.lastChild.innerHTML = data.html;
  }
}
