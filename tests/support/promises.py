"""What a release promises: its public surface, and a workspace and an export that it wrote."""

import argparse
import inspect
import json
import re
from contextlib import suppress
from pathlib import Path

import faultlens
from faultlens.core.cli import flags
from faultlens.core.store import cue_verdicts, named_slices
from faultlens.core.store.people.entries import Entry
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.workspace import Workspace

FOLDER = Path(__file__).parents[1] / "promises"
TINY = {"model": "lenet1", "data": "mnist-mini", "limit": 12}
ENTRY = Entry(kind="model", settings={"model": "lenet4@mnist", "mean": [0.5]}, name="The one we ship")
_RUN = ("id", "folder", "status", "summary", "env", "table_names", "table", "parts", "cases", "charts")
_CASES = ("table", "images", "seeds", "image", "seed", "view")
_DASHBOARD = ("stop", "wait")


def one_run_of_each(workspace, suite):
    """Return a run of every command and of each kind of study, by what it shows; and write an export to `suite`."""
    tiny, short = {**TINY, "workspace": workspace}, {"epochs": 1, "effort": 0.02, "steps": 1}
    runs = {
        "check": faultlens.check(**tiny),
        "generate": faultlens.generate(**tiny, options={"steps": 5}),
        "generate targeted": faultlens.generate(**tiny, method="ddn", options={"steps": 20, "target": 3}),
        "generate fuzzer": faultlens.generate(**tiny, method="fol-fuzz", options={"iterations": 2}),
        "generate patch": faultlens.generate(**tiny, method="patch", options={"steps": 2, "universal": True}),
        "evaluate": faultlens.evaluate(**tiny, preset="quick", fail_under=0, options={"compare": 2, "clever": 1}),
        "certify": faultlens.certify(**tiny | {"limit": 3}, eps=0.005, fail_under=0),
        "corrupt": faultlens.corrupt(**tiny, fail_under=0, options={"corruptions": "fog,gaussian-noise"}),
        "audit": faultlens.audit(**tiny, options={"corruptions": "fog", "corrupted_images": 4, "attacked_images": 2}),
        "coverage": faultlens.coverage(**tiny | {"limit": 2}, options={"traces": 200}),
        "harden": faultlens.harden(**tiny, target=0, options=short),
        "harden robot": faultlens.harden(**tiny, method="robot", target=0),
        "harden augment": faultlens.harden(
            **tiny, method="augment", seconds=0.05, options={"max_clean_drop": 1, "corrupted_images": 2}
        ),
        "harden certified": faultlens.harden(**tiny | {"limit": 2}, method="certified", eps=0.5, seconds=0.05),
        "train": faultlens.train(**tiny, options={"epochs": 1, "width": 0.5}),
        "study": faultlens.study("growth", **tiny, options={"train_images": 100, "criteria": "nc,kmnc"}),
    }
    reviews, names = Reviews(runs["generate"]), list(runs["generate"].cases().table["case"])
    reviews.give("first", names[:3], "failure", note="=still a digit")
    reviews.give("second", names[2:4], "invalid")
    reviews.give("second", names[4:5], "relabelled", label=9)
    reviews.give("first", names[5:6], "unsure")
    reviews.undo("first")
    faultlens.export(runs["generate"], suite)
    runs["compare"] = faultlens.compare(runs["check"], runs["evaluate"])
    clean_only = {"corrupted_images": 0, "attacked_images": 0}
    runs["audit --require"] = faultlens.audit(
        **tiny, options=clean_only, require="regressed<=0", baseline=runs["check"]
    )
    return runs | {"select": faultlens.select(runs["generate"], count=3)}


