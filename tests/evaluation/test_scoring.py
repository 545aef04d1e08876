import csv
import json
import math
import shutil
import sys
import types

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import GOLDEN, REPO, log_of, pair_set, photo, score, scoring_options, write_pairs

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.cli import main
from udbm_plugin.config.schema import Metric
from udbm_plugin.data.images import read_image, write_image
from udbm_plugin.evaluation import scorer as registered
from udbm_plugin.evaluation.metrics import psnr, ssim
from udbm_plugin.evaluation.scores import ImageScores, SetScores, read_scores, rows
from udbm_plugin.networks.checkpoint import read_checkpoint, write_checkpoint


def scores_of(run):
    return read_scores(run / "scores.json")


@given(seed=st.integers(0, 99), height=st.integers(1, 50), noise=st.floats(0.6, 80), gain=st.floats(0, 1.3))
def test_the_metrics_have_basicsrs_values(seed, height, noise, gain):
    from basicsr.metrics import calculate_psnr, calculate_ssim

    a = (photo(seed, height) * gain).clip(0, 255).astype(np.uint8)
    b = np.random.default_rng(seed).normal(a, noise).clip(0, 255).round().astype(np.uint8)
    padded = [np.pad(image, ((5, 5), (5, 5), (0, 0)), "edge") for image in (a, b)]
    assert registered.udbm_psnr(a, b) == pytest.approx(calculate_psnr(a, b, 0, test_y_channel=True), abs=1e-4)
    assert registered.udbm_psnr(a, b, "rgb") == pytest.approx(calculate_psnr(a, b, 0))
    assert registered.udbm_ssim(a, b) == pytest.approx(calculate_ssim(*padded, 0, test_y_channel=True), abs=2e-5)
    assert registered.udbm_ssim(*padded, "rgb") == pytest.approx(calculate_ssim(*padded, 0), abs=2e-5)


def test_identical_and_tiny_images_are_no_nonsense():
    assert (psnr(photo(), photo()), ssim(photo()[:8, :8], photo()[:8, :8])) == (math.inf, 1)
    with pytest.raises(UdbmError, match="11 pixels"):
        ssim(photo()[:8], photo()[:8], "rgb")
    with pytest.raises(UdbmError, match="NIQE needs"):
        registered.udbm_niqe(photo(0, 128, 128))


def test_means_are_unweighted_over_sets_and_then_tasks():
    def made(name, task, *values):
        return SetScores(name=name, task=task, images=[ImageScores(name="", output={"m": v}, input={}) for v in values])

    table = rows([made("a", "rain", 1, 2, 3), made("c", "haze", 10), made("b", "rain", 6)])
    assert [(row.label, row.mean("m")) for row in table] == [
        ("a", 2),
        ("b", 6),
        ("rain mean", 4),
        ("c", 10),
        ("overall mean", 7),
    ]


def test_a_test_run_scores_the_ema_weights_in_fp32_and_records_how(data_root, model_file, tmp_path):
    checkpoint, weights = read_checkpoint(model_file), tmp_path / "net_g.pth"
    write_checkpoint(weights, checkpoint.spec, {k: 0 * v for k, v in checkpoint.weights.items()}, checkpoint.weights)
    stock = "val:metrics:stock={type: calculate_psnr, crop_border: 0, test_y_channel: true}"
    run = score(
        tmp_path, scoring_options(data_root, weights), "val:save_img=true", stock, "datasets:test_b:equalize=as_trained"
    )
    scores, (lq, gt) = scores_of(run), (read_image(data_root / "a" / side / "3.png") for side in ("input", "target"))
    expected, image = Restorer.load(model_file, "cpu", "fp32")(lq), scores.sets[0].images[3]
    assert np.array_equal(read_image(run / "visualization/a/3_scores.png"), expected)
    assert (image.output["psnr"], image.input["ssim"]) == (psnr(expected, gt), ssim(lq, gt))
    assert image.output["stock"] == pytest.approx(image.output["psnr"], abs=1e-4)
    assert (scores.weights["key"], scores.sampling["precision"], scores.metrics["ssim"]["color"]) == (
        "params_ema",
        "fp32",
        "y",
    )
    assert [found.equalized for found in scores.sets] == [False, True] and "* includes" in log_of(run)
    line = list(csv.DictReader((run / "scores.csv").read_text("utf-8-sig").splitlines()))[3]
    assert float(line["psnr"]) == image.output["psnr"] and line["weights_sha256"] == scores.weights["sha256"]


