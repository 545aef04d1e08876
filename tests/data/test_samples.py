import logging
from collections import Counter

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import photo, write_pairs

from udbm_plugin import UdbmError
from udbm_plugin.data.batches import Batches
from udbm_plugin.data.crops import Cropper
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.degradations import KINDS, degrade
from udbm_plugin.data.equalize import equalize, equalize_levels
from udbm_plugin.data.mix import Cycle, Task, TaskMix
from udbm_plugin.data.randomness import rng_for
from udbm_plugin.data.sources import Source, SourceSpec
from udbm_plugin.data.stores import Location


def pairs(folder, **more):
    return Source(SourceSpec(Location(folder / "input"), Location(folder / "target"), **more))


@given(ranks=st.integers(1, 16), iteration=st.integers(1, 1_200_000))
def test_every_global_batch_has_the_papers_ratio_on_any_number_of_ranks(ranks, iteration):
    counters = [counter for rank in range(ranks) for counter in Batches(40, rank, ranks).counters(iteration)]
    assert sorted(counters) == Batches(40).counters(iteration)
    assert Counter(Cycle([16, 4, 8, 8, 4])[counter][0] for counter in counters) == dict(enumerate([16, 4, 8, 8, 4]))


def test_each_pass_sees_every_pair_once_in_a_new_order_with_new_crops(data_root):
    mix = TaskMix([Task("a", pairs(data_root / "a"), 2), Task("b", pairs(data_root / "b"), 1)], Cropper(16), seed=0)
    samples = [sample for sample in map(mix.__getitem__, range(30)) if sample.task == 0]
    passes = [tuple(sample.row for sample in samples[first : first + 5]) for first in range(0, 20, 5)]
    assert all(sorted(rows) == list(range(5)) for rows in passes) and len(set(passes)) > 2
    assert len({sample.lq.tobytes() for sample in samples}) == 20
    assert np.array_equal(mix[0].lq, samples[0].lq)


@pytest.mark.parametrize("mosaic", [1, 2])
@pytest.mark.parametrize("size", [16, 44, 128])
def test_input_and_target_get_the_same_crop_and_flips_even_if_smaller_than_it(data_root, size, mosaic):
    clean = Source(SourceSpec(gt=Location(data_root / "a/target"), degrade="clean"))
    for sample in map(
        TaskMix([Task("a", clean, 1)], Cropper(size, rotate=True, mosaic=mosaic), 0).__getitem__, range(8)
    ):
        assert sample.lq.shape == (size, size, 3) and np.array_equal(sample.lq, sample.gt)


def test_equalisation_follows_the_crop_and_spares_the_target(data_root):
    plain, equalized = (
        TaskMix([Task("a", pairs(data_root / "a", equalize=on), 1)], Cropper(16), 0)[3] for on in (False, True)
    )
    assert np.array_equal(equalized.lq, cv2.merge([cv2.equalizeHist(plane) for plane in cv2.split(plain.lq)]))
    assert np.array_equal(equalized.gt, plain.gt)


@pytest.mark.parametrize("kind", ["equalize", "haze"])
def test_whole_image_crops_what_a_test_would_be_given(data_root, kind):
    hazy = Source(SourceSpec(gt=Location(data_root / "a/target"), degrade="haze"))
    source = hazy if kind == "haze" else pairs(data_root / "a", equalize=True)
    sample = TaskMix([Task("a", source, 1, whole_image=True)], Cropper(16, hflip=False), 0)[3]
    lq, gt = source.read(sample.row)
    top, left = np.unravel_index(cv2.matchTemplate(gt, sample.gt, cv2.TM_SQDIFF).argmin(), (25, 33))
    expected = source.prepare(lq, source.spec.degrade, rng_for(0, "sample", 3))
    assert np.array_equal(sample.lq, expected[top : top + 16, left : left + 16])


def test_blur_does_not_cross_the_seams_of_a_mosaic(data_root):
    source = Source(SourceSpec(gt=Location(data_root / "a/target"), degrade="blur_noise"))
    plain, whole = (TaskMix([Task("a", source, 1, on)], Cropper(16, mosaic=2), 0)[3] for on in (False, True))
    assert np.array_equal(plain.lq, whole.lq) and not np.array_equal(plain.lq, plain.gt)


@given(height=st.integers(1, 70), width=st.integers(1, 70), mosaic=st.integers(1, 4), seed=st.integers(0, 99))
def test_a_mosaic_takes_one_unbroken_tile_from_each_cell(height, width, mosaic, seed):
    places = np.dstack([*np.indices((height, width)), np.zeros((height, width))]).astype(np.uint8)
    (crop,) = Cropper(6 * mosaic, hflip=False, mosaic=mosaic)([places], np.random.default_rng(seed))
    assert crop.shape == (6 * mosaic, 6 * mosaic, 3)
    if min(height, width) >= 6 * mosaic:
        for i, j in np.ndindex(mosaic, mosaic):
            tile = crop[6 * i : 6 * i + 6, 6 * j : 6 * j + 6]
            top, left, _ = tile[0, 0]
            assert np.array_equal(tile, places[top : top + 6, left : left + 6])
            assert i * height // mosaic <= top <= (i + 1) * height // mosaic - 6
            assert j * width // mosaic <= left <= (j + 1) * width // mosaic - 6


