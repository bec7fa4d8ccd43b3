// Gives the desk its keys wherever the focus is, except in a field. Wherever the caret shows, a letter is a letter.

const NOT_FOR_TEXT = ["radio", "checkbox", "button", "range"];
const LEAVING_KEYS = ["Enter", "Escape"];

let typedIn = null; // the field that a person has entered, and not yet left

function isField(target) {
  return target.isContentEditable || target.tagName === "TEXTAREA" || (target.tagName === "INPUT" && !NOT_FOR_TEXT.includes(target.type));
}

// A drop-down list would keep the focus in its field after a choice, though nobody means to type on there.
function leaveList() {
  setTimeout(() => {
    const list = document.activeElement;
    if (list.matches("[role=combobox]") && !list.closest(".fl-desk")) list.blur();
  });
}

function listenForKeys(holder, actions, signal) {
  function onKey(event) {
    const target = event.target;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !holder.isConnected) return;
    if (isField(target)) {
      if (!LEAVING_KEYS.includes(event.key)) return;
      if (target.matches("[role=combobox]")) leaveList();
      else target.blur();
      return;
    }
    const isArrow = event.key.startsWith("Arrow");
    const act = actions()[event.key.toLowerCase()];
    if (!act || (isArrow && target.matches("[type=range], [role=slider]"))) return;
    if (event.key !== "Escape") {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
    if (isArrow || !event.repeat) act(); // a key that is held down judges one case, not a hundred
  }
  window.addEventListener("keydown", onKey, { capture: true, signal });
  window.addEventListener("pointerup", (event) => event.target.closest("[role=option]") && leaveList(), { capture: true, signal });
}

// If a field vanishes under a person's fingers, the rest of what they type is no command, here or on the next view.
function dropStrayLetters(event) {
  if ([...LEAVING_KEYS, "Tab"].includes(event.key)) typedIn = null;
  else if (typedIn && !typedIn.isConnected) event.stopImmediatePropagation();
}

window.addEventListener("focusin", ({ target }) => (typedIn = isField(target) ? target : null), { capture: true });
window.addEventListener("pointerdown", ({ target }) => (typedIn = target === typedIn ? typedIn : null), { capture: true });
window.addEventListener("keydown", dropStrayLetters, { capture: true });
