// Gives the desk its keys wherever the focus is, except while a person types.

const NOT_FOR_TEXT = ["radio", "checkbox", "button", "range"];

function isTyping(target, holder) {
  if (target.isContentEditable || target.tagName === "TEXTAREA") return true;
  if (target.getAttribute("aria-expanded") === "true" && target.getAttribute("role") === "combobox") return true;
  if (target.tagName !== "INPUT" || NOT_FOR_TEXT.includes(target.type)) return false;
  // A drop-down list keeps the focus in its field after a choice, though nobody means to type there.
  return holder.contains(target) || target.getAttribute("role") !== "combobox";
}

function listenForKeys(holder, actions, signal) {
  function onKey(event) {
    const target = event.target;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (isTyping(target, holder)) {
      const leaves = ["Enter", "Escape"].includes(event.key) && target.getAttribute("role") !== "combobox";
      if (leaves) target.blur();
      return;
    }
    const isArrow = event.key.startsWith("Arrow");
    const act = actions[event.key.toLowerCase()];
    if (!act || (isArrow && target.matches("[type=range], [role=slider]"))) return;
    if (event.key !== "Escape") {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
    if (isArrow || !event.repeat) act(); // a key that is held down judges one case, not a hundred
  }
  window.addEventListener("keydown", onKey, { capture: true, signal });
}
