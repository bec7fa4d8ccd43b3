// Sends what the desk left unsaved, from any page that has no desk. dashboard/reviewing/courier.py is the other end.

const LOOK_EVERY = 300; // milliseconds; a desk that is closing may still add its note

let timer = null;

export default function ({ parentElement, data, setStateValue }) {
  if (!parentElement.isConnected) return;
  const ids = () => outbox.acts.map((act) => act.id).join();
  function send() {
    parentElement.dataset.sent = ids();
    setStateValue("message", { acts: outbox.acts });
  }

  outbox.settle(data);
  parentElement.querySelector(".fl-courier")?.remove();
  if (data.refused) {
    parentElement.append(element("div", "fl-courier", outbox.notice(data.refused.cause, data.refused.id, send)));
  }
  clearInterval(timer);
  timer = setInterval(() => {
    // A message draws the whole page again, so each goes once. The server tries it anew with every draw.
    if (parentElement.isConnected && ids() && ids() !== parentElement.dataset.sent) send();
  }, LOOK_EVERY);
}
