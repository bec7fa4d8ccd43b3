// Scrolls once, and no further than needed, so that a new result's headline and first picture are both in view.
(() => {
  const MARGIN = 12; // pixels
  const PAUSE = 100; // milliseconds between looks
  const LOOKS = 100;
  const PICTURES = '.fl-figure, .js-plotly-plot, [class*="st-key-waiting-"]';
  const start = document.querySelector('[data-fl-arrived]');
  const key = `revealed ${start?.dataset.flArrived}`;
  if (!start || sessionStorage.getItem(key)) return;

  const follows = (element) => start.compareDocumentPosition(element) & Node.DOCUMENT_POSITION_FOLLOWING;
  const first = (selector) => [...document.querySelectorAll(selector)].find(follows);

  function look(left) {
    if (!start.isConnected || sessionStorage.getItem(key)) return;
    const headline = first('.fl-headline');
    const picture = first(PICTURES);
    const drawn = picture && document.querySelector('[data-test-script-state="notRunning"]');
    if (!drawn && left) {
      setTimeout(look, PAUSE, left - 1);
      return;
    }
    sessionStorage.setItem(key, 'yes');
    const typing = document.activeElement?.matches('input, textarea');
    if (!headline || typing) return;
    const hidden = (picture ?? headline).getBoundingClientRect().bottom + MARGIN - innerHeight;
    const room = headline.getBoundingClientRect().top - MARGIN;
    const distance = Math.min(hidden, room);
    const still = matchMedia('(prefers-reduced-motion: reduce)').matches;
    if (distance > 0) {
      start.closest('[data-testid="stMain"]').scrollBy({ top: distance, behavior: still ? 'instant' : 'smooth' });
    }
  }

  setTimeout(look, PAUSE, LOOKS);
})();
