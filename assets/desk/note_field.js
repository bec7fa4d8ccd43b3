// The field for notes. With one case on screen it edits that case's note, which is saved on leaving the field.
// Otherwise what is typed waits for Enter or a verdict, and is then added to the notes of the chosen cases.

class NoteField {
  constructor(desk) {
    this.desk = desk;
    this.draft = recall("note"); // typed, and not yet in the outbox
    this.isEdit = false;
    this.input = field("Note", "Add a note  (N)");
    this.input.maxLength = desk.data.longestNote;
    this.input.oninput = () => this.onInput();
    this.input.onblur = () => this.saveEdit();
    this.input.onkeydown = (event) => {
      if (event.key === "Enter" && !event.isComposing) this.save();
    };
  }

  get isUnsaved() {
    return this.isEdit || Boolean(this.draft?.trim());
  }

  hint() {
    if (this.isEdit) return "Enter saves the note.";
    return this.desk.view.chosen().length ? "The note goes with your verdict." : "Choose a case for the note.";
  }

  onInput() {
    if (this.draft === null) this.isEdit = this.desk.view.single() !== undefined;
    this.draft = this.input.value;
    if (!this.isEdit) remember("note", this.draft || null);
    this.desk.drawStatus();
  }

  saveEdit() {
    if (this.isEdit) this.save();
    else if (!this.isUnsaved) this.draft = null;
  }

  save() {
    if (!this.isUnsaved || !this.desk.view.chosen().length) return;
    const note = this.draft.trim();
    if (!this.isEdit || note !== this.standing()) this.desk.record({ note, adds: !this.isEdit });
    this.draft = null;
    this.isEdit = false;
    remember("note", null);
    this.desk.draw();
  }

  // Return the reviewer's note on the case on screen, as it will be once the outbox is saved.
  standing() {
    const shown = this.desk.view.single();
    if (!shown) return "";
    const waiting = this.desk.waitingFor(shown).filter((act) => !act.verdict && act.reviewer === this.desk.reviewer);
    const written = (note, act) => (act.adds && note ? `${note} | ${act.note}` : act.note);
    return waiting.reduce(written, shown.mark.note);
  }

  draw() {
    const text = this.draft ?? this.standing();
    if (this.input.value !== text) this.input.value = text;
  }
}
