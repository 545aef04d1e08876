"""What a subclass can change, and what it keeps."""

import copy
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from basicsr.data import build_dataset
from basicsr.models import build_model
from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, MODEL_REGISTRY
from support import (
    PLAIN,
    assert_same,
    assert_same_run,
    command,
    execute,
    load,
    load_state,
    log_of,
    model_for,
    pair_set,
    part,
    randomize,
    save_options,
    score,
    scoring_options,
    train,
    train_options,
)
from torch.utils.data import DataLoader

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.archs import NAFNet, UDBMArch, UncertaintyArch
from udbm_plugin.cli import main
from udbm_plugin.config import Training, load_opt
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.images import read_image
from udbm_plugin.evaluation.scores import read_scores
from udbm_plugin.models import RelaxedBridgeModel, RestorationModel
from udbm_plugin.sections import Section

pytestmark = pytest.mark.usefixtures("forget")
MINE = "model_type=Mine"
NAF = {"type": "NAFNet", "width": 4, "enc_blk_nums": [1], "dec_blk_nums": [1]}


def register(base=RelaxedBridgeModel, **members):
    MODEL_REGISTRY.register(type("Mine", (base,), members | {"__module__": "lab"}))


@pytest.fixture(scope="module")
def usual(tmp_path_factory, data_root):
    return train(tmp_path_factory.mktemp("usual"), train_options(data_root))


def test_empty_subclasses_train_as_their_parents_do(usual, data_root, tmp_path):
    register()
    DATASET_REGISTRY.register(type("MyData", (AiODataset,), {}))
    options = train_options(data_root)
    for entry in options["datasets"].values():
        entry["type"] = "MyData"
    assert_same_run(train(tmp_path, options, MINE), usual)


def test_subclasses_of_our_archs_take_the_bridges_channels(data_root, tmp_path):
    changes = ["bridge={uncertainty: heteroscedastic, feed_uncertainty: true}"]
    for key, arch in (("g", UDBMArch), ("u", UncertaintyArch)):
        ARCH_REGISTRY.register(type(f"My{key}", (arch,), {}))
    mine = train(tmp_path, train_options(data_root), *changes, "network_g:type=Myg", "network_u:type=Myu")
    assert_same(load(mine)["params"], load(train(tmp_path / "ours", train_options(data_root), *changes))["params"])


def test_an_arch_that_returns_black_scores_as_black_and_ours_does_not_stand_in_for_it(data_root, tmp_path, forget):
    black = type("NAFNet", (NAFNet,), {"forward": lambda self, x: 0 * NAFNet.forward(self, x), "__module__": "lab"})
    ARCH_REGISTRY._obj_map["NAFNet"] = black
    run = train(tmp_path, train_options(data_root, network_g=NAF), *PLAIN, "val:save_img=true")
    weights = run / "models/net_g_latest.pth"
    tested = score(tmp_path, scoring_options(data_root, weights), "val:save_img=true")
    assert not any(read_image(path).any() for at in (run, tested) for path in at.glob("visualization/b/*"))
    assert load_state(run)["best"]["score"] < 10 and not Restorer.load(weights)(torch.rand(3, 8, 8)).any()
    forget()
    with pytest.raises(UdbmError, match="needs NAFNet from the module lab"):
        Restorer.load(weights)


def inverted_test(self):
    RelaxedBridgeModel.test(self)
    self.output = 1 - self.output


def inverted_input(self, data):
    self.lq, self.gt = 1 - data["lq"], data["gt"]


def inverted_network(self, opt):
    RelaxedBridgeModel.__init__(self, opt)
    self.net_g.register_forward_hook(lambda _, __, output: 1 - output)


@pytest.mark.parametrize(
    "members", [{"test": inverted_test}, {"feed_data": inverted_input}, {"__init__": inverted_network}], ids=list
)
def test_a_change_to_inference_is_followed_by_test_py_and_refused_elsewhere(
    usual, data_root, tmp_path, capsys, members
):
    register(**members)
    run = train(tmp_path, train_options(data_root), MINE, "val:save_img=true")
    weights = run / "models/net_g_latest.pth"
    assert abs(load_state(run)["best"]["score"] - load_state(usual)["best"]["score"]) > 1
    tested = score(tmp_path, scoring_options(data_root, weights), MINE, "val:save_img=true")
    assert np.array_equal(*map(read_image, (run / "visualization/b/0_8.png", tested / "visualization/b/0_scores.png")))
    assert read_scores(tested / "scores.json").sampling["model_type"] == "Mine"
    with pytest.raises(UdbmError, match="trained by Mine from the module lab"):
        score(tmp_path, scoring_options(data_root, weights))
    assert main(["restore", str(data_root / "b/input"), "-m", str(weights), "-o", str(tmp_path / "out")]) == 1
    assert main(["export", str(weights), "-o", str(tmp_path / "model.onnx")]) == 1
    assert capsys.readouterr().err.count("trained by Mine") == 2


