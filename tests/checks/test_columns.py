"""The slices of a label file's columns, however a spreadsheet has saved them."""

import csv
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from helpers import linear_problem, save_image, warned
from hypothesis import given
from hypothesis import strategies as st

import faultlens
from faultlens.core.base.caveats import Code
from faultlens.core.base.errors import UserError
from faultlens.core.checks.columns import by_columns
from faultlens.core.checks.slice_tests import find_slices

QUICK = {"corrupted_images": 0, "attacked_images": 0}
DAYS = [datetime(2025, 1, 1, 0, 5) + timedelta(days=day, minutes=13 * day) for day in range(100)]


def groupings(cells, named=None, header="c", mark="."):
    return by_columns(pd.DataFrame({header: cells}), np.zeros(len(cells), dtype=np.int64), named, mark)


def sizes(cells, **how):
    found = groupings(cells, **how)
    return {name: size for one in found for name, size in zip(one.names, np.bincount(one.codes).tolist(), strict=True)}


def caveats(cells):
    return [one.caveat.code for one in groupings(cells) if one.caveat]


def european(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d.%m.%y", "%d-%b-%y", "%d-%m-%Y", "%Y/%m/%d", "%Y%m%d",
     "%B %d, %Y", "%A, %d %B %Y", "%d/%m/%Y 00:00", "%Y年%m月%d日"],
)  # fmt: skip
def test_days_fall_in_the_same_ranges_in_any_form(form):
    assert sizes([day.strftime(form) for day in DAYS[::-1]]) == {
        "c 2025-01-01 to 2025-01-20": 20, "c 2025-01-21 to 2025-02-09": 20, "c 2025-02-10 to 2025-03-01": 20,
        "c 2025-03-02 to 2025-03-21": 20, "c 2025-03-22 to 2025-04-10": 20,
    }  # fmt: skip


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S.%fZ", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%d-%b-%y %H:%M"])
def test_times_are_read_to_the_minute(form):
    found = list(sizes([day.strftime(form) for day in DAYS]))
    assert (found[0], found[-1]) == ("c 2025-01-01 00:05 to 2025-01-20 04:12", "c 2025-03-22 17:25 to 2025-04-10 21:32")


def test_zones_times_alone_and_two_digit_years_in_front_are_put_in_order():
    assert list(sizes(["2025-01-31T23:30:00-02:00"] * 5 + ["2025-02-01 03:30+02:00"])) == ["c = 2025-02-01 01:30"]
    assert next(iter(sizes([day.strftime("%I:%M %p") for day in DAYS]))) == "c 00:05 to 04:12"
    assert "c 2025-01-01 to 2025-01-20 (year first)" in sizes([day.strftime("%y/%m/%d") for day in DAYS])


@pytest.mark.parametrize(
    ("write", "mark"),
    [
        ("{:.2f}".format, "."),
        ("{:,.2f}".format, ","),
        ("{:.4E}".format, "."),
        (lambda value: european(f"{value:,.1f} €"), ","),
        (lambda value: european(f"{value:g}"), "."),
        (lambda value: f"{value:,}".replace(",", "\u202f").replace(".", ","), ","),
        (lambda value: f"{value:,}".replace(",", "’"), "."),
        (lambda value: f"${value:,}" if value > 0 else f"(${-value:,})", "."),
        ("{:.0%}".format, "."),
    ],
    ids=range(9),
)
def test_amounts_fall_in_the_same_ranges_in_any_form(write, mark):
    cells = [write(30 * number - 499.5) for number in range(100)]
    assert list(sizes([*cells, "", "#DIV/0!"], mark=mark).items()) == [
        ("c -499.5 to 70.5", 20), ("c 100.5 to 670.5", 20), ("c 700.5 to 1270.5", 20), ("c 1300.5 to 1870.5", 20),
        ("c 1900.5 to 2470.5", 20), ("c not given or not readable", 2),
    ]  # fmt: skip


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=30))
def test_thousands_separators_change_no_slice(values):
    plain = sizes([str(value) for value in values])
    assert sizes([f"{value:,}" for value in values]) == plain
    assert sizes([european(f"{value:,}") for value in values], mark=",") == plain


def test_points_for_thousands_are_known_by_the_numbers_without_one():
    values = range(500, 2500, 20)
    assert sizes([european(f"{value:,}") for value in values]) == sizes([str(value) for value in values])


@given(st.lists(st.text("0129-/.,: eT%(apm", max_size=12), min_size=1, max_size=12))
def test_any_cells_give_each_image_a_slice(cells):
    for grouping in groupings(cells):
        assert len(grouping.codes) == len(cells) and set(grouping.codes) == set(range(len(grouping.names)))


@pytest.mark.parametrize("form", ["{day}/{month}/2025", "{month}/{day}/2025"])
def test_an_ambiguous_column_is_sliced_both_ways(form):
    days = [(month, day) for month in range(1, 11) for day in range(1, 11)]
    found = groupings([form.format(day=day, month=month) for month, day in days])
    worst = find_slices(found, np.array([month < 9 for month, _ in days])).worst
    assert (worst["clean"]["count"], worst["clean"]["total"]) == (0, 20)
    assert worst["name"].startswith("c 2025-09-01 to 2025-10-10") and "is ambiguous" in found[0].caveat.text


@pytest.mark.parametrize("header", ["site_id", "weight"])
@pytest.mark.parametrize("form", ["{}", "{}.0", "{:,}000", "site-{}"])
def test_a_site_whose_images_are_all_wrong_is_the_worst_slice(header, form):
    sites = np.concatenate([np.repeat(np.arange(1, 251), 45), np.full(40, 251)])
    worst = find_slices(groupings([form.format(site) for site in sites], header=header), sites != 251).worst
    assert (worst["clean"]["count"], worst["clean"]["total"]) == (0, 40)


