// Presses the button of each part of a page that waits to be drawn, once that part is in view. See in_view.py.
(() => {
  const PAUSE = 80; // milliseconds between looks
  const AFTER_A_PRESS = 1000; // the server may not have begun to answer it, and the URL may be about to change
  const AGAIN = 5000; // since the person's own press stops the draw that was asked for
  const WAITING = '[class*="st-key-waiting-"]';
  if (window.faultlensInView) return;
  const askedAt = new WeakMap();
  let pressedAt = 0;
  addEventListener('click', (event) => event.isTrusted && event.target.closest('button') && (pressedAt = Date.now()), true);

  function look() {
    const places = document.querySelectorAll(WAITING);
    if (!places.length || !document.querySelector('[data-test-script-state="notRunning"]')) return;
    if (Date.now() - pressedAt < AFTER_A_PRESS) return;
    const hasScrolled = document.querySelector('[data-testid="stMain"]').scrollTop > 0;
    const ahead = hasScrolled ? innerHeight : 0; // so that a reader does not have to wait for the next
    for (const place of places) {
      const { top, bottom } = place.getBoundingClientRect();
      const button = place.querySelector('button:enabled');
      if (button && Date.now() - (askedAt.get(button) ?? 0) > AGAIN && innerHeight + ahead > top && bottom > -ahead) {
        askedAt.set(button, Date.now());
        button.click();
      }
    }
  }

  window.faultlensInView = setInterval(look, PAUSE);
})();
