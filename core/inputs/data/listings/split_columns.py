"""The column of a label file that says which images are for training, under whatever header."""

from collections.abc import Mapping
from itertools import compress

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.inputs.data.listings.listing import part_named

_SURE = ("split", "subset", "partition")
_LIKELY = (*_SURE, "set", "fold")
_POSSIBLE = (*_LIKELY, "phase", "usage", "stage", "dataset", "data set")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "1.0": True, "0.0": False}


def parts_of(
    columns: Mapping[str, list[str]], lines: list[int], counted: list[bool], file: str, notes: list[Caveat]
) -> list[str | None]:
    """Return train, val, test or None for each row. Only the rows that are `counted` name an image."""
    unread = []
    for header in sorted(columns, key=lambda header: header not in _SURE):
        cells = columns[header]
        of_images = list(compress(cells, counted))
        written = set(of_images) - {""}
        parts = {cell: _part(header, cell) for cell in written}
        understood = set(filter(None, parts.values()))
        strangers = sorted(cell for cell in written if parts[cell] is None)
        is_split = len(understood) > 1 or header == "split" or (header in _SURE and bool(understood))
        if strangers and is_split:
            line = lines[cells.index(strangers[0])]
            raise UserError(f"{file}, line {line}: the {header} must be train, val or test, not {strangers[0]!r}.")
        may_be_split = header in _POSSIBLE or _flagged_part(header)
        if understood and not strangers and (is_split or may_be_split):
            if blank := of_images.count(""):
                text = f"{blank:,} rows of {file} have no {header}, and are measured as test images."
                if understood == {"train"}:  # only the training images are marked
                    notes.append(Caveat(Code.DATA_NOTE, text))
                else:
                    notes.append(Caveat(Code.GUESSED_SPLIT, f"{text} Write train or test in each."))
            return [parts.get(cell) for cell in cells]
        looks_like_split = header in _LIKELY or _flagged_part(header) or (header in _POSSIBLE and understood)
        if len(written) > 1 and looks_like_split:
            unread.append(header)
    for header in unread:
        text = (
            f"The column {header} of {file} does not say train or test, so every row is measured. Add a column split "
            "that says which rows are for testing."
        )
        notes.append(Caveat(Code.GUESSED_SPLIT, text))
    return [None] * len(lines)


def _flagged_part(header: str) -> str | None:
    """Return the part that a true value stands for, under a header such as `is_valid` or `train`."""
    if header == "valid":  # which more often says that a row is sound
        return None
    return part_named(header.removeprefix("is ").removeprefix("in "))


def _part(header: str, cell: str) -> str | None:
    flagged = _flagged_part(header)
    if flagged is None or cell.lower() not in _TRUTH:
        return part_named(cell)
    otherwise = "test" if flagged == "train" else "train"
    return flagged if _TRUTH[cell.lower()] else otherwise
