"""Types at the review desk as a quick person would, and keeps its own account of what it meant."""

import random
import time

from playwright.sync_api import expect

from faultlens.core.store.reviews import Reviews

_VERDICTS = {"f": "failure", "x": "invalid", "u": "unsure"}
# Notes, for each key, how long it was until the frame that shows another case.
_WATCH = """() => {
    window.lags = [];
    const shown = () => document.querySelector('.fl-one').dataset.case;
    let pressed = null;
    new MutationObserver(() => {
        if (!pressed || !shown() || shown() === pressed.on) return;
        const {at} = pressed;
        pressed = null;
        requestAnimationFrame(() => setTimeout(() => lags.push(performance.now() - at)));
    }).observe(document.querySelector('.fl-one'), {attributes: true});
    window.aboutToPress = () => (pressed = {on: shown(), at: performance.now()}).on;
}"""


def type_at_the_desk(tab, queue, classes, keys, seed=0, meanwhile=lambda: None):
    """Press that many keys at ten a second, from the top of `queue`. Return {case: (verdict, label, note)} as meant."""
    rng, acts, place, pressed, start = random.Random(seed), [], 0, 0, time.monotonic()
    notes = {}
    tab.evaluate(_WATCH)

    def press(*some):
        nonlocal pressed
        for key in some:
            time.sleep(max(0.0, start + pressed / 10 - time.monotonic()))
            tab.evaluate("aboutToPress()")
            tab.keyboard.press(key)
            pressed += 1

    while pressed < keys:
        expect(tab.locator(".fl-one"), f"after {pressed} keys").to_have_attribute("data-case", queue[place])
        move = rng.choices(("verdict", "note", "relabel", "undo", "skip"), (20, 2, 2, 4, 1))[0]
        if move == "undo" and acts:
            press("z")
            place, verdict = acts.pop()
            if verdict is None:
                notes[place].pop()
            continue
        if move == "note":
            note = "fx" + rng.choice("uzln")  # each would be a key of the desk
            press("n", *note, rng.choice(("Enter", "Escape")))
            notes.setdefault(place, []).append(note)  # typed after what the field held
            acts.append((place, None))
        if move == "relabel":
            label = rng.randrange(len(classes))
            press("l", *classes[label][:3].lower(), "Enter")
            acts.append((place, ("relabelled", label)))
        elif move == "skip":
            press("ArrowRight")
        else:
            press(key := rng.choice("fxu"))
            acts.append((place, (_VERDICTS[key], -1)))
        place += 1
        meanwhile()
    verdicts = {place: verdict for place, verdict in acts if verdict}
    return {queue[place]: (*verdicts.get(place, ("", -1)), "".join(notes.get(place, []))) for place, _ in acts}


def stored_by(run, reviewer):
    given = Reviews(run).by_reviewer()
    own = given[given["reviewer"] == reviewer]
    return {row.case: (row.review, row.new_label, row.note) for row in own.itertuples()}