def test_an_images_score_does_not_depend_on_the_others(data_root, model_file, tmp_path):
    shutil.copytree(data_root / "a", tmp_path / "a", ignore=shutil.ignore_patterns("[012].png"))
    sets = {
        "test_a": pair_set("a"),
        "test_noise": {"type": "AiODataset", "dataroot_gt": "a/target", "degrade": "noise"},
    }
    whole, some = (
        scores_of(score(tmp_path / label, scoring_options(root, model_file, datasets=sets), "val:steps=2", "val:eta=1"))
        for label, root in (("whole", data_root), ("some", tmp_path))
    )
    assert [found.images[3:] for found in whole.sets] == [found.images for found in some.sets]


def test_missing_sets_are_named_and_never_averaged(model_file, tmp_path):
    write_pairs(tmp_path / "syn_rain/test/Rain100L", 2)
    write_pairs(tmp_path / "LOL/test", 2, sides=("low", "high"))
    given = ["name=scores", f"path:pretrain_network_g={model_file}"]
    run = score(tmp_path, REPO / "options/udbm_aio_test.yml", *given, f"data_root={tmp_path}")
    lines = {line.split("  ")[0]: line for line in log_of(run).splitlines()}
    assert "incomplete" in lines["rain mean"] and "incomplete" in lines["overall mean"] and "missing" in lines["GoPro"]
    assert "*" in lines["LOL"] and "missing" not in lines["Rain100L"]
    with pytest.raises(UdbmError, match="None of the test sets exists"):
        score(tmp_path, REPO / "options/udbm_aio_test.yml", *given, "data_root=/nowhere")


@pytest.fixture
def mock_pyiqa(monkeypatch):
    """Stands in for pyiqa, whose weights need a download. Its metrics show what they are given."""

    def red(image):
        assert min(image.shape[2:]) >= 100, "Short side is less than 100"
        return image[0, 0].mean()

    def redder(image, target):
        return (image - target)[0, 0].mean()

    vars(red).update(metric_mode="NR", lower_better=False)
    vars(redder).update(metric_mode="FR", lower_better=True)
    package = types.SimpleNamespace(create_metric=lambda name, device: {"red": red, "redder": redder}[name])
    monkeypatch.setitem(sys.modules, "pyiqa", package)
    yield
    registered._pyiqa_model.cache_clear()


def pyiqa_scorer(*names):
    return registered.Scorer({name: Metric(type="udbm_pyiqa", name=name) for name in names})


def test_pyiqa_says_which_metrics_get_the_target_and_which_way_is_better(mock_pyiqa):
    scorer, target = pyiqa_scorer("red", "redder"), np.zeros((100, 100, 3), np.uint8)
    image = target + np.uint8([51, 0, 0])
    assert scorer(image, target + 102, None) == pytest.approx({"red": 0.2, "redder": -0.2})
    assert scorer(image, None, None).keys() == {"red"}
    assert [metric["better"] for metric in scorer.protocol().values()] == ["higher", "lower"]
    with pytest.raises(UdbmError, match="compares an image with its target"):
        registered.udbm_pyiqa(image, "redder")


def test_an_image_too_small_for_pyiqa_is_named(mock_pyiqa, model_file, tmp_path):
    write_image(tmp_path / "real/small.png", np.zeros((30, 40, 3), np.uint8))
    options = scoring_options(tmp_path, model_file, datasets={"test": {"type": "AiODataset", "dataroot_lq": "real"}})
    with pytest.raises(UdbmError, match=r"small\.png: red cannot score an image of 40×30 pixels: Short side"):
        score(tmp_path, options, "val:metrics:red={type: udbm_pyiqa, name: red}")


def test_a_missing_pyiqa_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyiqa", None)
    with pytest.raises(UdbmError, match=r"val\.metrics\.lpips: .*pip install pyiqa"):
        pyiqa_scorer("lpips")


def test_sets_without_targets_get_the_no_reference_metrics(mock_pyiqa, model_file, tmp_path):
    from basicsr.metrics import calculate_niqe
    from skimage import data

    write_image(tmp_path / "real/1.png", image := data.coffee()[:200, :300])
    options = scoring_options(tmp_path, model_file, datasets={"test": {"type": "AiODataset", "dataroot_lq": "real"}})
    run = score(
        tmp_path, options, "val:metrics:niqe={type: udbm_niqe}", "val:metrics:red={type: udbm_pyiqa, name: red}"
    )
    expected = {"niqe": calculate_niqe(image[..., ::-1], 0), "red": image[..., 0].mean() / 255}
    assert scores_of(run).sets[0].images[0].input == pytest.approx(expected)
    assert scores_of(run).metrics["niqe"]["better"] == "lower"