def test_one_of_many_amounts_is_not_the_worst_slice_by_chance():
    ages = [str(age) for age in range(100)] * 12
    right = np.random.default_rng(0).random(1200) < 0.9
    assert find_slices(groupings(ages, header="age"), right).worst["clean"]["total"] == 240
    assert find_slices(groupings(ages, header="site_id"), right).worst["clean"]["total"] == 12


def test_a_bad_day_among_timestamps_is_a_slice():
    moments = [day + timedelta(minutes=minute) for day in DAYS for minute in range(12)]
    right = np.array([moment.date() != DAYS[50].date() for moment in moments])
    assert find_slices(groupings([str(moment) for moment in moments]), right).worst["name"] == "c = 2025-02-20"
    ambiguous = [moment.replace(day=moment.day % 12 + 1).strftime("%d/%m/%Y %H:%M") for moment in moments]
    assert "c = 09/02/2025" in sizes(ambiguous)


def test_a_few_numbers_are_names_and_rare_texts_share_a_slice():
    assert len(sizes([str(number % 30) for number in range(600)])) == 30
    assert sizes(["1.1", "1.10"] * 5) == {"c = 1.1": 5, "c = 1.10": 5}
    assert sizes(["007", "12"] * 5) == {"c = 007": 5, "c = 12": 5}
    cells = ["a"] * 9 + [""] * 5 + ["b", "c", "c"]
    assert sizes(cells) == {"c not given": 5, "c = a": 9, "c: rarer values": 3}
    assert "2 rarest of the 4 values" in groupings(cells)[0].note
    cells = ["Köln"] * 5 + ["KÖLN", "Ko\u0308ln"] + ["Oslo"] * 5
    assert sizes(cells) == {"c = Köln": 7, "c = Oslo": 5} and "count as one" in groupings(cells)[0].note


@pytest.mark.parametrize("form", ["S{}", "IMG_2025-01-31_{}.jpg", "10.0.{}.1", "12-{}-99", "seen {} times", "{:x}"])
def test_names_that_hardly_repeat_raise_no_alarm(form):
    assert caveats([form.format(number) for number in range(300)]) == []


def test_a_column_of_thousands_of_names_is_refused_if_asked_for_and_else_named_as_unused():
    serials = [f"S{number}" for number in range(3000)]
    assert "gives no slices" in groupings(serials)[0].note
    with pytest.raises(UserError, match="none of its 3,000 values"):
        groupings(serials, named=["c"])


@pytest.mark.parametrize(
    "cells",
    [
        [f"{day.day} {('janv.', 'févr.', 'mars', 'avr.')[day.month - 1]} 2025" for day in DAYS],
        [day.strftime("%d-%b") for day in DAYS],
        [day.strftime("%d/%m/%Y" if day.day % 2 else "%m/%d/%Y") for day in DAYS],
        [f"{number}{'.,'[number % 2]}5" for number in range(100)],
        ["4.00638E+12", "4.00639E+12"] * 50,
    ],
    ids=range(5),
)
def test_dates_and_numbers_that_cannot_be_read_bear_on_the_worst_slice(cells):
    assert caveats(cells) == [Code.UNREAD_COLUMN]


def test_the_split_and_one_stray_value_need_no_remark():
    columns = pd.DataFrame({"Set": ["Test"] * 12, "Notes": [""] * 11 + ["blurry"]})
    (found,) = by_columns(columns, np.arange(12) % 2, None)
    assert (found.source, found.note) == ("Notes", "")


def audit_of_sheet(folder, date_form, write_number, delimiter=",", encoding="utf-8"):
    """The model is wrong on the last 20 days."""
    network, x, y = linear_problem(count=100)
    with (folder / "sheet.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(["file", "label", "taken", "grams", "lot"])
        for number, day in enumerate(DAYS):
            save_image(folder / f"{number}.png", x[number])
            label = (int(y[number]) + (number >= 80)) % 3
            amounts = [write_number(37 * number % 100 * 25 + 0.5, 1), write_number(1000 + number % 4, 0)]
            writer.writerow([f"{number}.png", label, day.strftime(date_form), *amounts])
    return faultlens.audit(network, folder / "sheet.csv", require=["worst_slice>=0.5"], options=QUICK)


def grouped(value, decimals):
    return f"{value:,.{decimals}f}"


@pytest.mark.slow
def test_a_label_file_gives_the_same_audit_however_a_spreadsheet_saves_it(tmp_path):
    clean = audit_of_sheet(tmp_path, "%Y-%m-%d", lambda value, _: str(value))
    assert clean.summary["worst"]["worst_slice"] == "taken 2025-03-22 to 2025-04-10"
    assert clean.summary["scores"]["worst_slice"]["count"] == 0 and not clean.summary["gate"]["passed"]
    for saved in (
        ("%m/%d/%y", grouped, ",", "utf-8-sig"),
        ("%d.%m.%Y", lambda *number: european(grouped(*number)), ";", "cp1252"),
        ("%d-%b-%y", lambda value, _: f"{value:.2f}", "\t", "utf-16"),
    ):
        run = audit_of_sheet(tmp_path, *saved)
        pd.testing.assert_frame_equal(run.table("slices"), clean.table("slices"))
        assert all(run.summary[key] == clean.summary[key] for key in ("scores", "weak_slices", "warnings", "gate"))


def test_no_rule_on_the_worst_slice_passes_over_dates_that_were_not_read(tmp_path):
    run = audit_of_sheet(tmp_path, "%d-%b", grouped)
    assert run.summary["scores"]["worst_slice"]["count"] / run.summary["scores"]["worst_slice"]["total"] >= 0.5
    assert not run.summary["gate"]["passed"] and warned(run, "cannot be put in order")
