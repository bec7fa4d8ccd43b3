// Scrolls to the part of a page that a link named. See in_view.py.
(() => {
  const PAUSE = 100; // milliseconds between looks
  const part = document.querySelector('[data-fl-linked]')?.closest('[data-testid="stVerticalBlock"]');
  const show = () => part?.scrollIntoView({ block: 'start' });
  // What lies above it may still be growing, so it is shown again until the page is at rest.
  const looking = setInterval(() => {
    show();
    if (document.querySelector('[data-test-script-state="notRunning"]')) clearInterval(looking);
  }, PAUSE);
  part?.style.setProperty('scroll-margin-top', '4rem');
})();