def of_the_case_study(workspace):
    """Return the kinds of run that the third release brought, with what people can add to them."""
    common = {"model": "minicnn", "positive": "defect", "threshold": 0.3, "workspace": workspace}
    audit = faultlens.audit(data="washers", limit=100, **common, options={"checks": "classes,shortcuts,copies"})
    cue_verdicts.record(audit, 0, True)
    explore = faultlens.study("explore", data="washers", limit=30, **common)
    named_slices.keep(Workspace(workspace), "The first ten", explore.table("images")["digest"][:10])
    monitor = faultlens.monitor(data="washers-night", reference="washers", limit=20, **common)
    names = list(monitor.cases().table["case"])
    Reviews(monitor).give("first", names[:8], "relabelled", label=0)
    briefly = {"seconds": 0.5, "workspace": workspace}
    return {
        "audit with a shortcut": audit,
        "explore": explore,
        "monitor": monitor,
        "picks to label": faultlens.select(monitor, count=3, workspace=workspace),
        "harden repair": faultlens.harden(method="repair", cases=audit, options={"against": "shortcuts"}, **briefly),
        "harden adapt": faultlens.harden(method="adapt", cases=monitor, **briefly),
    }


def interrupted(workspace):
    def stop(done, stage):
        if done > 0.5:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        faultlens.generate(**TINY, batch_size=4, method="fgsm", workspace=workspace, on_progress=stop)
    return faultlens.runs(workspace)[0]


def contents(run):
    """Return all that a user can get out of a stored run, as plain data."""
    summary = json.loads(json.dumps(run.summary).replace(json.dumps(str(run.folder))[1:-1], "RUN").replace("\\\\", "/"))
    found = {"summary": summary, "rows": {name: len(run.table(name)) for name in run.table_names()}}
    if run.has_cases:
        cases, rows = run.cases(), range(len(run.cases()))
        judged = Reviews(run).annotated(cases)[["case", "label", "prediction", "review", "note"]]
        pixels = [int(side(rows).sum()) for side in (cases.images, cases.seeds)]
        found |= {"cases": judged.to_numpy().tolist(), "pixels": pixels}
    return found | {"parts": {key: contents(part) for key, part in run.parts().items()}}


def key_paths(result, start=""):
    """Return the keys of a result, with nested ones as a.b."""
    for key, value in result.items():
        yield start + key
        if isinstance(value, dict) and key not in ("by_source", "settings"):
            yield from key_paths(value, f"{start}{key}.")


def surface(runs, suite, workspace):
    """Return a line for each command, flag, library name, argument, method, option, result key and column."""
    parser = flags.parser()
    commands = next(action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    lines = [
        f"command {name} {word}".strip()
        for name, command in {"(dashboard)": parser, **commands}.items()
        for action in command._actions
        for word in ("", *action.option_strings, *(action.choices if action.dest == "action" else ()))
    ]
    for name in faultlens.__all__:
        function = getattr(faultlens, name)
        taken = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
        places = [
            f"{one.name}@{n}" if one.kind == one.POSITIONAL_OR_KEYWORD else one.name for n, one in enumerate(taken)
        ]
        lines += [f"library {name}", *(f"library {name}({place})" for place in places)]
    lines += [f"library Run.{name}" for name in _RUN if hasattr(runs["check"], name)]
    lines += [f"library Cases.{name}" for name in _CASES if hasattr(faultlens.Cases, name)]
    lines += [f"library Cases.table {name}" for name in runs["generate"].cases().table if name.endswith("_name")]
    lines += [f"library Dashboard.{name}" for name in _DASHBOARD if hasattr(faultlens.Dashboard, name)]
    for method in (method for method in faultlens.methods() if method["built_in"]):
        start = f"{method['kind']} {method['name']}"
        lines += [start, *(f"{start} --set {option['name']}" for option in method["options"])]
    results = {name: run.summary for name, run in runs.items()}
    results["evaluate --suite"] = faultlens.evaluate("lenet1", suite=suite, fail_under=0, workspace=workspace).summary
    gated = results["audit --require"]
    results["audit --require"] = {"gate": gated["gate"], "requirements": gated["requirements"][0], "comparison": None}
    results["export"] = faultlens.export(runs["select"], workspace / "another suite")
    keys = [f"result {name}: {key}" for name, result in results.items() for key in key_paths(result)]
    lines += [re.sub(r"\[.*\]", "[CLASS]", key) for key in keys]
    lines += [f"cases.csv {name}" for name in (suite / "cases.csv").read_text().splitlines()[0].split(",")]
    return sorted(set(lines))
