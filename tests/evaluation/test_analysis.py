import csv

import numpy as np
import pytest
from support import REPO, save_options, score, scoring_options

from udbm_plugin.cli import main
from udbm_plugin.data.images import read_image
from udbm_plugin.evaluation.analysis.steps import alignment
from udbm_plugin.evaluation.scores import read_scores


@pytest.fixture
def analyze(tmp_path):
    def run(kind, *arguments):
        assert main(["analyze", kind, *map(str, arguments), "-o", str(tmp_path)]) == 0
        assert kind == "cost" or read_image(tmp_path / f"{kind}.png").std() > 0
        return list(csv.DictReader((tmp_path / f"{kind}.csv").read_text("utf-8-sig").splitlines()))

    return run


def test_the_velocity_is_appendix_es_and_only_the_strict_drift_diverges(analyze):
    rows = {(float(row["u"]), float(row["t"])): row for row in analyze("schedule")}
    assert [float(rows[u, 0.5]["velocity"]) for u in (0, 0.5, 1)] == pytest.approx([1, 0.75, 0.5])
    assert float(rows[0.5, 0.9999]["drift"]) == pytest.approx(18, rel=0.01)
    assert float(rows[0.5, 0.9999]["strict drift"]) == pytest.approx(1e4, rel=0.01)


def test_steps_gives_the_scores_of_test_py(analyze, data_root, model_file, tmp_path):
    options = scoring_options(data_root, model_file)
    rows = analyze("steps", "-opt", save_options(tmp_path, options), "-m", model_file, "--steps", 1, 3)
    expected = read_scores(score(tmp_path, options, "val:steps=3") / "scores.json").sets[0].mean("psnr")
    assert (rows[1]["set"], rows[1]["steps"], float(rows[1]["psnr"])) == ("a", "3", pytest.approx(expected))
    lq, gt = np.uint8([10, 10]), np.uint8([0, 10])
    assert (alignment(lq, np.uint8([5, 10]), gt), alignment(lq, np.uint8([10, 3]), gt)) == (1, 0)


def test_tasks_that_share_their_targets_merge_towards_t_0(analyze, data_root, model_file, tmp_path):
    sets = {
        f"test_{kind}": {"type": "AiODataset", "dataroot_gt": "a/target", "degrade": kind} for kind in ("low", "haze")
    }
    rows = analyze(
        "tsne", "-opt", save_options(tmp_path, scoring_options(data_root, "", datasets=sets)), "-m", model_file
    )
    assert float(rows[0]["state silhouette"]) > 0.5 > 0 > float(rows[-1]["state silhouette"])


def test_each_perturbation_changes_the_result(analyze, data_root, model_file):
    rows = analyze("perturb", data_root / "a/input/0.png", "--target", data_root / "a/target/0.png", "-m", model_file)
    assert len(rows) == 17 and [row["psnr to unperturbed"] == "inf" for row in rows] == [True] + [False] * 16


def test_cost_gives_the_released_size_of_the_denoiser(analyze):
    _, denoiser, total = analyze("cost", "-opt", REPO / "options/udbm_aio_S.yml", "--device", "cpu")
    assert (denoiser["parameters"], float(denoiser["GMACs at 256"])) == ("4898467", pytest.approx(4.11, abs=0.01))
    assert float(total["ms at 512"]) > 0
