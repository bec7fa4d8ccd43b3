"""What methods are called on a page, also where their classes cannot be imported."""

from collections.abc import Iterable

from faultlens.core.base.schema import MethodSchema

_TITLES = {
    **{name: name.upper() for name in "fgsm pgd jsma ddn apgd apgd-ce apgd-t adapt be-st km-st zol lsa dsa".split()},
    **{name: name.upper() for name in "nc kmnc nbc snac tknc tknp lsc dsc".split()},
    **{name: name.capitalize() for name in ("random", "square", "secant", "before", "after")},
    **{name.lower(): name for name in "DeepGini DeepXplore DLFuzz DeepHunter CAGFuzz FOL-Fuzz APGD-margin".split()},
    **{"fgsm+pgd": "FGSM + PGD", "cw": "C&W"},
}
_ADDED: dict[str, MethodSchema] = {}


def learn(methods: Iterable[MethodSchema]) -> None:
    """Take note of the methods that plug-ins add. One that is no longer installed goes by its plain name."""
    _ADDED.update({method["name"]: method for method in methods if not method["built_in"]})


def method_title(name: str) -> str:
    return _TITLES.get(name) or (_ADDED[name]["title"] if name in _ADDED else name)


def added_summary(name: str) -> str:
    return _ADDED[name]["summary"] if name in _ADDED else ""
