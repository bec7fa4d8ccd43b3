"""Dates and times as spreadsheets save them: 31/01/2025, 1/31/25 2:05 PM, 31.01.2025, 31-Jan-25 and 2025-01-31."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache

_TIME = re.compile(
    r"(?:^|t|[ ,]+)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::\d\d(?:[.,]\d+)?)? ?(?P<half>[ap])?(?:\.?m\.?)?"
    r" ?(?:z|utc|gmt|(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?$"
)
_NOT_OF_THE_DATE = re.compile(r"^'|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(st|nd|rd|th)\b|(?<=\bsep)t\b")
_SEPARATORS = re.compile(r"[-/., 年月日]+")
_NUMBER_OR_VERSION = re.compile(r"-?\d+[., ]\d+|\d\.\d+\.\d\d|\d+\.\d\.\d\d")
_SHAPE = re.compile(r"(19|20)\d{6}|(\d{1,4}|[a-z]{3,9})( \d{1,4}| [a-z]{3,9}){1,2}")  # spares trying every form
_WITH_MONTHS_NAME = [
    order.replace("%b", month).replace("%y", year)
    for order in ("%d %b %y", "%b %d %y", "%b %y")
    for month in ("%b", "%B")
    for year in ("%Y", "%y")
]
_SURE = ("%Y %m %d", "%Y %m", "%m %Y", "%Y%m%d", "%Y %b %d", *_WITH_MONTHS_NAME)
_ORDERS = {"day first": ("%d %m %Y", "%d %m %y"), "month first": ("%m %d %Y", "%m %d %y"), "year first": ("%y %m %d",)}
_YEARS = range(1900, 2100)
_NO_DAY = datetime.min + timedelta(days=1)  # for a time alone
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_WORD = r"[^\W\d]{3,9}\.?"  # a month or a weekday, in any language
_LOOKS_LIKE_A_DATE = re.compile(
    rf"({_WORD},? )?(\d\d?[-/. ]+(\d\d?|(de )?{_WORD}( de)?)[-/. ]+(19|20)\d\d|\d\d?(/\d\d?/|[-. ]+{_WORD}[- ])\d\d"
    rf"|\d\d?-{_MONTH}|(19|20)\d\d([-/.]\d\d?){{2}})([ t,].*)?"
)

Dates = dict[str, datetime]  # of each text that is one, to the minute: a spreadsheet drops the seconds


def read_dates(texts: Collection[str]) -> dict[str, Dates]:
    """Return the texts' dates in each order of day, month and year that fits the most of them."""
    day_of = cache(_day)
    readings: dict[str, Dates] = {order: {} for order in _ORDERS}
    for text in texts:
        written, time = _parted(text.casefold())
        for order, dates in readings.items():
            if time is not None and (day := day_of(written, order)):
                dates[text] = day + time
    most = max(map(len, readings.values()))
    fitting: dict[str, Dates] = {}
    for order, dates in readings.items():
        if len(dates) < most or dates in fitting.values():
            continue
        # Nearly any 31/01/25 could be in 2031, but the days of a month would then be spread over decades.
        if order != "year first" or all(_span(dates) < _span(other) for other in fitting.values()):
            fitting[order] = dates
    return fitting


def looks_like_a_date(text: str) -> bool:
    return bool(_LOOKS_LIKE_A_DATE.fullmatch(text.casefold()))


def in_iso_form(dates: Dates) -> dict[str, str]:
    """Leave out the time if none has one, and the day of a time alone."""
    has_times = any(date.hour or date.minute for date in dates.values())
    has_days = any(date.year in _YEARS for date in dates.values())
    form = "%H:%M" if not has_days else "%Y-%m-%d %H:%M" if has_times else "%Y-%m-%d"
    return {text: date.strftime(form) for text, date in dates.items()}


def _span(dates: Dates) -> timedelta:
    return max(dates.values()) - min(dates.values())


def _parted(text: str) -> tuple[str, timedelta | None]:
    """Return the day as it is written, and the time since its start in UTC; None if the text is neither."""
    time = _TIME.search(text)
    if time is None:
        return text, timedelta() if text else None
    hour = int(time["hour"])
    if time["half"]:
        hour = hour % 12 + (12 if time["half"] == "p" else 0)
    zone = timedelta(hours=int(time["zone_hours"] or 0), minutes=int(time["zone_minutes"] or 0))
    local = timedelta(hours=hour, minutes=int(time["minute"]))
    if local >= timedelta(days=1):
        return text, None
    return text[: time.start()], local + zone if time["sign"] == "-" else local - zone


def _day(written: str, order: str) -> datetime | None:
    if not written:
        return _NO_DAY
    if _NUMBER_OR_VERSION.fullmatch(written):
        return None
    words = _SEPARATORS.sub(" ", _NOT_OF_THE_DATE.sub("", written)).strip()
    if not _SHAPE.fullmatch(words):
        return None
    for form in (*_ORDERS[order], *_SURE):
        with suppress(ValueError):
            day = datetime.strptime(words, form)
            if day.year in _YEARS:
                return day
    return None