@pytest.mark.parametrize("whole_image", [False, True])
def test_the_cache_changes_no_sample_and_keeps_to_its_size(data_root, monkeypatch, whole_image):
    rainy = Source(SourceSpec(gt=Location(data_root / "b/target"), degrade="rain"))
    tasks = [Task("a", pairs(data_root / "a", equalize=True), 1, whole_image), Task("b", rainy, 1, whole_image)]
    expected = [TaskMix(tasks, Cropper(48), 0)[counter] for counter in range(30)]
    reads, read = [], Source.read
    monkeypatch.setattr(Source, "read", lambda self, row: reads.append(row) or read(self, row))
    for room, count in ((2**20, 5 + 3), (2 * 40 * 48 * 3, 30 - 2)):  # all pairs, and the first alone
        reads.clear()
        cached = TaskMix(tasks, Cropper(48), 0, room)
        for counter, sample in enumerate(expected):
            assert all(map(np.array_equal, cached[counter], sample))
        assert len(reads) == count


@given(seed=st.integers(0, 999), low=st.integers(0, 200), levels=st.integers(1, 55), side=st.integers(1, 90))
def test_equalisation_is_opencvs(seed, low, levels, side):
    plane = np.random.default_rng(seed).integers(low, low + levels, (side, 37), np.uint8)
    expected = torch.from_numpy(cv2.equalizeHist(plane))[None]
    assert torch.equal(equalize_levels(torch.from_numpy(plane)[None]), expected)
    assert torch.equal(equalize(torch.from_numpy(plane)[None] / 255), expected / 255)


def test_equalisation_keeps_16_bits():
    assert len(equalize(torch.arange(2000).view(1, 40, 50) / 65535).unique()) == 2000


def test_a_corrupt_pair_is_named_and_replaced_but_a_dead_task_stops(tmp_path, monkeypatch):
    reported = []
    monkeypatch.setattr(logging.getLogger("basicsr"), "error", lambda _, error: reported.append(str(error)))
    write_pairs(tmp_path, 3)
    (tmp_path / "input/1.png").write_bytes(b"broken")
    mix = TaskMix([Task("a", pairs(tmp_path), 1)], Cropper(16), 0)
    assert {mix[counter].row for counter in range(9)} == {0, 2}
    assert len(reported) == 1 and "input/1.png" in reported[0]
    for name in ("0.png", "2.png"):
        (tmp_path / "input" / name).unlink()
    with pytest.raises(UdbmError, match="20 pairs in a row"):
        mix[0]