def test_a_test_run_refuses_what_would_give_a_wrong_score(data_root, model_file, tmp_path):
    options = scoring_options(data_root, model_file)
    with pytest.raises(UdbmError, match="no weights to score"):
        score(tmp_path, options, "path:pretrain_network_g=~")
    with pytest.raises(UdbmError, match="was trained with schedule"):
        score(tmp_path, options, "bridge:schedule:type=ddbm")
    assert not (tmp_path / "results").exists()
    checkpoint = read_checkpoint(model_file)
    checkpoint.weights["denoiser.ending.bias"] = torch.full((3,), torch.nan)
    write_checkpoint(tmp_path / "nan.pth", checkpoint.spec, checkpoint.weights)
    with pytest.raises(UdbmError, match=r"0\.png: The model gave NaN"):
        score(tmp_path / "nan", options, f"path:pretrain_network_g={tmp_path}/nan.pth")
    shutil.copytree(data_root, tmp_path / "data")
    (tmp_path / "data/b/target/2.png").write_bytes(b"broken")
    with pytest.raises(UdbmError, match=r"b/target/2\.png is truncated"):
        score(tmp_path / "broken", options, f"data_root={tmp_path}/data")


def test_a_report_compares_runs_and_keeps_names_as_text(model_file, tmp_path, capsys):
    name, title = "=1+1 <img src=x onerror=alert(1)>", "@a|b_<i>&%"
    for side in ("input", "target"):
        write_image(tmp_path / "s" / side / f"{name}.png", photo())
    options = scoring_options(tmp_path, model_file, datasets={"test": {**pair_set("s"), "name": title}})
    runs = [str(score(tmp_path / str(steps), options, f"val:steps={steps}")) for steps in (1, 2)]
    assert json.loads((tmp_path / "1/results/scores/scores.json").read_text(), parse_constant=pytest.fail)
    assert f"'{name}" in (tmp_path / "1/results/scores/scores.csv").read_text("utf-8")
    assert main(["report", *runs, "-o", str(tmp_path / "out")]) == 0
    text = {
        suffix: (tmp_path / "out" / f"report.{suffix}").read_text("utf-8") for suffix in ("md", "tex", "csv", "html")
    }
    assert r"\@a\|b\_\<i\>\&%" in text["md"] and "**" in text["md"] and "inf" in text["md"]
    assert r"@a\textbar{}b\_\textless{}i\textgreater{}\&\%" in text["tex"] and f"'{title}" in text["csv"]
    assert "<img src=x" not in text["html"] and "<i>" not in text["html"] and text["html"].count("data:image/webp") == 7

    other = score(tmp_path / "rgb", options, "val:metrics:psnr:color=rgb")
    write_pairs(tmp_path / "s", 1)
    more = score(tmp_path / "more", options)
    for run, message in ((other, "different protocols"), (more, "only one has 0.png"), (tmp_path, "Cannot read")):
        assert main(["report", runs[0], str(run), "-o", str(tmp_path / "refused")]) == 1
        assert message in capsys.readouterr().err


def test_a_report_refuses_other_pictures_under_the_same_names(model_file, tmp_path, capsys):
    runs = []
    for seed in range(2):
        write_pairs(tmp_path / f"{seed}/one", 1, seed)
        options = scoring_options(tmp_path / str(seed), model_file, datasets={"test": pair_set("one")})
        runs.append(str(score(tmp_path / str(seed), options)))
    for pair in (runs, [runs[0], str(GOLDEN / "format_1")]):  # which has no digests
        assert main(["report", *pair, "-o", str(tmp_path / "out")]) == 1
        assert "other pictures are named 0.png" in capsys.readouterr().err
    options = scoring_options(GOLDEN / "format_1", model_file, datasets={"test": pair_set("one")}, io_backend="lmdb")
    assert main(["report", str(score(tmp_path, options)), str(GOLDEN / "format_1"), "-o", str(tmp_path / "out")]) == 0


def test_every_form_of_a_report_says_how_the_runs_differ(data_root, model_file, tmp_path, capsys):
    options, changes = (
        scoring_options(data_root, model_file),
        ["datasets:test_b:equalize=true", "val:steps=2", "val:tlc=true"],
    )
    first = score(tmp_path, options, "name=A", *changes).with_name("A")
    second = score(tmp_path, options, "name=B").with_name("B")
    assert main(["report", str(first), str(second), "-o", str(tmp_path / "out")]) == 0
    plain, equalized = (scores_of(run).sets[1].mean("psnr", "input") for run in (second, first))
    for text in (capsys.readouterr().out, *(path.read_text("utf-8") for path in (tmp_path / "out").iterdir())):
        text = text.replace("\\", "")
        assert (
            "steps: 2 for A, 1 for B" in text
            and "tlc: True for A, False for B" in text
            and "differ in seed" not in text
        )
        assert "b was equalised only for A" in text and f"psnr from {plain:.4g} to {equalized:.4g}" in text
