// Gives the desk its keys wherever the focus is, except in a field, and while Tab leads through the page's controls.

const NOT_FOR_TEXT = ["radio", "checkbox", "button", "range"];
const LEAVING_KEYS = ["Enter", "Escape"];

let typedIn = null; // the field that a person has entered, and not yet left

function isField(target) {
  if (target.isContentEditable || target.tagName === "TEXTAREA") return true;
  return target.tagName === "INPUT" && !NOT_FOR_TEXT.includes(target.type);
}

// A drop-down list would keep the focus in its field after a choice, though nobody means to type on there.
function leaveList() {
  setTimeout(() => {
    const list = document.activeElement;
    if (list.matches("[role=combobox]") && !list.closest(".fl-desk")) list.blur();
  });
}

function listenForKeys(holder, actions, signal) {
  let isTabbing = false;

  function onKey(event) {
    const target = event.target;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !holder.isConnected) return;
    if (document.querySelector("dialog.fl-why")) return;
    if (["Tab", " ", ...LEAVING_KEYS].includes(event.key)) isTabbing = event.key === "Tab";
    if (isField(target)) {
      if (!LEAVING_KEYS.includes(event.key)) return;
      if (target.matches("[role=combobox]")) leaveList();
      else target.blur();
      return;
    }
    if (isTabbing && target !== document.body && !holder.contains(target)) return; // one Tab short of a filter
    const isArrow = event.key.startsWith("Arrow");
    const act = actions()[event.key.toLowerCase()];
    if (!act || (isArrow && target.matches("[type=range], [role=slider]"))) return;
    if (event.key !== "Escape") {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
    if (isArrow || !event.repeat) act(); // a key that is held down judges one case, not a hundred
  }

  function onPointerUp({ target }) {
    isTabbing = false;
    if (target.closest("[role=option]")) leaveList();
  }

  window.addEventListener("keydown", onKey, { capture: true, signal });
  window.addEventListener("pointerup", onPointerUp, { capture: true, signal });
}

// If a field vanishes under a person's fingers, the rest of what they type is no command, here or on the next view.
function dropStrayLetters(event) {
  if ([...LEAVING_KEYS, "Tab"].includes(event.key)) typedIn = null;
  else if (typedIn && !typedIn.isConnected) event.stopImmediatePropagation();
}

window.addEventListener("focusin", ({ target }) => (typedIn = isField(target) ? target : null), { capture: true });
window.addEventListener("pointerdown", ({ target }) => (typedIn = target === typedIn ? typedIn : null), { capture: true });
window.addEventListener("keydown", dropStrayLetters, { capture: true });