def test_keys_state_optimisers_and_log_entries_of_ones_own(data_root, tmp_path):
    class MyTraining(Training):
        anchor: float = 1.0

    @MODEL_REGISTRY.register()
    class Mine(RestorationModel):
        class Options(RestorationModel.Options):
            train: MyTraining | None = None

        def __init__(self, opt):
            super().__init__(opt)
            self.level, self.calls = torch.nn.Parameter(torch.zeros(())), 0
            self.net_g.ending = torch.nn.Conv2d(4, 3, 3, padding=1).to(memory_format=torch.channels_last)

        def setup_optimizers(self):
            super().setup_optimizers()
            self.optimizers.append(torch.optim.SGD([self.level], 0.1, momentum=0.5))

        def compute_losses(self):
            self.calls += 1
            self.lq = self.lq * np.random.uniform(0.5, 1)
            return super().compute_losses() | {"l_level": (self.level - self.opt["train"]["anchor"]) ** 2}

        def training_state(self):
            return super().training_state() | {"level": self.level.item(), "calls": self.calls}

        def resume_training(self, state):
            super().resume_training(state)
            self.calls = state["calls"]

        def get_current_log(self):
            return super().get_current_log() | {"level": self.level.item()}

    options, changes = train_options(data_root, network_g=NAF), [*PLAIN, MINE, "train:anchor=-3"]
    train(tmp_path, options, *changes, "train:total_iter=4")
    run = train(tmp_path, options, *changes, "--auto_resume")
    assert_same_run(run, train(tmp_path / "unbroken", options, *changes))
    assert load_state(run)["level"] < -0.5 and f"level {load_state(run)['level']:.4g}" in log_of(run)
    with pytest.raises(UdbmError, match="mean 'anchor'"):
        train(tmp_path, options, *changes, "train:ancor=1")


class WithAHead(RelaxedBridgeModel.Pipeline):
    def __init__(self, spec):
        super().__init__(spec)
        self.head = torch.nn.Conv2d(3, 3, 1)


def adds_a_layer(self, opt):
    RelaxedBridgeModel.__init__(self, opt)
    self.net_g.extra = torch.nn.Linear(1, 1)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"optimize_parameters": lambda self, current_iter: None}, "must call its parent's"),
        ({"compute_losses": lambda self: {"l_map": self.lq}}, r"l_map must be .* not \(4, 3, 16, 16\)"),
        ({"__init__": adds_a_layer}, "Add it in an arch"),
        ({"Pipeline": WithAHead}, r"No stage would train head\.weight"),
    ],
)
def test_a_subclass_that_would_go_wrong_silently_is_stopped(data_root, tmp_path, members, message):
    register(**members)
    with pytest.raises(UdbmError, match=message):
        train(tmp_path, train_options(data_root), MINE)


OWN_CODE = """
import os
from basicsr.utils.registry import *
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.models import RestorationModel

@DATASET_REGISTRY.register()
class Dimmed(AiODataset):
    class MixedSet(AiODataset.MixedSet):
        light: float = 1.0

    def __getitem__(self, index):
        item = super().__getitem__(index)
        return item | {"lq": item["lq"] * self.options.light}

@MODEL_REGISTRY.register()
class Twice(RestorationModel):
    def compute_losses(self):
        self.log_dict["brightest"] = self.lq.max().item()
        self.output = self.net_g(self.net_g(self.lq))
        return {"l_twice": (self.output - self.gt).square().mean()}

@METRIC_REGISTRY.register()
def seven(img, **_):
    return 7.0
"""


