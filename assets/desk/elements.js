// Users' text reaches the page only as text nodes and attributes.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(label, key, act) {
  const made = element("button", "fl-button", label);
  if (key) made.append(element("kbd", "", key));
  made.type = "button";
  made.onclick = (event) => {
    if (event.detail) made.blur(); // after a click, or Enter and Space would press it again
    act();
  };
  return made;
}

function field(label, placeholder) {
  const made = element("input", "fl-field");
  made.placeholder = placeholder;
  made.autocomplete = "off";
  made.setAttribute("aria-label", label);
  return made;
}

function picture(source, description) {
  const made = element("img", "fl-pixels");
  made.src = source;
  made.alt = description;
  made.draggable = false;
  return made;
}

const number = (count) => count.toLocaleString("en");
const plural = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
