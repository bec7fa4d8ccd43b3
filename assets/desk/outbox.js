// The verdicts, notes and undos that the server has not yet confirmed, on any run. They are kept in the browser, so that
// a reload or a restart loses none. Each has an id, by which the server saves it once however often it is sent.

const STORED_ACT = /^faultlens act (\S+) \w+$/;
const storageKey = (act) => `faultlens act ${act.run} ${act.id}`;

class Outbox {
  constructor() {
    this.outlastsReload = true;
    this.acts = [];
    this.unknownRuns = new Set(); // those of another workspace that was served at this address, whose acts wait for it
    this.gather();
    window.addEventListener("beforeunload", (event) => {
      if (this.acts.length) event.preventDefault(); // the browser then asks before it leaves
    });
  }

  // Take in what other tabs have left unsent, so that an earlier verdict is never saved after a later one.
  gather() {
    this.withStorage((storage) => {
      for (const [key, text] of Object.entries(storage)) {
        const run = STORED_ACT.exec(key)?.[1];
        const isNew = run && !this.unknownRuns.has(run) && !this.acts.some((act) => storageKey(act) === key);
        if (isNew) this.acts.push({ ...JSON.parse(text), run });
      }
    });
    this.acts.sort((a, b) => a.time - b.time);
  }

  add(given) {
    this.gather();
    const bytes = crypto.getRandomValues(new Uint8Array(8));
    const id = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
    const act = { ...given, id, time: Math.max(Date.now(), (this.acts.at(-1)?.time ?? 0) + 1) };
    this.acts.push(act);
    this.withStorage((storage) => storage.setItem(storageKey(act), JSON.stringify(act)));
    return act;
  }

  // Follow the server's receipt for the acts that it was sent.
  settle({ saved, unknownRuns }) {
    this.remove(saved);
    unknownRuns.forEach((run) => this.unknownRuns.add(run));
    this.acts = this.acts.filter((act) => !this.unknownRuns.has(act.run));
  }

  remove(ids) {
    const gone = this.acts.filter((act) => ids.includes(act.id));
    this.acts = this.acts.filter((act) => !gone.includes(act));
    this.withStorage((storage) => gone.forEach((act) => storage.removeItem(storageKey(act))));
  }

  // Return a run's verdicts and notes, oldest first, that will stand once these are saved after the `saved` ones.
  standing(run, saved = []) {
    const undone = new Set(this.acts.map((act) => act.undoes));
    const known = new Set(saved.map((act) => act.id));
    const waiting = this.acts.filter((act) => act.run === run && !act.undoes && !known.has(act.id));
    return [...saved, ...waiting].filter((act) => !undone.has(act.id));
  }

  // Return a box that says why nothing is being saved. Only an act that the server refused can be discarded.
  notice(cause, refusedId, afterDiscarding) {
    const kept = this.outlastsReload ? "This browser keeps trying, also after a reload." : "Do not reload.";
    const kinds = this.acts.map((act) => (act.undoes ? "undo" : act.verdict ? "verdict" : "note"));
    const counts = [...new Set(kinds)].map((kind) => plural(kinds.filter((one) => one === kind).length, kind));
    const words = element("span", "", `${counts.join(" and ")} not saved. ${cause} ${kept} `);
    const box = element("div", "fl-error fl-bar-row", words);
    const discard = () => {
      this.remove([refusedId]);
      afterDiscarding();
    };
    if (refusedId) box.append(button(this.acts.length === 1 ? "Discard it" : "Discard the oldest", "", discard));
    return box;
  }

  withStorage(use) {
    try {
      use(localStorage);
    } catch {
      this.outlastsReload = false; // storage is full, or turned off
    }
  }
}

const outbox = (window.faultlensOutbox ??= new Outbox()); // the desk and the courier are two modules