@pytest.mark.parametrize("kind", [*KINDS[:-1], "low_haze_rain", "haze_snow"])
def test_a_degradation_is_reproducible_varied_and_takes_any_size(kind):
    clean = cv2.resize(photo(), (96, 80), interpolation=cv2.INTER_NEAREST)
    first, again, other = (degrade(clean, kind, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other) and not np.array_equal(first, clean)
    assert degrade(clean[:1, :2], kind, np.random.default_rng(0)).shape == (1, 2, 3)


def test_the_degradations_follow_their_physics():
    def many(image, kind, **more):
        return np.stack([degrade(image, kind, np.random.default_rng(seed), **more) for seed in range(20)]).astype(float)

    grey = np.full((64, 64, 3), 100, np.uint8)
    assert (many(grey, "rain") >= 100).all() and (many(grey, "snow") >= 100).all()
    assert many(grey, "haze")[:, :8].mean() > many(grey, "haze")[:, -8:].mean() + 5  # the top is farther away
    assert many(grey, "noise", sigmas=[25]).std() == pytest.approx(25, rel=0.02)
    assert np.abs(many(grey, "blur") - 100).max() <= 1
    # In linear light, the noise of a dark exposure grows with the signal.
    dim, bright = (np.diff(many(np.full_like(grey, level), "low") ** 2, axis=1).std() for level in (60, 240))
    assert bright > 2 * dim and many(grey, "low").mean() < 30
    dot = np.zeros((65, 65, 3), np.uint8)
    dot[32, 32] = 255
    for light in many(dot, "blur")[..., 0] ** 2:
        assert np.allclose((np.indices(light.shape) * light).sum((1, 2)) / light.sum(), 32, atol=0.2)


@pytest.mark.parametrize(
    ("kind", "means"),
    [
        ("rain", [145.196, 1.383, -3.888]),
        ("snow", [147.732, 1.799, -3.983]),
        ("haze", [159.098, 1.651, -4.121]),
        ("blur", [141.011, 1.49, -3.769]),
        ("low", [22.866, 0.276, -0.646]),
        ("noise", [138.373, 1.239, -2.901]),
        ("low_haze_rain_snow_blur_noise", [29.156, -0.019, -0.933]),
    ],
)
def test_the_kinds_that_test_sets_use_have_not_changed(kind, means):
    """Each figure is a weighted mean of release 0.1.0's result. OpenCV's versions differ in the last bit."""
    result = degrade(photo(0, 64, 80), kind, np.random.default_rng(0))
    weights = np.random.default_rng(1).choice([-1, 1], (2, *result.shape))
    assert [result.mean(), *(weights * result).mean((1, 2, 3))] == pytest.approx(means, abs=0.004)


def test_the_realistic_kinds_follow_their_physics():
    def many(kind, level=100):
        image = np.full((64, 64, 3), level, np.uint8)
        return np.stack([degrade(image, kind, np.random.default_rng(seed)) for seed in range(40)]).astype(float)

    rains = [many(kind) for kind in ("drizzle", "shower", "downpour")]
    assert 100 < rains[0].mean() < rains[1].mean() < rains[2].mean() - 20
    for rain in rains:  # it falls, in a wind from either side
        assert rain.min() >= 100 and np.abs(np.diff(rain, axis=1)).mean() < np.abs(np.diff(rain, axis=2)).mean() / 2
        slant = (np.diff(rain, axis=1)[:, :, 1:] * np.diff(rain, axis=2)[:, 1:]).mean((1, 2, 3))
        assert (slant > 0).any() and (slant < 0).any()
    veils = many("mist", 0).mean((1, 2))
    assert veils.min() < 60 and veils.max() > 130 and np.ptp(veils, axis=1).max() > 10
    shadow, midtone, highlight = (many("dim", level).mean() for level in (64, 178, 255))
    assert shadow < midtone / 3.5 and midtone < 45  # shadows lose the most
    assert 2.5 * midtone < highlight < 128  # and highlights the least
    noise = many("grain") - 100
    assert abs(noise.mean()) < 0.2 and (noise[:, 1:] * noise[:, :-1]).mean() > 0.2 * noise.var()
    assert np.abs(np.diff(many("grain_resize"), axis=1)).mean() < np.abs(np.diff(noise, axis=1)).mean()


def test_further_kinds_come_with_their_probability(tmp_path):
    write_pairs(tmp_path, 2)
    source = Source(SourceSpec(gt=Location(tmp_path / "target"), degrade="clean", sometimes={"dim": 0.25, "snow": 0}))
    mix = TaskMix([Task("photos", source, 1)], Cropper(16), 0)
    changed = [mix[counter] for counter in range(400) if not np.array_equal(*mix[counter][:2])]
    assert 75 < len(changed) < 125 and all(sample.lq.mean() < sample.gt.mean() / 2 for sample in changed)


@pytest.mark.parametrize(("zoom", "slope"), [(0.5, 2), (2, 0.5), (0.05, 4)])
def test_a_zoom_resizes_both_sides_alike_and_at_most_to_the_whole_image(zoom, slope):
    ramp = np.tile(np.arange(128, dtype=np.uint8)[None, :, None], (128, 1, 3))
    lq, gt = Cropper(32, hflip=False, mosaic=2)([ramp, ramp + 1], np.random.default_rng(0), zoom)
    assert lq.shape == (32, 32, 3) and np.abs(gt.astype(int) - lq - 1).max() <= 1
    assert (int(lq[0, 13, 0]) - lq[0, 3, 0]) / 10 == pytest.approx(slope, abs=0.11)


def test_tasks_that_degrade_the_same_photos_share_their_cache(tmp_path, monkeypatch):
    write_pairs(tmp_path, 3)
    tasks = [Task(kind, Source(SourceSpec(gt=Location(tmp_path / "target"), degrade=kind)), 1) for kind in KINDS]
    plain = [TaskMix(tasks, Cropper(16), 0)[counter] for counter in range(100)]
    mix, reads, read = TaskMix(tasks, Cropper(16), 0, 3 * 40 * 48 * 3), [], Source.read
    monkeypatch.setattr(Source, "read", lambda self, row: reads.append(row) or read(self, row))
    assert all(np.array_equal(mix[counter].lq, sample.lq) for counter, sample in enumerate(plain))
    assert sorted(reads) == [0, 1, 2]


def test_regrading_gives_input_and_target_one_new_look(data_root):
    def samples(share):
        task = {"dataroot_gt": "b/target", "degrade": "clean", "regrade": share}
        entry = {"name": "t", "type": "AiODataset", "data_root": str(data_root), "batch_size_per_gpu": 1, "gt_size": 16}
        return [AiODataset({**entry, "tasks": {"t": task}}).read(counter) for counter in range(20)]

    changed = [not np.array_equal(old["gt"], new["gt"]) for old, new in zip(samples(0), samples(0.5), strict=True)]
    assert 4 < sum(changed) < 16 and all(np.array_equal(sample["lq"], sample["gt"]) for sample in samples(1))
