"""Whether a second set of labels, in another column or another file, contradicts the ones in use."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from faultlens.core.inputs.data.class_names import spelling
from faultlens.core.inputs.data.text import whole_number

_MAX_CORRECTED = 0.25  # where other words differ more often, they are about something else than the class


def disagreements(used: Sequence[str], other: Sequence[str]) -> list[int]:
    """Return the places at which `other` gives another class. It may be blank, or call the classes by other words."""
    given = [place for place, label in enumerate(other) if label and used[place]]
    own = {place: spelling(used[place]) for place in given}
    theirs = {place: spelling(other[place]) for place in given}
    their_words = set(theirs.values())
    differing = [place for place in given if own[place] != theirs[place]]
    if their_words <= set(map(spelling, set(used))) or 2 * len(differing) <= len(used):
        return differing

    # They are other words, so a class is taken to be called what it mostly is.
    counts = defaultdict[str, Counter[str]](Counter)
    for place in given:
        counts[own[place]][theirs[place]] += 1
    if sum(map(len, counts.values())) == len(their_words):  # each word is a class, or a part of one
        return []
    usual = {label: found.most_common(1)[0][0] for label, found in counts.items()}
    differing = [place for place in given if usual[own[place]] != theirs[place]]
    has_indices = any(None not in map(whole_number, words) for words in (their_words, usual))
    if has_indices and len(their_words) == len(usual):
        return differing
    is_renaming = len(set(usual.values())) == len(usual) and len(differing) <= _MAX_CORRECTED * len(given)
    return differing if is_renaming else []
