"""The 3-task, 5-task and CDD11 protocols, self-ensemble, and scoring finished images."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from support import REPO, load, photo, score, scoring_options, train, write_pairs

from udbm_plugin import Restorer
from udbm_plugin.cli import main
from udbm_plugin.config.sets import sets_in
from udbm_plugin.data.degradations import degrade
from udbm_plugin.data.images import read_image, write_image
from udbm_plugin.evaluation import metrics
from udbm_plugin.evaluation.published import published_counts
from udbm_plugin.evaluation.scores import read_scores

OPTIONS = REPO / "options"
TINY = ["name=run", "train:total_iter=2", "train:estimator_iter=1", "logger:use_tb_logger=false"]
TINY += ["datasets:train:gt_size=16", "datasets:train:num_worker_per_gpu=0"]
TINY += [f"network_{net}:{key}" for net in "gu" for key in ("width=4", "depth=1")]


def scores_of(folder):
    return read_scores(folder / "scores.json")


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    root = tmp_path_factory.mktemp("adair")
    files = ["Denoise/a.png", "Derain/rainy/rain-1.png", "Derain/gt/norain-1.png", "Dehaze/original/0025.png"]
    files += [
        "Dehaze/original/0026.png",
        "Dehaze/synthetic/part1/0025_0.8_0.1.jpg",
        "Dehaze/synthetic/part2/0026_1_0.2.jpg",
    ]
    for name in [*(f"Train/{file}" for file in files), "test/denoise/bsd68/1.png"]:
        write_image(root / name, photo())
    write_pairs(root / "Train/Deblur", 1, sides=("blur", "sharp"))
    write_pairs(root / "Train/Enhance", 1, sides=("low", "gt"))
    for folder in ("derain/Rain100L", "dehaze", "deblur/gopro", "enhance/lol"):
        write_pairs(root / "test" / folder, 1, size=(45, 55))
    for found in sets_in([OPTIONS / "udbm_cdd11.yml", OPTIONS / "udbm_cdd11_rgb_test.yml"], [f"data_root={root}/cdd"]):
        for location in found.spec.locations:
            write_image(location.folder / "1.png", photo(len(location.folder.name)))
    return root


@pytest.mark.parametrize(
    ("name", "test", "folder", "sets"),
    [("3task", "3task", "", 5), ("5task", "5task", "", 5), ("cdd11", "cdd11_rgb", "cdd", 11)],
)
def test_a_protocol_trains_and_scores_in_its_own_layout(layout, tmp_path, name, test, folder, sets):
    files, data = [OPTIONS / f"udbm_{name}.yml", OPTIONS / f"udbm_{test}_test.yml"], f"data_root={layout / folder}"
    run = train(tmp_path, files[0], data, *TINY)
    weights = f"path:pretrain_network_g={run}/models/net_g_latest.pth"
    found = scores_of(score(tmp_path, files[1], data, "name=scores", weights))
    assert load(run) and len({scores.task for scores in found.sets if not scores.missing}) == sets
    assert found.metrics["psnr"]["rounded"] is False
    assert all(published_counts(named.spec) for named in sets_in(files, [data]))


def test_the_scores_are_scikit_images_on_unrounded_centre_crops(layout, model_file, tmp_path):
    given = ["name=scores", f"data_root={layout}", f"path:pretrain_network_g={model_file}"]
    found = scores_of(score(tmp_path, OPTIONS / "udbm_3task_test.yml", *given)).sets[0]
    lq, gt = (read_image(layout / "test/dehaze" / side / "0.png")[6:38, 3:51] / 255 for side in ("input", "target"))
    for side, image in (("input", lq), ("output", Restorer.load(model_file, precision="fp32")(lq, equalize=False))):
        assert found.mean("psnr", side) == pytest.approx(peak_signal_noise_ratio(gt, image, data_range=1), abs=1e-4)
        assert found.mean("ssim", side) == pytest.approx(
            structural_similarity(gt, image, data_range=1, channel_axis=2), abs=1e-5
        )
    assert found.recipe == {"crop_to_multiple": 16}


def test_truncated_noise_is_half_a_level_lower():
    rounded, cut = (degrade(photo(), "noise", np.random.default_rng(0), [5], truncate) for truncate in (False, True))
    assert set(np.unique(rounded - cut)) == {0, 1} and (rounded - cut).mean() == pytest.approx(0.5, abs=0.03)


def test_the_forks_ssim_is_one_gaussian_over_three_axes():
    a, b = (
        torch.from_numpy(image).double()[None, None]
        for image in (photo(), degrade(photo(), "rain_noise", np.random.default_rng(0)))
    )
    line = torch.exp(-(torch.arange(-5.0, 6).double() ** 2) / 4.5)
    window = torch.einsum("i,j,k", *[line / line.sum()] * 3)[None, None]
    ma, mb, aa, bb, ab = (F.conv3d(F.pad(x, (5,) * 6, "replicate"), window) for x in (a, b, a * a, b * b, a * b))
    top = (2 * ma * mb + 2.55**2) * (2 * (ab - ma * mb) + 7.65**2)
    expected = (top / ((ma**2 + mb**2 + 2.55**2) * (aa + bb - ma**2 - mb**2 + 7.65**2))).mean()
    assert metrics.volume_ssim(*(x[0, 0].byte().numpy() for x in (a, b))) == pytest.approx(float(expected), abs=1e-5)


def test_an_ensemble_is_the_mean_over_flips_and_turns_and_is_marked(model_file, data_root, tmp_path, capsys):
    restorer, image = Restorer.load(model_file, precision="fp32"), torch.rand(3, 24, 40)
    turned = [(k, flip) for k in range(4) for flip in ((), (2,))]
    expected = torch.stack([restorer(image.rot90(k, (1, 2)).flip(f)).flip(f).rot90(-k, (1, 2)) for k, f in turned])
    torch.testing.assert_close(restorer(image, ensemble=True), expected.mean(0))
    options = scoring_options(data_root, model_file)
    runs = [score(tmp_path, options, f"name={n}", f"val:ensemble={n == 'B'}").with_name(n) for n in "AB"]
    assert scores_of(runs[0]).sets[0].mean("psnr") != scores_of(runs[1]).sets[0].mean("psnr")
    assert main(["report", *map(str, runs), "-o", str(tmp_path / "out")]) == 0
    assert "B+ psnr" in capsys.readouterr().out
    command = ["restore", str(data_root / "one/input"), "-m", str(model_file), "-o", str(tmp_path / "photos")]
    assert (
        main(command) == 0
        and main([*command, "--ensemble"]) == 1
        and "differs in its settings" in capsys.readouterr().err
    )


@pytest.fixture
def finished(model_file, data_root, tmp_path):
    """A test run that saved its images, and a function that scores those."""
    run = score(tmp_path, scoring_options(data_root, model_file), "val:save_img=true")
    command = [
        "score",
        str(run / "visualization"),
        "-opt",
        str(tmp_path / "options.yml"),
        "-o",
        str(tmp_path / "theirs"),
    ]
    return run, lambda *more: main([*command, *more])


def test_finished_images_score_as_in_test_py_and_stand_in_a_report(finished, tmp_path, capsys):
    run, rescore = finished
    assert rescore() == 0 and scores_of(tmp_path / "theirs").sets == scores_of(run).sets
    assert main(["report", str(run), str(tmp_path / "theirs"), "-o", str(tmp_path / "out")]) == 0
    output = capsys.readouterr().out
    assert "theirs: Scored from finished images" in output and "differ in" not in output


@pytest.mark.parametrize(("align", "part"), [("centre", np.s_[4:36, 3:44]), ("top-left", np.s_[:32, :41])])
def test_another_size_is_refused_or_aligned_on_request(finished, data_root, tmp_path, capsys, align, part):
    run, rescore = finished
    path = run / "visualization/b/1_scores.png"
    write_image(path, image := read_image(path)[part])
    assert rescore() == 1 and "is 41×32, not 48×40" in capsys.readouterr().err and not (tmp_path / "theirs").exists()
    assert rescore("--align", align) == 0
    found = scores_of(tmp_path / "theirs")
    assert found.sets[1].images[1].output["psnr"] == metrics.psnr(image, read_image(data_root / "b/target/1.png")[part])
    assert "1 were of another size" in found.notes[-1]


def test_a_missing_result_is_named(finished, capsys):
    run, rescore = finished
    (run / "visualization/a/3_scores.png").unlink()
    assert rescore() == 1 and "1 of 5 images: 3.png" in capsys.readouterr().err
