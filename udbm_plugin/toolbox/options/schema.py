"""The schema of an options file. docs/options.md is generated from these classes and their docstrings."""

import inspect
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from udbm_plugin.archs import ARCHS
from udbm_plugin.bridge import build_schedule
from udbm_plugin.errors import suggest
from udbm_plugin.inference.hardware import Precision
from udbm_plugin.inference.spec import Measure
from udbm_plugin.toolbox.options.datasets import (
    Backend,
    DatasetOptions,
    IoBackend,
    MixedSet,
    ScoredSet,
    StockScoredSet,
    StockTrainSet,
)
from udbm_plugin.toolbox.options.sections import FolderName, OpenSection, Section

Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Network(OpenSection):
    """`network_g`, `network_u`"""

    type: str
    """A registered arch. The other keys are its arguments: `width`, `depth` and `zero_init` for `UDBMArch` and
    `UncertaintyArch`. For a foreign arch, `pad_multiple` overrides the multiple that its inputs are padded to."""

    @model_validator(mode="after")
    def _known_arguments(self) -> "Network":
        if self.type in ("UDBMArch", "UncertaintyArch"):  # the host may have its own NAFNet or Restormer
            known = inspect.signature(ARCHS[self.type]).parameters
            if unknown := [f"unknown key '{key}'. {suggest(key, known)}" for key in self.arguments if key not in known]:
                raise ValueError(" ".join(unknown))
        return self


class ScheduleOptions(OpenSection):
    """`bridge.schedule`"""

    type: str = "relaxed"
    """`relaxed`, `ddbm`, `i2sb`, `resshift`, `rddm`, `diffuir` or an installed one. The other keys are its settings."""

    @model_validator(mode="after")
    def _builds(self) -> "ScheduleOptions":
        build_schedule(self.model_dump())
        return self


class Bridge(Section):
    """`bridge`"""

    schedule: ScheduleOptions = Field(default_factory=ScheduleOptions)
    uncertainty: Measure = "residual"
    """How u is estimated (Appendix G)."""
    feed_uncertainty: bool = False
    """Give u to the denoiser as three more channels."""


class Paths(Section):
    """`path`"""

    pretrain_network_g: str | None = None
    """A checkpoint to score, or to start training from."""
    param_key_g: Literal["params", "params_ema"] | None = None
    """Which of its weights. By default the EMA weights, if it has them."""
    pretrain_network_u: str | None = None
    """A trained estimator: any checkpoint of a bridge, or the weights of a plain restorer. Training then starts after
    `estimator_iter`."""
    param_key_u: Literal["params", "params_ema"] | None = None
    """Which of its weights."""
    strict_load_g: Literal[True] = True
    """Weights always load strictly."""
    resume_state: str | None = None
    """A `.state` file to resume from. `--auto_resume` finds the newest by itself."""
    experiments_root: str | None = None
    """The folder of training runs. Defaults to `experiments` in the checkout, or else in the working folder. If it
    is given, `tb_logger` goes inside it."""
    results_root: str | None = None
    """The folder of test runs. Defaults to `results`, likewise."""


class Optimizer(Section):
    """`train.optim_g`, `train.optim_u`"""

    type: Literal["Adam", "AdamW", "Muon"] = "Adam"
    """`Muon` takes the convolutions that mix features, and leaves the other weights to Adam at the same rate."""
    lr: PositiveFloat = 8e-5
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat | None = None
    """By default 0.01 for AdamW, and otherwise 0. Muon's is decoupled, and spares the weights left to Adam."""
    amsgrad: bool = False


class Scheduler(OpenSection):
    """`train.scheduler`"""

    type: Literal["ConstantLR", "CosineLR", "MultiStepLR", "MultiStepRestartLR", "CosineAnnealingRestartLR"] = (
        "ConstantLR"
    )
    """`CosineLR` falls to `eta_min` over each stage. The last three are BasicSR's, with its keys, and count from the
    start of the stage."""


class Training(Section):
    """`train`"""

    total_iter: PositiveInt
    """Optimiser steps in all stages together."""
    estimator_iter: NonNegativeInt = 0
    """How many of them train the estimator. Set it to `total_iter` to train only that."""
    cap_iter: NonNegativeInt = 0
    """With `bayescap`, how many of the estimator's iterations, at their end, train the cap."""
    global_batch: PositiveInt | None = None
    """Samples per step over all GPUs. Defaults to `batch_size_per_gpu` times their number."""
    optim_g: Optimizer = Field(default_factory=Optimizer)
    optim_u: Optimizer | None = None
    """For the estimator. Defaults to `optim_g`."""
    scheduler: Scheduler = Field(default_factory=Scheduler)
    warmup_iter: Annotated[int, Field(ge=-1)] = -1
    """Steps of linear warm-up at the start of each stage."""
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0
    """Per step, for the last stage. 0 keeps no EMA."""
    ema_warmup: bool = True
    """Cap the decay at (1 + n) / (10 + n) in step n, so that the EMA forgets the initial weights."""
    grad_clip: PositiveFloat | None = None
    """The largest gradient norm."""
    pixel_opt: OpenSection = Field(default_factory=lambda: OpenSection(type="L1Loss"))
    """A registered loss. It sees images in [-1, 1] in a bridge, and in [0, 1] in `RestorationModel`."""
    perceptual_opt: OpenSection | None = None
    """BasicSR's `PerceptualLoss`, on [0, 1] images in the last stage."""
    terminal_share: Share = 0
    """The share of each batch drawn at t = 1, where one-step inference runs."""
    state_rate: Share = 1
    """The learning rate of the weights that `UDBMArch` gives x_t, as a share of the others'. A low one keeps the
    bridge's noise out of a short run's results."""
    precision: Precision = "auto"
    """`auto` is bf16 autocast for our archs on hardware with native bf16, else fp32."""
    activation_checkpointing: bool = False
    """Recompute each block of our archs in the backward pass, to save memory."""
    compile: bool = False
    """Run the trained network through `torch.compile`. If that fails, as without a C++ compiler, it runs eagerly."""
    max_skipped: PositiveInt = 20
    """Stop after this many steps in a row with a non-finite loss or gradient. Such steps are always skipped."""


