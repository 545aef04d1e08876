"""The split for users who have no validation folder."""

import pytest
from support import REPO, log_of, photo, score, train, write_pairs

from udbm_plugin import UdbmError
from udbm_plugin.config.sets import sets_in
from udbm_plugin.data.images import write_image
from udbm_plugin.data.scenes import held_out, scenes_of
from udbm_plugin.data.sources import Source
from udbm_plugin.evaluation.scores import read_scores

FAST = REPO / "options/udbm_fast.yml"


@pytest.mark.parametrize(
    ("form", "scenes"),
    [
        ("clip{0}/{1}.png", 6),
        ("Scene{0}_frame{1}.png", 6),
        ("{0}_{1}.png", 6),
        ("2024-{0}-{1}.png", 6),
        ("room{0:c}_{1}.png", 6),
        ("a{0}{1}.png", 18),
    ],
)
def test_frames_and_crops_of_a_scene_stay_together(form, scenes):
    names = [form.format(scene, part) for scene in range(6) for part in range(3)]
    assert len(set(scenes_of(names, str.encode))) == scenes


def test_copies_of_a_photo_stay_together():
    names = [f"{copy}/{scene}.png" for copy in range(2) for scene in range(6)]
    assert scenes_of(names, lambda name: name[2:].encode()) == list("012345") * 2


def test_more_files_move_no_scene():
    scenes = [f"s{number}" for number in range(1000)]
    held = held_out(scenes, "")
    assert 70 < len(held) < 130 and held_out(scenes[:300], "") == held & set(scenes[:300])
    assert len(held_out(["a", "b"], "")) == 1
    assert held_out(["a"] * 9 + ["b"], "") == held_out(["b"] + ["c"] * 9, "") == {"b"}
    with pytest.raises(UdbmError, match="one scene"):
        held_out(["a", "a"], "here")


def targets_by_set(root):
    sources = {found.name: Source(found.spec) for found in sets_in([FAST], [f"data_root={root}"])}
    return {name: {source.paths(row)[1] for row in range(len(source))} for name, source in sources.items()}


def test_no_task_trains_on_the_held_out_scenes_and_the_test_file_scores_them(tmp_path):
    for name in (f"{side}/scene{s}_{part}.png" for side in ("input", "target") for s in range(12) for part in range(2)):
        write_image(tmp_path / "train" / name, photo(len(name)))
    found = targets_by_set(tmp_path)
    assert found["train own"] == found["train clean"] and not found["own"] & found["train own"]
    assert len(found["own"] | found["train own"]) == 24
    tiny = ["train:total_iter=2", "train:estimator_iter=1", "network_g:width=4", "datasets:train:num_worker_per_gpu=0"]
    run = train(tmp_path, FAST, "name=run", f"data_root={tmp_path}", "logger:use_tb_logger=false", *tiny)
    given = ["name=scores", f"data_root={tmp_path}", f"path:pretrain_network_g={run}/models/net_g_latest.pth"]
    scores = read_scores(score(tmp_path, REPO / "options/udbm_own_test.yml", *given) / "scores.json")
    names = [image.name for image in scores.sets[0].images]
    assert {str(tmp_path / "train/target" / name) for name in names} == found["own"] and "held-out" in scores.notes[0]
    assert f"held-out scenes ({len(names) // 2}): {names[0].split('_')[0]}" in log_of(run)
    write_pairs(tmp_path / "val", 1)
    assert [len(paths) for paths in targets_by_set(tmp_path).values()] == [24, 24, 1]


def test_a_few_odd_names_change_no_rule():
    clips = [f"clip{clip}/{clip}_{frame}.png" for clip in range(5) for frame in range(4)]
    assert len(set(scenes_of([*clips, "clip0/chart.png", "clip1/chart.png"], lambda name: b""))) == 5
    assert len(set(scenes_of([*(f"{n}.png" for n in range(20)), "cat.png", "dog.png", "sky.png"], str.encode))) == 23
