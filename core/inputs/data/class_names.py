"""The map from a data set's own labels to the model's classes. Every reader of labels goes through it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from faultlens.core.base import Caveat, Code, UserError, limits
from faultlens.core.inputs.data.text import folded, whole_number

_SYNSET = re.compile(r"n\d{8}\b")
_NEGATIVE = re.compile(r"-\d+(\.0+)?")
# As pandas, R, databases and spreadsheets write it. In small letters, na may well be a class: it is a syllable.
_NO_VALUE = re.compile(r"|nan|n/a|n\.a\.?|<na>|(?-i:NA|NaT)|null|\\n|\?+|#[\w/]+[!?]|#n/?[av]", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_PLACEHOLDER = re.compile(r"(label|class)? ?\d+")  # as in LABEL_0, which transformers gives a class without a name
_IMAGENET_CLASSES = 1000
_CLASSES_SHOWN = 4
_MEANINGS_SHOWN = 3

CountOutputs = Callable[[int], int]  # the data's number of classes -> the model's


class ClassMap(NamedTuple):
    indices: dict[str, int]  # of each label as it is written
    classes: tuple[str, ...]
    notes: list[Caveat]
    tags: tuple[str, ...] = ()  # as in `Data`

    @property
    def written(self) -> dict[str, int]:
        """The index of each label as a file of one label for each image holds it."""
        return {name: index for index, name in enumerate(self.classes)} if self.tags else self.indices

    @property
    def labels_are_indices(self) -> bool:
        return all(label == str(index) for label, index in self.indices.items())


def class_map(
    labels: Iterable[str], known: Sequence[str] | None, what: str, count_outputs: CountOutputs = lambda count: count
) -> ClassMap:
    """Match labels to the `known` classes by name; or else take numbers as indices; or else go by the alphabet."""
    uses = Counter(labels)
    distinct = sorted(uses)
    known = tuple(known or ())
    if len(distinct) > limits.CLASSES:
        raise UserError(f"{what} has {len(distinct):,} different labels, and the limit is {limits.CLASSES:,} classes.")
    named = by_name(distinct, known)
    numbers = whole_numbers(distinct)
    if len(named) == len(distinct):
        return ClassMap(named, known, _names_or_indices(named, numbers, known, what))
    if not named and (by_size := _numbers_as_names(distinct, numbers, known, what, count_outputs)):
        return by_size
    if numbers and len(numbers | named) == len(distinct):
        count = max(2, 1 + max(numbers.values()))
        if count > limits.CLASSES:
            raise UserError(f"{what} has the label {count - 1}, and the limit is {limits.CLASSES:,} classes.")
        return ClassMap(named | numbers, known or tuple(map(str, range(count))), [])
    if _are_imagenet_ids(distinct, known, count_outputs):
        every = _imagenet_ids(distinct, what)
        return ClassMap({synset: index for index, synset in enumerate(every)}, known or every, [])

    strangers = [label for label in distinct if label not in named and label not in numbers]
    if blanks := [label for label in strangers if _NO_VALUE.fullmatch(label)]:
        raise UserError(
            f"{what} has the label {blanks[0]!r}, which stands for none. Label those images or take them out; if it "
            "is a class, give the names as --classes."
        )
    if not named and all(_NEGATIVE.fullmatch(label) for label in strangers):
        return _signed(distinct, numbers, len(known) or count_outputs(len(distinct)), what)
    if not known and len(numbers) > len(strangers):
        raise UserError(
            f"{what} mixes class indices with names, such as {strangers[0]!r}. Use one kind, or give --classes."
        )
    matched = _alphabetical(uses, lambda count: len(known) or count_outputs(count), what)
    if known and (named or numbers or len(matched.classes) != len(known)):
        first_known = ", ".join(map(repr, known[:_CLASSES_SHOWN]))
        raise UserError(
            f"{what} has {len(strangers):,} labels that are not among the model's classes, such as {strangers[0]!r}. "
            f"The model's begin {first_known}. Give the names in the model's order as --classes."
        )
    if known:
        text = f"The labels of {what} are not the model's class names, so they were matched in alphabetical order."
        matched.notes.append(matching_note(text, is_guess=not are_placeholders(known)))
    return matched


def indexed_class_map(
    own: Sequence[str], known: Sequence[str] | None, what: str, count_outputs: CountOutputs
) -> ClassMap:
    """Map classes that have both a name and an index of their own, as an ImageFolder's do. Names come first."""
    known = tuple(known or ())
    own_indices = {name: index for index, name in enumerate(own)}
    named = by_name(own, known, own_indices)
    if len(named) == len(own):
        return ClassMap(dict(sorted(named.items())), known, _names_or_indices(named, whole_numbers(own), known, what))
    if _are_imagenet_ids(own, known, count_outputs):
        return class_map(own, known, what, count_outputs)
    numbers = {name: whole_number(name) for name in own}
    if None not in numbers.values() and numbers != own_indices:
        if len(own) != (len(known) or count_outputs(len(own))):
            return class_map(own, known, what)
        name = next(name for name in own if numbers[name] != own_indices[name])
        text = (
            f"In {what} the class {name!r} has the index {own_indices[name]}, and that was kept. If the model goes by "
            "the numbers in the names, give its class names as classes."
        )
        return ClassMap(own_indices, tuple(own), [Caveat(Code.DATA_NOTE, text)])
    named_ones_agree = bool(named) and all(own_indices[name] == named[name] for name in named)
    if known and not (len(own) == len(known) and named_ones_agree):
        text = f"The classes of {what} are not the model's class names, so its own indices were kept."
        is_guess = len(own) != len(known) or not (are_placeholders(known) or are_placeholders(own))
        return ClassMap(own_indices, tuple(own), [matching_note(text, is_guess=is_guess)])
    return ClassMap(own_indices, tuple(own), [])


