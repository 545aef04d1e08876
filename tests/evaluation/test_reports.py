"""Seeds, intervals, published figures and the page."""

import base64
import csv
import gzip
import json
import re

import numpy as np
import pytest
from scipy import stats
from support import pair_set, score, scoring_options, write_pairs

from udbm_plugin.cli import main
from udbm_plugin.data.images import write_image
from udbm_plugin.evaluation import page
from udbm_plugin.evaluation.samples import sample_path
from udbm_plugin.evaluation.scores import ImageScores, RunScores, SetScores, read_scores, write_scores

LUMA = {"type": "udbm_psnr", "color": "y", "better": "higher"}


def write_run(root, name, sets, metric=LUMA, **sampling):
    """`sets` maps (task, name) to the images' scores."""
    found = [
        SetScores(
            task=task,
            name=title,
            images=[ImageScores(name=f"{i}", output={"psnr": v}, input={"psnr": 9}) for i, v in enumerate(values)],
        )
        for (task, title), values in sets.items()
    ]
    weights, sampling = {"path": name, "sha256": name}, {"steps": 1} | sampling
    write_scores(
        RunScores(name=name, weights=weights, sampling=sampling, metrics={"psnr": metric}, sets=found), root / name
    )
    return str(root / name)


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_seeds_give_a_mean_a_spread_and_scipys_paired_interval(tmp_path, capsys):
    values = np.random.default_rng(0).normal(30, 1, (4, 12)) + np.array([[0], [0], [2], [2]])
    names = ["base_seed1", "base_seed2", "x", "y"]
    runs = [write_run(tmp_path, name, {("t", "s"): row}) for name, row in zip(names, values, strict=True)]
    assert main(["report", *runs[:2], "--method", "ours", *runs[2:], "--baseline", "base", "-o", str(tmp_path)]) == 0
    (row,), (gain,) = table(tmp_path / "report.csv"), table(tmp_path / "report.gains.csv")
    assert float(row["ours (2 seeds) psnr"]) == pytest.approx(values[2:].mean())
    assert float(row["base (2 seeds) psnr sd"]) == pytest.approx(values[:2].mean(1).std(ddof=1))
    interval = stats.ttest_rel(values[2:].mean(0), values[:2].mean(0)).confidence_interval()
    assert (float(gain["low"]), float(gain["high"])) == pytest.approx(interval)
    for text in (
        capsys.readouterr().out,
        *((tmp_path / f"report.{s}").read_text("utf-8") for s in ("md", "tex", "html")),
    ):
        assert f"({interval.low:+.2f} to {interval.high:+.2f})" in text and ("±" in text or r"$\pm$" in text)


def test_what_is_no_group_of_seeds_is_refused(tmp_path, capsys):
    first, other = write_run(tmp_path, "a", {("t", "s"): [1]}), write_run(tmp_path, "b", {("t", "s"): [2]}, steps=2)
    refusals = {
        "different settings": ["--method", "m", first, other],
        "same weights": ["--method", "m", first, first],
        "Did you mean 'a'": [first, other, "--baseline", "A"],
        "no runs": [],
    }
    for message, arguments in refusals.items():
        assert main(["report", *arguments, "-o", str(tmp_path / "out")]) == 1 and message in capsys.readouterr().err


def test_published_figures_stand_only_beside_complete_sets_of_their_protocol(tmp_path, capsys):
    sets = {("low_light", "LOL"): [20] * 15, ("haze", "SOTS"): [30] * 499, ("rain", "Rain100L"): [30] * 100}
    assert main(["report", write_run(tmp_path, "a", sets), "--published", "-o", str(tmp_path)]) == 0
    assert [row["UDBM-L (published) psnr"] for row in table(tmp_path / "report.csv")] == ["26.55", "", "", ""]
    assert "not measured here" in capsys.readouterr().out
    others = {"luma PSNR": write_run(tmp_path, "b", sets, LUMA | {"color": "rgb"})}
    others["No task of Table 1 is complete"] = write_run(tmp_path, "c", {("low_light", "LOL"): [20] * 14})
    for message, run in others.items():
        assert main(["report", run, "--published", "-o", str(tmp_path)]) == 1 and message in capsys.readouterr().err


def contents(path):
    html = path.read_text("utf-8")
    data = json.loads(gzip.decompress(base64.b64decode(re.search(r'atob\("(.*?)"\)', html)[1])))
    return data, json.loads(re.search(r"const pictures = (.*);", html)[1])


def test_the_page_has_each_images_scores_and_crops_of_the_best_and_worst(model_file, tmp_path):
    write_pairs(tmp_path / "s", 14)
    run = score(tmp_path, scoring_options(tmp_path, model_file, datasets={"test": pair_set("s")}))
    assert main(["report", str(run), "-o", str(tmp_path)]) == 0
    data, (pictures,) = contents(tmp_path / "report.html")
    images = read_scores(run / "scores.json").sets[0].images
    gains = [image.output["psnr"] - image.input["psnr"] for image in images]
    assert data["sets"][0]["scores"]["psnr"][1] == [round(image.output["psnr"], 2) for image in images]
    assert all(
        pictures[str(i)].keys() == {"input", "target", "result 1", "error 1"}
        for i in (np.argmin(gains), np.argmax(gains))
    )
    assert len(pictures) <= 5 and not re.search(
        r"(src|href)=.(?!data:)\w+:", (tmp_path / "report.html").read_text("utf-8")
    )


def test_pictures_shrink_to_keep_the_page_small(tmp_path, monkeypatch):
    run, noise = write_run(tmp_path, "a", {("t", "s"): [10, 11, 12]}), np.random.default_rng(0)
    for index in range(3):
        for role in ("input", "result", "target"):
            write_image(sample_path(tmp_path / "a", "s", index, role), noise.integers(0, 256, (256, 256, 3), np.uint8))
    monkeypatch.setattr(page, "_BYTES", 300_000)
    assert main(["report", run, "-o", str(tmp_path)]) == 0
    assert 100_000 < (tmp_path / "report.html").stat().st_size < 310_000


def test_a_gain_above_zero_is_better_whichever_way_the_metric_goes(tmp_path):
    lower = LUMA | {"better": "lower"}
    runs = [write_run(tmp_path, name, {("t", "s"): row}, lower) for name, row in (("a", [5, 6]), ("b", [4, 4]))]
    assert main(["report", *runs, "--baseline", "a", "-o", str(tmp_path)]) == 0
    assert float(table(tmp_path / "report.gains.csv")[0]["gain"]) == 1.5
