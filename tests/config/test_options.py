import pytest
import yaml
from support import REPO, save_options, train_options

from udbm_plugin import UdbmError
from udbm_plugin.cli import main
from udbm_plugin.config.loading import load_options
from udbm_plugin.config.reading import names_ours
from udbm_plugin.config.reference import reference
from udbm_plugin.config.schema import MODELS

SHIPPED = sorted(path for path in (REPO / "options").rglob("*.yml") if path.parent.name != "parts")
LARGE = REPO / "options/udbm_aio_L.yml"


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_every_shipped_file_is_valid(path):
    assert names_ours(path, [], MODELS)
    assert load_options(path, is_train=not path.stem.endswith("_test")).name.endswith(path.stem)


def test_the_main_file_is_the_papers_recipe():
    options = load_options(LARGE)
    train, tasks = options.train, options.train_set.tasks
    assert (train.total_iter, train.estimator_iter, train.global_batch) == (1_200_000, 600_000, 40)
    assert (train.optim_g.lr, train.optim_g.betas, train.grad_clip, train.ema_decay) == (8e-5, (0.9, 0.99), 1, 0.9995)
    assert [task.ratio for task in tasks.values()] == [16, 4, 8, 8, 4] and train.terminal_share == 0
    assert [name for name, task in tasks.items() if task.equalize] == ["low_light"]


def test_a_mosaic_must_divide_the_crop():
    with pytest.raises(UdbmError, match="gt_size 256 is not a multiple of mosaic 3"):
        load_options(LARGE, ["datasets:train:mosaic=3"])


def test_all_mistakes_are_reported_at_once_with_the_nearest_key():
    mistakes = {
        "train:totl_iter=5": "train.totl_iter: unknown key. Did you mean 'total_iter'?",
        "train:total_iter=1000": "estimator_iter: 600,000 is more than total_iter",
        "train:precision=fp16": "train.precision: Input should be 'auto', 'fp32' or 'bf16', not 'fp16'",
        "path:pretrained_network_g=x": "Did you mean 'pretrain_network_g'?",
        "datasets:train:gt_size=-1": "datasets.train.gt_size: Input should be greater than 0",
        "train:state_rate=2": "train.state_rate: Input should be less than or equal to 1",
        "datasets:train:tasks:rain:equalise=true": "tasks.rain.equalise: unknown key. Did you mean 'equalize'?",
        "train:optim_g:beta=1": "train.optim_g: unknown key 'beta'. Did you mean 'betas'?",
        "train:parts:denoiser:frozn=true": "Did you mean 'frozen'?",
        "val:steps=0": "val: steps must be a whole number from 1 to 1000",
        "network_g:widht=3": "Did you mean 'width'?",
        "bridge:schedule:lamda_b=3": "Did you mean 'lambda_b'?",
        "datasets:train:tasks:hazy=~": "tasks.hazy: there is no such entry to remove. Did you mean 'haze'?",
        "name=../up": "must not be empty or hold a slash",
    }
    with pytest.raises(UdbmError) as caught:
        load_options(LARGE, list(mistakes), is_train=True)
    for message in mistakes.values():
        assert message in str(caught.value)


def test_overrides_are_typed():
    overrides = ["train:optim_g:lr=1e-4", "train:warmup_iter=-1", "train:total_iter=2e6", "name=007"]
    overrides += ["train:optim_g:betas=[0.5, 9e-1]", "datasets:val_rain=~", r"data_root=D:\data #1\a=b"]
    options = load_options(LARGE, overrides)
    assert (options.train.optim_g.lr, options.train.warmup_iter, options.train.total_iter) == (1e-4, -1, 2_000_000)
    assert (options.name, options.train.optim_g.betas, options.train_set.data_root) == (
        "007",
        (0.5, 0.9),
        r"D:\data #1\a=b",
    )
    assert "val_rain" not in options.datasets


def test_another_optimiser_keeps_the_rate_and_another_network_starts_afresh(tmp_path):
    changes = {"base": "udbm_aio_S.yml", "train": {"optim_g": {"type": "AdamW"}}, "network_u": {"type": "NAFNet"}}
    options = load_options(save_options(tmp_path, changes))
    assert (options.train.optim_g.betas, options.network_u.arguments) == ((0.9, 0.99), {})


