"""Data as Tiny ImageNet, Hugging Face and Label Studio lay it out."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pytest
from helpers import clean_count, linear_problem, save_image, warned
from pyarrow import parquet

import faultlens

NETWORK, X, Y = linear_problem(count=24)
LABELS = Y.tolist()
NAMES = ["ant", "bee", "cat"]
UNSORTED = ["zebra", "ant", "moth"]
QUICK = {"corrupted_images": 0, "attacked_images": 0}


def check(data, **flags):
    return faultlens.check(NETWORK, data, **flags)


def test_tiny_imagenet_is_measured_on_its_annotated_images(tmp_path):
    ids = ["n01443537", "n01629819", "n01641577"]
    rows = []
    for number, label in enumerate(LABELS):
        save_image(tmp_path / f"train/{ids[label]}/images/{number}.png", X[number])
        (tmp_path / f"train/{ids[label]}/{ids[label]}_boxes.txt").write_text("0.png\t0\t0\t7\t7\n")
        save_image(tmp_path / f"test/images/test_{number}.png", 1 - X[number])
        if number < 10:
            save_image(tmp_path / f"val/images/val_{number}.png", X[number])
            rows.append(f"val_{number}.png\t{ids[label]}\t0\t2\t7\t5\n")
    (tmp_path / "val/val_annotations.txt").write_text("".join(rows))
    (tmp_path / "wnids.txt").write_text("\n".join(ids[::-1]))
    assert clean_count(check(tmp_path)) == clean_count(check(tmp_path / "val")) == (10, 10)
    assert clean_count(check(tmp_path, split="train")) == (24, 24)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_each_split_may_have_hugging_faces_metadata(suffix, tmp_path):
    for split, numbers in (("train", range(14)), ("test", range(14, 24))):
        rows = [{"file_name": f"{n}.png", "label": LABELS[n], "text": 'a "b",\n1.png'} for n in numbers]
        for number in numbers:
            save_image(tmp_path / f"{split}/{number}.png", X[number])
        path = tmp_path / f"{split}/metadata.{suffix}"
        path.write_text("\n".join(map(json.dumps, rows))) if suffix == "jsonl" else pd.DataFrame(rows).to_parquet(path)
    run = check(tmp_path)
    assert clean_count(run) == clean_count(check(path)) == (10, 10)
    assert set(run.table("images")["text"]) == {'a "b",\n1.png'}


def test_json_may_map_each_file_to_its_label(tmp_path):
    labels = {save_image(tmp_path / f"d/{number}.png", X[number]).name: label for number, label in enumerate(LABELS)}
    (tmp_path / "d/labels.json").write_text(json.dumps(labels))
    assert clean_count(check(tmp_path / "d")) == (24, 24)


def write_shard(path, numbers, labels=None, holds_bytes=True):
    files = [save_image(path.parents[2] / f"originals/{number}.png", X[number]) for number in numbers]
    columns = {
        "image": [{"bytes": file.read_bytes() if holds_bytes else None, "path": str(file)} for file in files],
        "labels": labels or [LABELS[number] for number in numbers],
        "site": [f"s{number % 2}" for number in numbers],
    }
    features = {"image": {"_type": "Image"}, "labels": {"names": UNSORTED, "_type": "ClassLabel"}}
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}), path)
    return path


def test_a_parquet_data_set_keeps_its_splits_classes_and_columns(tmp_path):
    root = tmp_path / "set"
    write_shard(root / "data/train-00000-of-00001.parquet", range(8))
    write_shard(root / "data/validation-00000-of-00002.parquet", range(8, 16))
    last = write_shard(root / "data/validation-00001-of-00002.parquet", range(16, 24))
    write_shard(root / "data/test-00000-of-00001.parquet", range(4), [-1] * 4)
    save_image(root / "assets/banner.png", X[0])
    run = faultlens.audit(NETWORK, root, options=QUICK)
    assert (run.summary["scores"]["clean"]["count"], run.summary["images"]) == (16, 16)
    assert run.table("classes")["name"].tolist() == UNSORTED and "site = s1" in set(run.table("slices")["name"])
    assert clean_count(check(shutil.make_archive(tmp_path / "zipped", "zip", root))) == (16, 16)
    assert clean_count(check(root, split="train")) == clean_count(check(last)) == (8, 8)
    assert clean_count(check(last, classes=["ant", "moth", "zebra"])) == (0, 8)
    last.unlink()
    with pytest.raises(faultlens.UserError, match="only 1 of the 2 files"):
        check(root)


@pytest.mark.parametrize("holds_bytes", [True, False])
def test_a_parquet_row_without_a_label_is_skipped_and_named(holds_bytes, tmp_path):
    run = check(write_shard(tmp_path / "set/data/all.parquet", range(24), [-1, *LABELS[1:]], holds_bytes))
    assert clean_count(run) == (23, 23) and warned(run, "it has no label")


def test_parquet_files_of_two_data_sets_are_not_mixed(tmp_path):
    for name in ("160px", "320px"):
        write_shard(tmp_path / f"set/{name}/test-00000-of-00001.parquet", range(3))
    with pytest.raises(faultlens.UserError, match="more than one data set"):
        check(tmp_path / "set")


def annotation(*choices, **about):
    result = [{"type": "choices", "from_name": "animal", "to_name": "image", "value": {"choices": list(choices)}}]
    return {"id": 1, "completed_by": 1, "result": result, "was_cancelled": False, **about}


def tasks_in(root, url):
    tasks = []
    for number, label in enumerate(LABELS):
        save_image(root / f"images/shot {number}.png", X[number])
        wrong = annotation(NAMES[label - 1])
        tasks.append(
            {
                "id": number,
                "data": {"image": url.format(number)},
                "annotations": [wrong | {"was_cancelled": True}, annotation(NAMES[label])],
                "predictions": [wrong],
            }
        )
    return tasks


@pytest.mark.parametrize(
    ("form", "url"),
    [
        ("json", "/data/upload/3/0a1b2c3d-shot_{}.png"),
        ("json", "s3://bucket/2025/shot {}.png"),
        ("json-min", "/data/local-files/?d=work/images/shot%20{}.png"),
        ("csv", "http://localhost:8080/data/upload/3/0a1b2c3d-shot_{}.png"),
    ],
)
def test_label_studios_exports_give_the_annotators_labels(form, url, tmp_path):
    tasks = tasks_in(tmp_path, url)
    about = {"annotator": 1, "annotation_id": 7, "lead_time": 1.5}
    rows = [{"id": task["id"], **task["data"], "animal": NAMES[LABELS[task["id"]]], **about} for task in tasks]
    path = tmp_path / f"project-3-at-2025-01-31-09-30-5f2a91c0.{form.removesuffix('-min')}"
    path.write_text(
        pd.DataFrame(rows).to_csv(index=False) if form == "csv" else json.dumps(tasks if form == "json" else rows)
    )
    assert clean_count(check(path)) == clean_count(check(tmp_path)) == (24, 24)


def test_a_task_has_one_label_or_is_named(tmp_path):
    tasks = tasks_in(tmp_path, "images/shot {}.png")

    def first_annotated(*annotations):
        (tmp_path / "export.json").write_text(json.dumps([tasks[0] | {"annotations": annotations}, *tasks[1:]]))
        return check(tmp_path / "export.json")

    right, wrong = NAMES[LABELS[0]], NAMES[LABELS[0] - 1]
    assert first_annotated().summary["skipped"] == ["images/shot 0.png: it has no label"]
    assert clean_count(first_annotated(annotation(wrong), annotation(right, ground_truth=True))) == (24, 24)
    with pytest.raises(faultlens.UserError, match="labelled both"):
        first_annotated(annotation(wrong), annotation(right))
    with pytest.raises(faultlens.UserError, match="An image has one label"):
        first_annotated(annotation(wrong, right))
