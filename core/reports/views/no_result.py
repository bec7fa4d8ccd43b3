"""What `report last` leaves when it is refused, so that an earlier report at that path is not taken for this one."""

from contextlib import suppress
from html import escape
from pathlib import Path
from xml.etree import ElementTree

from faultlens.core.base.file_names import suffix_of
from faultlens.core.reports.markup import markdown
from faultlens.core.reports.text.terminal import printable
from faultlens.core.store import files

_HEADLINE = "There is no result"


def write_no_result(path: Path, cause: str) -> None:
    """A baseline is left alone: it is the accepted model's, and no report on this one."""
    cause = printable(cause)  # XML takes no control characters
    match suffix_of(path.name):
        case "html" | "htm":
            content = f'<!doctype html><meta charset="utf-8"><title>{_HEADLINE}</title><h1>{_HEADLINE}</h1>'
            content += f"<p>{escape(cause)}</p>"
        case "md":
            content = f"❌ **{_HEADLINE}.**\n\n{markdown.text(cause)}"
        case "xml":
            content = _junit_error(cause)
        case _:
            return
    with suppress(OSError):  # the refusal itself is what the caller must hear of
        files.write_bytes(path, f"{content}\n".encode())


def _junit_error(cause: str) -> str:
    counts = {"name": "faultlens", "tests": "1", "failures": "0", "errors": "1", "time": "0"}
    suites = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(suites, "testsuite", counts)
    case = ElementTree.SubElement(suite, "testcase", classname="faultlens", name="finished", time="0")
    ElementTree.SubElement(case, "error", message=cause).text = cause
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}'
