// What this tab keeps through a reload, or while it shows another page.

const remembered = {};

function remember(name, value) {
  remembered[name] = value;
  try {
    sessionStorage.setItem(`faultlens ${name}`, JSON.stringify(value));
  } catch {
    // Storage is full, or turned off, so it lasts only until a reload.
  }
}

function recall(name) {
  try {
    return remembered[name] ?? JSON.parse(sessionStorage.getItem(`faultlens ${name}`));
  } catch {
    return null;
  }
}
