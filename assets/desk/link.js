// The line to the server. Every message says all that is wanted, so only the latest matters and any may be lost.

const TICK = 100; // milliseconds, as are the others
const GAP = 250; // between messages, while one is unanswered
const PATIENCE = 3000;

class Link {
  constructor(desk) {
    this.desk = desk;
    this.sent = this.answered = Date.now(); // as numbers of messages; unlike any that an earlier page sent
    this.sentAt = this.waitingSince = 0;
    this.hasNews = false;
    this.isStuck = false;
    this.timer = setInterval(() => this.tick(), TICK);
  }

  get isSilent() {
    return this.answered < this.sent && Date.now() - this.waitingSince > PATIENCE;
  }

  soon() {
    this.hasNews = true;
    if (this.answered >= this.sent) setTimeout(() => this.flush()); // once the key's result has been drawn
  }

  flush() {
    if (!this.hasNews || !this.desk.element.isConnected) return;
    if (this.answered >= this.sent) this.waitingSince = Date.now();
    this.hasNews = false;
    this.sentAt = Date.now();
    this.post({ ...this.desk.message(), number: ++this.sent });
  }

  // `isStuck` is set if the server could not do as asked, so that it is asked again only now and then.
  heard(number, isStuck) {
    if (number > this.answered && number <= this.sent) {
      this.answered = number;
      this.waitingSince = Date.now();
    }
    this.isStuck = isStuck;
  }

  tick() {
    if (!this.desk.element.isConnected) return this.desk.close();
    const isSlow = this.answered < this.sent || this.isStuck;
    const since = Date.now() - this.sentAt;
    if (since > (isSlow ? PATIENCE : GAP) && this.desk.isWaiting()) this.hasNews = true;
    if (since > GAP) this.flush();
    if (this.isSilent) this.desk.drawStatus();
  }

  close() {
    clearInterval(this.timer);
  }
}
