// Presses the button of each part of a page that waits to be drawn, once that part is in view. See in_view.py.
(() => {
  const PAUSE = 80; // milliseconds between looks
  const WAITING = '[class*="st-key-waiting-"]';
  if (window.faultlensInView) return;
  const asked = new WeakSet();

  function look() {
    const places = document.querySelectorAll(WAITING);
    if (!places.length || !document.querySelector('[data-test-script-state="notRunning"]')) return;
    const hasScrolled = document.querySelector('[data-testid="stMain"]').scrollTop > 0;
    const ahead = hasScrolled ? innerHeight : 0; // so that a reader does not have to wait for the next
    for (const place of places) {
      const { top, bottom } = place.getBoundingClientRect();
      const button = place.querySelector('button:enabled');
      if (button && !asked.has(button) && innerHeight + ahead > top && bottom > -ahead) {
        asked.add(button);
        button.click();
      }
    }
  }

  window.faultlensInView = setInterval(look, PAUSE);
})();