def matching_note(text: str, *, is_guess: bool) -> Caveat:
    """Say how labels were matched to classes. A guess stops a gate, and so comes with its remedy."""
    if is_guess:
        return Caveat(Code.GUESSED_CLASSES, f"{text} To settle it, give the names in the model's order as --classes.")
    return Caveat(Code.DATA_NOTE, text)


def are_placeholders(names: Sequence[str]) -> bool:
    """Say whether class names only count the classes, and so cannot contradict any label."""
    return all(_PLACEHOLDER.fullmatch(folded(name)) for name in names)


def names_a_class(label: str, known: Sequence[str] | None) -> bool:
    """Say whether a label means a class even with no other label beside it."""
    index = whole_number(label)
    known = known or ()
    if index is not None and index < (len(known) or _IMAGENET_CLASSES):  # and not, say, a year
        return True
    return bool(by_name([label], known)) or _are_imagenet_ids([label], known, lambda _: _IMAGENET_CLASSES)


def whole_numbers(labels: Iterable[str]) -> dict[str, int]:
    """Return the value of each label that is a whole number."""
    values = {label: whole_number(label) for label in labels}
    return {label: value for label, value in values.items() if value is not None}


def by_name(
    labels: Sequence[str], known: Sequence[str], own_indices: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Return the class of each label that names one. A looser spelling counts only where a stricter finds none.

    Of several classes with one name, a label means that at its own index.
    """
    exact = defaultdict[str, list[int]](list)
    loose = defaultdict[str, list[int]](list)
    short = defaultdict[str, list[int]](list)
    for index, name in enumerate(known):
        exact[name].append(index)
        loose[spelling(name)].append(index)
        for alias in _aliases(name):
            short[alias].append(index)
    found = {}
    for label in labels:
        indices = exact.get(label) or loose.get(spelling(label)) or short.get(folded(label))
        if not indices and len(known) == _IMAGENET_CLASSES:  # whose synonyms the hubs' class names leave out
            indices = exact.get(label.partition(",")[0])
        if indices and own_indices and own_indices[label] in indices:
            indices = [own_indices[label]]
        if indices and len(indices) > 1:
            meant = " or ".join(f"{index} ({known[index]!r})" for index in indices[:_MEANINGS_SHOWN])
            raise UserError(f"The label {label!r} could mean the model's class {meant}. Label those images by index.")
        if indices:
            found[label] = indices[0]
    return found


def _are_imagenet_ids(labels: Sequence[str], known: Sequence[str], count_outputs: CountOutputs) -> bool:
    """Say whether they are WordNet ids, for a model of all of ImageNet's classes."""
    if not labels or not all(map(_SYNSET.fullmatch, labels)):
        return False
    return (len(known) or count_outputs(len(labels))) == _IMAGENET_CLASSES


def spelling(name: str) -> str:
    """Return the form that two ways of writing one label share."""
    if _NEGATIVE.fullmatch(name):
        return str(int(float(name)))
    number = whole_number(name)
    return folded(name) if number is None else str(number)


def _aliases(name: str) -> set[str]:
    """Return what `n01440764 tench, Tinca tinca` is also called: its id, and its first synonym."""
    aliases = set()
    if synset := _SYNSET.match(name):
        aliases.add(synset[0])
        name = name[synset.end() :]
    first_synonym = name.partition(",")[0]
    return aliases | {folded(name), folded(first_synonym)}


def _names_or_indices(named: dict[str, int], numbers: dict[str, int], known: Sequence[str], what: str) -> list[Caveat]:
    moved = [label for label in numbers if numbers[label] != named[label]]
    could_be_indices = len(numbers) == len(named) and all(number < len(known) for number in numbers.values())
    name_every_class = len(named) == len(known)
    if not moved or not could_be_indices or name_every_class:
        return []
    text = f"The labels of {what} were taken as class names, not indices, so {moved[0]} is class {named[moved[0]]}."
    return [Caveat(Code.DATA_NOTE, text)]


def _numbers_as_names(
    labels: list[str], numbers: dict[str, int], known: Sequence[str], what: str, count_outputs: CountOutputs
) -> ClassMap | None:
    """Map labels such as 10, 20 and 50, which cannot be indices and are just as many as the model's classes."""
    if not labels or not all(label in numbers or _NUMBER.fullmatch(label) for label in labels):
        return None
    values = {label: numbers[label] if label in numbers else float(label) for label in labels}
    order = sorted(set(values.values()))
    if order[:2] in ([0], [0, 1]) or order[0] < 0 or not numbers:  # among indices, a stray number is a slip
        return None
    # A network without weights is built with as many outputs as it is asked for, so indices stay indices there.
    as_indices = 1 + int(order[-1]) if len(numbers) == len(labels) and order[-1] < limits.CLASSES else len(order)
    if (len(known) or count_outputs(as_indices)) != len(order):
        return None
    names = list({values[label]: label for label in sorted(labels, key=values.__getitem__)}.values())
    if names != sorted(names):
        raise UserError(
            f"The labels of {what} are numbers, but not the indices 0 to {len(order) - 1}. By size they begin "
            f"{', '.join(names[:_CLASSES_SHOWN])}; as text, which is how ImageFolder sorts, "
            f"{', '.join(sorted(names)[:_CLASSES_SHOWN])}. Give them in the model's order as --classes."
        )
    text = f"The labels of {what} are not indices, so they were numbered from the lowest up: {names[0]} is class 0."
    counts_from_one = order == list(range(1, len(order) + 1))
    note = matching_note(text, is_guess=not are_placeholders(known) and not counts_from_one)
    return ClassMap({label: order.index(value) for label, value in values.items()}, tuple(known or names), [note])


def _signed(labels: list[str], numbers: dict[str, int], outputs: int, what: str) -> ClassMap:
    """Map labels such as -1 and 1, which are classes only if the model has as many: -1 often means "no label"."""
    values = {label: numbers[label] if label in numbers else int(float(label)) for label in labels}
    order = sorted(set(values.values()))
    if len(order) != outputs:
        raise UserError(
            f"{what} has the label {order[0]}, and a class index cannot be negative. Take those images out, or give "
            "the labels in the model's order as --classes."
        )
    text = f"{what} has negative labels, so they were numbered from the lowest up: {order[0]} is class 0."
    note = Caveat(Code.DATA_NOTE, text)
    return ClassMap({label: order.index(value) for label, value in values.items()}, tuple(map(str, order)), [note])


def _alphabetical(uses: Counter[str], count_outputs: CountOutputs, what: str) -> ClassMap:
    """Spellings such as `a` and `A` are classes of their own, unless the model has too few outputs for that."""
    spellings = defaultdict[str, list[str]](list)
    for label in sorted(uses, key=lambda label: (-uses[label], label)):
        spellings[folded(label)].append(label)
    usual = {label: label for label in uses}
    notes = []
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        taken_as = "two classes"
        outputs = count_outputs(len(uses))
        if outputs < len(uses):
            taken_as = "one class"
            usual = {label: group[0] for group in spellings.values() for label in group}
        text = f"In {what}, labels such as {alike[0]!r} and {alike[1]!r} were taken as {taken_as}."
        notes.append(matching_note(text, is_guess=len(set(usual.values())) != outputs))
    classes = tuple(sorted(set(usual.values())))
    places = {name: index for index, name in enumerate(classes)}
    return ClassMap({label: places[name] for label, name in sorted(usual.items())}, classes, notes)


def _imagenet_ids(synsets: Sequence[str], what: str) -> tuple[str, ...]:
    """Return all 1,000 ids in their order, for data that has these."""
    if len(synsets) >= _IMAGENET_CLASSES:
        return tuple(synsets)
    try:
        from timm.data import ImageNetInfo  # type: ignore[attr-defined]
    except ImportError as error:
        raise UserError(
            f"{what} has only some of ImageNet's classes, so their order does not give their indices. "
            "Give all 1,000 ids as --classes, or `pip install timm`, which knows them."
        ) from error
    every = tuple(ImageNetInfo().label_names())
    if strangers := set(synsets) - set(every):
        raise UserError(f"{what} has {min(strangers)}, which is not one of ImageNet's 1,000 classes.")
    return every