class Metric(OpenSection):
    """`val.metrics.<name>`"""

    type: str
    """A registered metric. The other keys are its arguments."""
    better: Literal["higher", "lower"] = "higher"
    """The first metric chooses the best checkpoint."""


class Validation(Section):
    """`val`"""

    val_freq: PositiveInt = 10**9
    """Validate every so many iterations, and at the end."""
    metrics: dict[str, Metric] = Field(default_factory=dict)
    save_img: bool = False
    """Save every restored image under `visualization/<set>`."""
    suffix: FolderName | None = None
    """Ends the names of the images that a test saves. Defaults to the run's name."""
    pbar: bool = True
    """Show a progress bar on a terminal."""
    precision: Precision = "fp32"
    steps: Annotated[int, Field(ge=1, le=1000)] = 1
    eta: Share = 0
    """0 is DDIM and 1 is DDPM."""
    seed: Seed = 0
    """Of the sampler's noise, which each image draws afresh."""
    tlc: bool = False
    """Test-time local pooling, for UDBM and NAFNet."""
    cuda_graphs: bool = False
    """In test.py on a GPU, replay the kernels of repeated image sizes."""

    @property
    def sampling(self) -> dict[str, Any]:
        """The keywords for `Restorer`."""
        return self.model_dump(include={"steps", "eta", "seed", "tlc"})


class Wandb(Section):
    """`logger.wandb`"""

    project: str | None = None
    resume_id: str | None = None


class Logger(Section):
    """`logger`"""

    print_freq: PositiveInt = 100
    save_checkpoint_freq: PositiveInt = 5000
    """Checkpoints are also saved at the end of each stage, and on SIGTERM or Ctrl-C."""
    keep_checkpoints: PositiveInt | None = None
    """Keep only this many of the newest, besides `net_g_best.pth` and `net_g_latest.pth`. By default all are kept."""
    use_tb_logger: bool = False
    wandb: Wandb | None = None


class Distributed(Section):
    """`dist_params`"""

    backend: Literal["nccl", "gloo"] | None = None
    """Defaults to NCCL on GPUs. Without a GPU it is always gloo."""
    port: PositiveInt | None = None
    """For Slurm. Defaults to `MASTER_PORT`, or else one derived from the job's number."""


class CommonOptions(Section):
    """Top level"""

    name: FolderName
    """The run's folder in `experiments` or `results`."""
    model_type: str
    """`RelaxedBridgeModel` for a bridge, `RestorationModel` for any plain arch, or one of BasicSR's models."""
    num_gpu: NonNegativeInt | Literal["auto"] = "auto"
    """0 forces the CPU. Each process uses one GPU, so several need a launcher."""
    manual_seed: Seed | None = None
    """Drawn at random if not given."""
    data_root: str = "."
    """The folder that `AiODataset`'s relative paths start from."""
    io_backend: IoBackend = Field(default_factory=Backend)
    """`disk` or `lmdb`, for every `AiODataset`."""
    datasets: dict[str, DatasetOptions]
    """Entries named `train`, `val`, `val_*`, `test` and `test_*`."""
    dist_params: Distributed = Field(default_factory=Distributed)

    @property
    def train_set(self) -> MixedSet | StockTrainSet:
        found = self.datasets["train"]
        assert isinstance(found, MixedSet | StockTrainSet)
        return found

    @property
    def scored_sets(self) -> dict[str, ScoredSet | StockScoredSet]:
        return {key: entry for key, entry in self.datasets.items() if isinstance(entry, ScoredSet | StockScoredSet)}


class HostOptions(CommonOptions):
    """A model of BasicSR's on our dataset. The sections that only that model reads pass through."""

    model_config = ConfigDict(extra="allow")
    path: dict[str, Any] = Field(default_factory=dict)


class Options(CommonOptions):
    """Top level, for our two models"""

    hidden: ClassVar = frozenset({"scale"})
    scale: Literal[1] = 1
    network_g: Network | None = None
    """The denoiser, or `RestorationModel`'s network. Defaults to the one in `path.pretrain_network_g`."""
    network_u: Network | None = None
    """The estimator: `UncertaintyArch`, or any arch that restores [0, 1] images at the same size."""
    bridge: Bridge | None = None
    """Defaults to the checkpoint's, or else the paper's."""
    path: Paths = Field(default_factory=Paths)
    train: Training | None = None
    val: Validation = Field(default_factory=Validation)
    logger: Logger = Field(default_factory=Logger)
    find_unused_parameters: bool = False
    """Passed to DDP, for a foreign arch that needs it."""

    @property
    def is_bridge(self) -> bool:
        return self.model_type == "RelaxedBridgeModel"
