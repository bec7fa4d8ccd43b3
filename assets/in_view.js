// Presses the button of each part of a page that waits to be drawn, once that part is in view. See in_view.py.
(() => {
  const PAUSE = 80; // milliseconds between looks
  const PATIENCE = 4000; // for the server to begin a draw
  const WAITING = '[class*="st-key-waiting-"]';
  const STATE = 'data-test-script-state';
  if (window.faultlensInView) return;
  const askedAt = new WeakMap();
  const isAtRest = () => document.querySelector(`[${STATE}="notRunning"]`);

  // A new draw stops the one under way, and the press that it was for is lost. So the person's own press goes first.
  let pressedAt = 0;
  const notePress = (event) => {
    if (event.isTrusted && event.target.closest('button, a, img')) pressedAt = Date.now();
  };
  const noteDraw = () => {
    if (!isAtRest()) pressedAt = 0;
  };
  addEventListener('click', notePress, true);
  new MutationObserver(noteDraw).observe(document.querySelector(`[${STATE}]`), { attributeFilter: [STATE] });

  function look() {
    const places = document.querySelectorAll(WAITING);
    if (!places.length || !isAtRest() || Date.now() - pressedAt < PATIENCE) return;
    const hasScrolled = document.querySelector('[data-testid="stMain"]').scrollTop > 0;
    const ahead = hasScrolled ? innerHeight : 0; // so that a reader does not have to wait for the next
    for (const place of places) {
      const { top, bottom } = place.getBoundingClientRect();
      const button = place.querySelector('button:enabled');
      const isDue = Date.now() - (askedAt.get(button) ?? 0) > PATIENCE; // the person's press may have stopped ours
      if (button && isDue && innerHeight + ahead > top && bottom > -ahead) {
        askedAt.set(button, Date.now());
        button.click();
      }
    }
  }

  window.faultlensInView = setInterval(look, PAUSE);
})();