def test_a_typo_in_an_override_of_a_stock_dataset_is_caught(tmp_path):
    options = train_options(".")
    options["datasets"]["train"] = {"type": "PairedImageDataset", "batch_size_per_gpu": 1, "use_hflip": True}
    with pytest.raises(UdbmError, match="mean 'use_hflip'"):
        load_options(save_options(tmp_path, options), ["datasets:train:use_hflp=false"])


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_files_as_other_systems_save_them(tmp_path, encoding, newline):
    text = "# 去雨\n" + yaml.safe_dump(train_options("données")).replace("lr: 0.001", "lr: !!float 1e-3")
    (tmp_path / "saved.yml").write_text(text, encoding, newline=newline)
    assert names_ours(tmp_path / "saved.yml", [], MODELS)
    assert load_options(tmp_path / "saved.yml") == load_options(save_options(tmp_path, train_options("données")))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("name: !!python/object/apply:os.mkdir ['{}']", "plain values only"),
        ("name: a\nname: b", "'name' is given twice"),
        ("train:\n\ttotal_iter: 3", "line 3"),
    ],
)
def test_a_file_cannot_run_code_or_hide_a_key(tmp_path, line, message):
    (path := tmp_path / "bad.yml").write_text("base: udbm_aio_S.yml\n" + line.format(tmp_path / "ran"))
    assert names_ours(path, [], MODELS)
    with pytest.raises(UdbmError, match=message):
        load_options(path)
    assert not (tmp_path / "ran").exists()


def test_an_override_cannot_run_code(tmp_path):
    with pytest.raises(UdbmError):
        load_options(LARGE, [f"train:optim_g:betas=[__import__('os').mkdir('{tmp_path}/ran')]"])
    assert not (tmp_path / "ran").exists()


def test_init_writes_working_options_and_keeps_edits(tmp_path):
    (tmp_path / "udbm_aio_S.yml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "udbm_aio_S.yml").read_text() == "mine"
    assert load_options(tmp_path / "ablations/strict.yml").bridge.schedule.relax_gain == 0


def test_the_option_reference_is_current():
    assert (REPO / "docs/options.md").read_text("utf-8") == reference()


def test_numbers_are_decimal(tmp_path):
    (path := tmp_path / "a.yml").write_text("base: udbm_aio_S.yml\nmanual_seed: 010\nnetwork_g: {width: 08}\n")
    options = load_options(path, ["datasets:val_rain:sigma=025"])
    assert (options.manual_seed, options.network_g.width, options.datasets["val_rain"].sigma) == (10, 8, [25])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train:optim_g:lr=", "has no value"),
        ("train:optim_g:lr=true", "lr takes a number"),
        ("train:optim_g:amsgrad=flase", "true or false"),
        ("network_g:zero_init=flase", "true or false"),
        ("network_g:depth=yes", "must be a number"),
        ("train={total_iter: 1:30}", "valid integer"),
        ("datasets:train:type=AioDataset", "mean 'AiODataset'"),
        ("datasets:train:gt_size=100000", "less than or equal to 4096"),
        ("train:global_batch=60000", "over the limit"),
        ("logger={wandb: {project: x}}", "set logger.use_tb_logger"),
        ("name=" + "雨" * 70, "200 bytes"),
    ],
)
def test_a_value_that_would_be_misread_or_is_absurd_is_refused(change, message):
    with pytest.raises(UdbmError, match=message):
        load_options(LARGE, [change], is_train=True)


def test_files_that_expand_without_end_are_refused(tmp_path):
    for level in range(30):
        (tmp_path / f"{level}.yml").write_text(f"base: [{level + 1}.yml, {level + 1}.yml]" if level < 29 else "name: a")
    merges = "".join(f"_{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
    texts = {
        "merges": "_0: &a0 {k: 1}\n" + merges,
        "self": "a: &a [*a]",
        "deep": "a: " + "[" * 5000,
        "long": "#" * 2**21,
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.yml").write_text(text)
    for name in ("0", *texts):
        with pytest.raises(UdbmError, match=r"over (64 files|100,000 values|1 MiB)"):
            load_options(tmp_path / f"{name}.yml")
