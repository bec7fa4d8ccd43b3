// The verdicts and undos that the server has not yet confirmed. They are kept in the browser, so that a reload or a
// restart loses none. Each has an id, by which the server saves it once however often it is sent.

class Outbox {
  constructor(run) {
    this.prefix = `faultlens act ${run} `;
    this.outlastsReload = true;
    this.acts = [];
    this.withStorage((storage) => {
      const keys = Object.keys(storage).filter((key) => key.startsWith(this.prefix));
      this.acts = keys.map((key) => JSON.parse(storage.getItem(key))).sort((a, b) => a.time - b.time);
    });
  }

  add(act) {
    const bytes = crypto.getRandomValues(new Uint8Array(8));
    const id = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
    const time = Math.max(Date.now(), (this.acts.at(-1)?.time ?? 0) + 1);
    this.acts.push({ ...act, id, time });
    this.withStorage((storage) => storage.setItem(this.prefix + id, JSON.stringify(this.acts.at(-1))));
  }

  remove(ids) {
    this.acts = this.acts.filter((act) => !ids.includes(act.id));
    this.withStorage((storage) => ids.forEach((id) => storage.removeItem(this.prefix + id)));
  }

  // Return the verdicts, oldest first, that will stand once these are saved after the `saved` ones.
  standingAfter(saved) {
    const undone = new Set(this.acts.map((act) => act.undoes));
    const known = new Set(saved.map((act) => act.id));
    const waiting = this.acts.filter((act) => act.verdict && !known.has(act.id));
    return [...saved, ...waiting].filter((act) => !undone.has(act.id));
  }

  withStorage(use) {
    try {
      use(localStorage);
    } catch {
      this.outlastsReload = false; // storage is full, or turned off
    }
  }
}
