import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import photo

from udbm_plugin import UdbmError
from udbm_plugin.data.images import write_image
from udbm_plugin.data.pairing import pair_names
from udbm_plugin.data.sources import Source, SourceSpec
from udbm_plugin.data.stores import Location

FORMS = {
    "case and extension": lambda n: (f"Img{n}.JPG", f"img{n}.png"),
    "RESIDE": lambda n: (f"{n:04}_0.8_0.{n}.jpg", f"{n:04}.png"),
    "prefix": lambda n: (f"rain-{n:03}.png", f"norain-{n:03}.png"),
    "suffix": lambda n: (f"{n}_outdoor_hazy.jpg", f"{n}_outdoor_GT.jpg"),
    "Rain100": lambda n: (f"norain-{n}x2.png", f"norain-{n}.png"),
    "nested": lambda n: (f"scene{n % 3}/blur/{n // 3:06}.png", f"scene{n % 3}/sharp/{n // 3:06}.png"),
    "macOS accents": lambda n: (f"cafe\u0301 雨{n}.png", f"caf\u00e9 雨{n}.png"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@given(numbers=st.sets(st.integers(0, 120), min_size=3, max_size=12))
def test_each_form_pairs_by_name_and_a_missing_target_shifts_nothing(form, numbers):
    truth = dict(map(form, numbers))
    inputs, targets = list(truth), random.Random(0).sample(list(truth.values()), len(truth))
    assert {inputs[i]: targets[j] for i, j in pair_names(inputs, targets).pairs} == truth
    lost = targets.pop()
    pairing = pair_names(inputs, targets)
    assert [truth[inputs[i]] for i in pairing.unpaired] == [lost]
    assert all(truth[inputs[i]] == targets[j] for i, j in pairing.pairs)


def test_unrelated_names_never_pair():
    assert pair_names(["a.png"], ["b.png"]).unpaired == [0]
    assert pair_names(["cat.png", "dog.png"], ["1.png", "2.png"]).unpaired == [0, 1]
    assert pair_names(["1.png", "1_2.png"], ["1.png"]).unpaired == [1]
    assert pair_names(["kitchen/1.png"], ["garden/1.png"]).unpaired == [0]
    assert pair_names(["1_indoor_hazy.png"], ["1_outdoor_GT.png"]).unpaired == [0]


def test_a_looser_rule_never_overrides_a_stricter_one():
    assert pair_names(["1_1.png", "1_2.png"], ["1.png", "1_1.png"]).ambiguous == {0: [1, 0]}
    assert pair_names(["a_1_hazy.png", "a_2_hazy.png"], ["a.png", "a_1_gt.png", "a_2_gt.png"]).pairs == [(0, 1), (1, 2)]


def source(root, files, lq="lq", gt="gt", **more):
    for seed, name in enumerate(files):
        write_image(root / name, photo(seed))
    return Source(SourceSpec(Location.parse(root / lq), Location.parse(root / gt), **more))


def names(found):
    return [
        tuple(path.split("/", found.inputs.store.path.as_posix().count("/") + 1)[-1] for path in found.paths(i))
        for i in range(len(found))
    ]


@pytest.mark.parametrize(("lq", "first", "second"), [("1.png", "1.jpg", "1.png"), ("1_2_3.png", "1.png", "1_2.png")])
def test_a_target_that_could_be_two_files_names_both(tmp_path, lq, first, second):
    with pytest.raises(UdbmError, match=f"gt/{first} or .*gt/{second}"):
        source(tmp_path, [f"lq/{lq}", f"gt/{first}", f"gt/{second}"])


def test_pair_by_settles_what_the_rules_cannot(tmp_path):
    found = source(tmp_path, ["lq/1_2_3.png", "gt/1.png", "gt/1_2.png"], pair_by=r"^(\d+_\d+)")
    assert names(found) == [("1_2_3.png", "1_2.png")] and found.unused_targets == 1


def test_an_input_without_a_target_is_named_and_clutter_is_not(tmp_path):
    (tmp_path / "lq").mkdir()
    for name in ("Thumbs.db", ".DS_Store", "._1.png", "README.txt"):
        (tmp_path / "lq" / name).write_text("clutter")
    assert len(source(tmp_path, ["lq/1.png", "gt/1.png", "lq/.ipynb_checkpoints/1.png"])) == 1
    with pytest.raises(UdbmError, match=r"1 of the 2 inputs.*2\.png.*pair_by"):
        source(tmp_path, ["lq/2.png"])


def test_one_tree_of_scenes_needs_a_pattern_only_if_it_has_a_third_folder(tmp_path):
    files = [f"{scene}/{side}/47.png" for scene in ("A_07", "B_11") for side in ("blur", "sharp")]
    expected = [tuple(files[:2]), tuple(files[2:])]
    assert names(source(tmp_path, files, ".", ".")) == expected
    with pytest.raises(UdbmError, match=r"\*/blur"):
        source(tmp_path, ["A_07/blur_gamma/47.png"], ".", ".")
    assert names(source(tmp_path, [], "*/blur", "*/sharp")) == expected


def test_patterns_split_one_folder_by_name(tmp_path):
    found = source(
        tmp_path, ["rain-1.5.png", "norain-1.5.png", "rain-1.6.png", "norain-1.6.png"], "rain-*.png", "norain-*.png"
    )
    assert names(found) == [("rain-1.5.png", "norain-1.5.png"), ("rain-1.6.png", "norain-1.6.png")]


def test_a_framed_target_needs_gt_border(tmp_path):
    write_image(tmp_path / "lq/1_1.png", photo()[10:-10, 10:-10])
    with pytest.raises(UdbmError, match=r"28×20.*48×40.*gt_border: 10"):
        source(tmp_path, ["gt/1.png"]).read(0)
    lq, gt = source(tmp_path, [], gt_border=10).read(0)
    assert (lq == gt).all()