def test_own_code_reaches_all_ranks_and_spawned_workers_and_bare_calls_are_averaged(data_root, tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text(
        OWN_CODE + "import multiprocessing; multiprocessing.set_start_method('spawn', True)"
    )
    (tmp_path / "here.py").write_text(OWN_CODE)
    changes = [*PLAIN, "model_type=Twice", "datasets:train:type=Dimmed", "datasets:train:light=0.25"]
    changes += ["val:metrics:seven={type: seven}", "train:global_batch=5", "datasets:train:batch_size_per_gpu=2"]
    options = train_options(data_root, network_g=NAF)
    arguments = command("train", tmp_path, options, *changes, "datasets:train:num_worker_per_gpu=1", ranks=2)
    output = execute(arguments, UDBM_IMPORTS=str(tmp_path / "own.py"))
    monkeypatch.setenv("UDBM_IMPORTS", str(tmp_path / "here.py"))
    assert_same(load(tmp_path / "experiments/run"), load(train(tmp_path / "one", options, *changes)), 2e-5)
    assert "brightest 0.25" in output and "7.0000" in output


def test_a_script_builds_from_a_plain_dict_an_edited_one_or_parse_options(usual, data_root, tmp_path, monkeypatch):
    from basicsr.utils.options import parse_options

    monkeypatch.chdir(tmp_path)
    options = train_options(data_root)
    with mock.patch.object(sys, "argv", ["script", "-opt", str(save_options(tmp_path, options))]):
        parsed = parse_options(str(tmp_path))[0]
    edited = load_opt(tmp_path / "options.yml", ["train:optim_g:lr=1"])
    edited["train"]["optim_g"]["lr"] = 1e-3
    dataset = build_dataset(options["datasets"]["train"] | {"name": "train", "data_root": str(data_root), "seed": 1})
    for opt in (copy.deepcopy(options), edited, parsed):
        model = build_model(opt)
        for iteration, batch in enumerate(DataLoader(dataset, 4, sampler=range(32)), 1):
            model.feed_data(batch)
            model.optimize_parameters(iteration)
        assert_same(dict(model.net_g_ema.state_dict(prefix="denoiser.")), part(load(usual)["params_ema"], "denoiser."))
        assert model.folder.root == tmp_path / "experiments/run"
    model.test()
    assert {key: len(images) for key, images in model.get_current_visuals().items()} == dict.fromkeys(
        ("lq", "result", "gt", "uncertainty"), 4
    )
    model.validation(DataLoader(build_dataset(parsed["datasets"]["val_b"])), 8, None)
    tested = score(tmp_path, scoring_options(data_root, usual / "models/net_g_latest.pth"))
    assert model.metric_results["psnr"] == read_scores(tested / "scores.json").sets[1].mean("psnr")
    edited["name"] = "second"
    with pytest.raises(UdbmError, match="Other keys follow from name"):
        build_model(edited)
    with pytest.raises(UdbmError, match="mean 'total_iter'"):
        build_model(options | {"train": {"totl_iter": 1}})


def test_a_run_parses_its_options_once(data_root, tmp_path, monkeypatch):
    parsed, original = [], Section.model_validate.__func__
    monkeypatch.setattr(
        Section, "model_validate", classmethod(lambda c, x: parsed.append(c.__name__) or original(c, x))
    )
    train(tmp_path, train_options(data_root))
    assert parsed == ["BridgeOptions", "MixedSet", "ScoredSet", "ScoredSet"]


def test_a_feature_hook_and_a_further_key_of_the_batch_leave_the_checkpoint_portable(data_root, tmp_path):
    @MODEL_REGISTRY.register()
    class Mine(RelaxedBridgeModel):
        def __init__(self, opt):
            super().__init__(opt)
            self.net_g.middle_blks.register_forward_hook(self.keep)

        def keep(self, layer, inputs, output):
            self.features = output

        def feed_data(self, data):
            super().feed_data(data)
            self.paths = data["gt_path"]

        def compute_losses(self):
            losses = super().compute_losses()
            return losses | ({"l_features": self.features.square().mean()} if self.stage == "bridge" else {})

    run = train(tmp_path, train_options(data_root), MINE)
    assert "l_features" in log_of(run) and Restorer.load(run / "models/net_g_latest.pth").spec.tested_by is None


WITH_STATISTICS = """
from basicsr.utils.registry import ARCH_REGISTRY
from torch import nn

@ARCH_REGISTRY.register()
class Normed(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3, momentum=0.9), nn.Sigmoid())
"""


def test_two_ranks_validate_with_the_statistics_that_are_saved(data_root, tmp_path, monkeypatch):
    (tmp_path / "normed.py").write_text(WITH_STATISTICS)
    monkeypatch.setenv("UDBM_IMPORTS", str(tmp_path / "normed.py"))
    execute(command("train", tmp_path, train_options(data_root, network_g={"type": "Normed"}), *PLAIN, ranks=2))
    run, sets = tmp_path / "experiments/run", {"test_b": pair_set("b"), "test_one": pair_set("one")}
    tested = score(tmp_path, scoring_options(data_root, run / "models/net_g_best.pth", datasets=sets))
    scores = [image.output["psnr"] for found in read_scores(tested / "scores.json").sets for image in found.images]
    assert list(load_state(run)["best"]["images"].values()) == scores


def test_checkpointing_repeats_a_blocks_dropout():
    gradients = []
    for recompute in (False, True):
        torch.manual_seed(0)
        block = randomize(NAFNet(width=4)).middle_blks[0]
        block.conv3, block.recompute = torch.nn.Sequential(block.conv3, torch.nn.Dropout()), recompute
        block(torch.rand(2, 4, 8, 8)).sum().backward()
        gradients.append(block.conv1.weight.grad)
    assert_same(*gradients)


def test_a_restorer_that_is_kept_follows_the_training(data_root, tmp_path):
    model, image = model_for(tmp_path, train_options(data_root)), torch.rand(4, 3, 16, 16)
    for iteration in range(1, 4):
        model.feed_data({"lq": image, "gt": 1 - image})
        model.optimize_parameters(iteration)
        if iteration == 1:
            kept = Restorer(model.pipeline, "cpu", "fp32")
    assert_same(kept(image), Restorer(model.pipeline, "cpu", "fp32")(image), 1e-5)
