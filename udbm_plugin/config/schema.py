"""The schema of an options file. docs/options.md is generated from these classes and their docstrings."""

from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from udbm_plugin.archs import ARCHS
from udbm_plugin.bridge import build_schedule
from udbm_plugin.bridge.algorithms import require_sampling
from udbm_plugin.data.options import (
    AnySet,
    Backend,
    BatchSize,
    IoBackend,
    MixedSet,
    Mixup,
    Phase,
    ScoredSet,
    StockScoredSet,
    StockTrainSet,
    WhiteLevel,
    entry_schema,
)
from udbm_plugin.hardware import Precision
from udbm_plugin.networks.spec import Measure, Stage
from udbm_plugin.networks.trials import Choice
from udbm_plugin.registries import lookup
from udbm_plugin.sections import FolderName, OpenSection, Section
from udbm_plugin.signatures import require_arguments

Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Network(OpenSection):
    """`network_g`, `network_u`"""

    type: str
    """A registered arch. The other keys are its arguments: `width`, `depth`, `zero_init` and `pad_edge` for
    `UDBMArch` and `UncertaintyArch`. For a foreign arch, `pad_multiple` overrides the multiple that its inputs are
    padded to."""

    @model_validator(mode="after")
    def _known_arguments(self) -> "Network":
        if self.type in ("UDBMArch", "UncertaintyArch"):  # the host may have its own NAFNet or Restormer
            require_arguments(ARCHS[self.type], self.arguments)
        return self


class ScheduleOptions(OpenSection):
    """`bridge.schedule`"""

    type: str = "relaxed"
    """`relaxed`, `ddbm`, `i2sb`, `resshift`, `rddm`, `diffuir` or your own. The other keys are its settings."""

    @model_validator(mode="after")
    def _builds(self) -> "ScheduleOptions":
        build_schedule(self.model_dump())
        return self


class Bridge(Section):
    """`bridge`"""

    schedule: ScheduleOptions = Field(default_factory=ScheduleOptions)
    """The path and the noise between the clean and the degraded image. See [the schedules](method.md#schedules)."""
    uncertainty: Measure = "residual"
    """How u is estimated (Appendix G)."""
    feed_uncertainty: bool = False
    """Give u to the denoiser as three more channels."""


class Paths(Section):
    """`path`"""

    pretrain_network_g: str | None = None
    """A checkpoint to score, or to start training from. `shipped` is [the plugin's own](model.md)."""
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


class Optimizer(OpenSection):
    """`train.optim_g`, `train.optim_u`"""

    type: Literal[
        "Adam", "AdamW", "Muon", "SGD", "RMSprop", "RAdam", "NAdam", "Adamax", "Adagrad", "Adadelta", "Adafactor"
    ] = "Adam"
    """Further keys go to torch's class, such as SGD's `momentum`. `Muon` takes the convolutions that mix features,
    and leaves the other weights to Adam at the same rate."""
    lr: PositiveFloat = 8e-5
    """The learning rate, before the schedule."""
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] | None = None
    """The decays of Adam's two moments, by default torch's. For an optimiser without them, set inherited ones
    to `~`."""
    weight_decay: NonNegativeFloat | None = None
    """By default 0.01 for AdamW, and otherwise 0. Muon's is decoupled, and spares the weights left to Adam."""

    @property
    def torch_class(self) -> Any:
        return getattr(torch.optim, "AdamW" if self.type == "Muon" else self.type)

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: value for key, value in super().arguments.items() if value is not None}

    @model_validator(mode="after")
    def _known_arguments(self) -> "Optimizer":
        require_arguments(self.torch_class, self.arguments, ("params", "fused", "foreach", "differentiable"))
        return self


class Part(Section):
    """`train.parts.<pattern>`"""

    frozen: bool | None = None
    """Leave these weights as they are."""
    lr: PositiveFloat | None = None
    """Their own learning rate. The schedule scales it as it does the optimiser's."""
    weight_decay: NonNegativeFloat | None = None
    """Their own weight decay."""


class Loss(OpenSection):
    """`train.losses.<name>`"""

    type: str
    """A registered loss. It sees images in [0, 1]. The other keys are its arguments."""
    loss_weight: NonNegativeFloat | None = None
    """A factor on it, whether or not its class takes one."""
    stages: Annotated[list[Stage], Field(min_length=1)] = Field(["estimator", "bridge", "network"])
    """The stages that use it. `network` is the only stage of `RestorationModel`."""
    per_sample: bool = False
    """Call it on one sample at a time, which splits it by task in the log. Otherwise it gets a GPU's whole part."""


class Scheduler(OpenSection):
    """`train.scheduler`"""

    type: Literal[
        "ConstantLR",
        "CosineLR",
        "MultiStepLR",
        "MultiStepRestartLR",
        "CosineAnnealingRestartLR",
        "TrueCosineAnnealingLR",
        "CosineAnnealingRestartCyclicLR",
    ] = "ConstantLR"
    """`CosineLR` falls to `eta_min` over each stage. The next three are BasicSR's, with its keys. The last two are
    NAFNet's (`T_max`, `eta_min`) and Restormer's (`periods`, `restart_weights`, `eta_mins`). All count from the start
    of the stage."""


class Training(Section):
    """`train`"""

    total_iter: Annotated[int, Field(gt=0, le=10**9)]
    """Optimiser steps in all stages together."""
    estimator_iter: NonNegativeInt = 0
    """How many of them train the estimator. Set it to `total_iter` to train only that."""
    cap_iter: NonNegativeInt = 0
    """With `bayescap`, how many of the estimator's iterations, at their end, train the cap."""
    global_batch: BatchSize | None = None
    """Samples per step over all GPUs. Defaults to `batch_size_per_gpu` times their number."""
    phases: Annotated[list[Phase], Field(max_length=100)] = Field(default_factory=list)
    """Progressive training: consecutive phases, each with its own crop and batch. They count from the start of each
    stage, and the last one goes on to its end."""
    mixup: Mixup | None = None
    """Blend each sample with another of its batch, inputs and targets alike."""
    optim_g: Optimizer = Field(default_factory=Optimizer)
    """The optimiser of `network_g`."""
    optim_u: Optimizer | None = None
    """The estimator's optimiser. Defaults to `optim_g`."""
    scheduler: Scheduler = Field(default_factory=Scheduler)
    """How the learning rate changes over a stage."""
    warmup_iter: Annotated[int, Field(ge=-1)] = -1
    """Steps of linear warm-up at the start of each stage."""
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0
    """The decay per step of an exponential moving average (EMA) of the last stage's weights. 0 keeps none."""
    ema_warmup: bool = True
    """Cap the decay at (1 + n) / (10 + n) in step n, so that the EMA forgets the initial weights."""
    grad_clip: PositiveFloat | None = None
    """The largest gradient norm."""
    pixel_opt: OpenSection = Field(default_factory=lambda: OpenSection(type="L1Loss"))
    """A registered loss, called on each sample. It sees images in [-1, 1] in a bridge,
    and in [0, 1] in `RestorationModel`."""
    perceptual_opt: OpenSection | None = None
    """BasicSR's `PerceptualLoss`, on [0, 1] images in the last stage."""
    losses: dict[str, Loss] = Field(default_factory=dict)
    """Further losses by name. They are added to the above, and each is logged as `l_<name>`."""
    parts: dict[str, Part] = Field(default_factory=dict)
    """Settings for some of the weights. A key is a name as in the checkpoint, such as `denoiser.encoders`, and may
    hold `*`. Where several match, the later one wins."""
    terminal_share: Share = 0
    """The share of each batch drawn at t = 1, where one-step inference runs."""
    state_rate: Share = 1
    """The learning rate of the weights that `UDBMArch` gives x_t, as a share of the others'. A low one keeps the
    bridge's noise out of a short run's results."""
    precision: Precision = "auto"
    """`auto` is bf16 autocast for our archs on hardware with native bf16, else fp32."""
    activation_checkpointing: bool = False
    """Recompute each block of our archs in the backward pass, to save memory."""
    compile: Choice = "auto"
    """Run the step through `torch.compile`, once its loss and gradients match the eager ones. `auto` tries that in a
    stage of ten minutes or more, and keeps the faster. A failure is logged, and the run goes on eagerly."""
    cuda_graphs: bool = True
    """On a GPU, replay our archs' kernels instead of launching them one by one, if a trial finds that right and
    faster, and memory is ample."""
    max_skipped: PositiveInt = 20
    """Stop after this many steps in a row with a non-finite loss or gradient. Such steps are always skipped."""

    def optimizer_for(self, stage: Stage) -> Optimizer:
        return self.optim_u if self.optim_u and stage in ("estimator", "cap") else self.optim_g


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
    """[Metrics](scoring.md#metrics), under the names that tables give them."""
    save_img: bool = False
    """Save every restored image under `visualization/<set>`."""
    suffix: FolderName | None = None
    """Ends the names of the images that a test saves. Defaults to the run's name."""
    pbar: bool = True
    """Show a progress bar on a terminal."""
    precision: Precision = "fp32"
    """The arithmetic of scoring. bf16 is faster, and can move the last digit."""
    steps: int = 1
    """How many steps the bridge takes from the degraded image to the clean one."""
    eta: float = 0.0
    """With several steps, how much noise each draws afresh: none at 0 (DDIM), and the most at 1 (DDPM)."""
    seed: Seed = 0
    """The seed of the bridge's noise, which each image draws afresh."""
    tlc: bool = False
    """Test-time local pooling (TLC): UDBM and NAFNet take their means over windows of one and a half training crops,
    instead of the whole image."""
    ensemble: bool = False
    """Self-ensemble: average the results of the image's eight flips and turns. Reports mark it."""
    window_size: Annotated[int, Field(ge=0, le=1024)] = 0
    """Reflect-pad the bottom and right of each image to this multiple, before the network's own padding."""
    rounded: bool = True
    """Round results to the target's depth before they are scored. Otherwise they are only clipped."""
    compile: Choice = "auto"
    """As `train.compile`, in test.py, for each image size up to a megapixel. `auto` tries it if ten minutes' worth of
    that size are left in the set."""
    cuda_graphs: bool = False
    """On a GPU, replay the kernels of repeated image sizes."""

    @model_validator(mode="after")
    def _samples(self) -> "Validation":
        require_sampling(self.steps, self.eta)
        return self

    @property
    def sampling(self) -> dict[str, Any]:
        """The keywords for `Restorer`."""
        return self.model_dump(include={"steps", "eta", "seed", "tlc"}) | ({"ensemble": True} if self.ensemble else {})


class Wandb(Section):
    """`logger.wandb`"""

    project: str | None = None
    """The project to log to. Without one, wandb is off."""
    resume_id: str | None = None
    """The id of a wandb run to continue."""


class Logger(Section):
    """`logger`"""

    print_freq: PositiveInt = 100
    """Log a line every so many iterations."""
    save_checkpoint_freq: PositiveInt = 5000
    """Save every so many iterations, at the end of each stage, and when a signal or an error stops the run."""
    keep_checkpoints: PositiveInt | None = None
    """Keep only this many of the newest, besides `net_g_best.pth` and `net_g_latest.pth`. By default all are kept."""
    use_tb_logger: bool = False
    """Write curves and pictures for TensorBoard, into `tb_logger`."""
    wandb: Wandb | None = None
    """Mirror those to Weights & Biases."""


class Distributed(Section):
    """`dist_params`"""

    backend: Literal["nccl", "gloo"] | None = None
    """Defaults to NCCL on GPUs. Without a GPU it is always gloo."""
    port: Annotated[int, Field(gt=0, lt=65_536)] | None = None
    """For Slurm. Defaults to `MASTER_PORT`, or else one derived from the job's number."""


def _entry(values: Any) -> Any:
    return entry_schema(values).model_validate(values) if isinstance(values, dict) else values


class CommonOptions(Section):
    """Top level"""

    name: FolderName
    """The run's folder in `experiments` or `results`."""
    model_type: str
    """`RelaxedBridgeModel` for a bridge, `RestorationModel` for any plain arch, a subclass of either, or one of
    BasicSR's models."""
    num_gpu: NonNegativeInt | Literal["auto"] = "auto"
    """0 forces the CPU. Each process uses one GPU, so several need a launcher."""
    manual_seed: Seed | None = None
    """Decides the first weights, the samples and the noise. It is drawn at random if not given."""
    data_root: str = "."
    """The folder that `AiODataset`'s relative paths start from."""
    io_backend: IoBackend = Field(default_factory=Backend)
    """`disk` or `lmdb`, for every `AiODataset`."""
    white_level: WhiteLevel | None = None
    """The value that stands for white in [16-bit files](data.md#16-bit-data). By default it is found from each set."""
    datasets: dict[str, Annotated[SerializeAsAny[AnySet], BeforeValidator(_entry)]]
    """Entries named `train`, `val`, `val_*`, `test` and `test_*`."""
    dist_params: Distributed = Field(default_factory=Distributed)
    """How [several processes](#dist_params) connect."""
    notes: list[str] = Field(default_factory=list)
    """Remarks for the log, the scores and any report of them."""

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
    is_bridge: ClassVar[bool] = False
    scale: Literal[1] = 1
    network_g: Network | None = None
    """The denoiser, or `RestorationModel`'s network. Defaults to the one in `path.pretrain_network_g`."""
    network_u: Network | None = None
    """The estimator: `UncertaintyArch`, or any arch that restores [0, 1] images at the same size."""
    bridge: Bridge | None = None
    """[The bridge's settings](#bridge). They default to the checkpoint's, or else the paper's."""
    path: Paths = Field(default_factory=Paths)
    """[Weights to load, and where runs go](#path)."""
    train: Training | None = None
    """[The recipe](#train), which train.py needs."""
    val: Validation = Field(default_factory=Validation)
    """[How images are restored and scored](#val), in validation and in test.py."""
    logger: Logger = Field(default_factory=Logger)
    """[How often to log and save](#logger)."""
    find_unused_parameters: bool = False
    """Passed to torch's `DistributedDataParallel`, for a foreign arch that needs it."""

    @model_validator(mode="after")
    def _batch_fits(self) -> "Options":
        if self.train is not None and isinstance(data := self.datasets.get("train"), MixedSet | StockTrainSet):
            for phase in self.train.phases or [Phase(iters=1)]:
                crop, part = phase.gt_size or data.gt_size, phase.batch_size_per_gpu or data.batch_size_per_gpu
                if (size := phase.global_batch or self.train.global_batch or part) * crop**2 > 2**31:
                    raise ValueError(f"A batch of {size:,} crops of {crop}² is over the limit of 2³¹ pixels.")
                if isinstance(data, MixedSet) and crop % data.mosaic:
                    raise ValueError(f"train.phases: gt_size {crop} is not a multiple of mosaic {data.mosaic}.")
                if isinstance(data, StockTrainSet) and crop > data.gt_size:
                    raise ValueError(f"train.phases: {data.type} gives crops of {data.gt_size}. Raise its gt_size.")
        return self

    @classmethod
    def own_keys(cls) -> set[str]:
        """Those that a model's subclass has added."""
        return cls.model_fields.keys() - Options.model_fields.keys()


class BridgeOptions(Options):
    is_bridge: ClassVar[bool] = True


MODELS = {"RestorationModel": Options, "RelaxedBridgeModel": BridgeOptions}


def schema_for(model_type: str) -> type[Options] | None:
    """The keys that one of our models or a subclass takes. None for any other model."""
    if (model := lookup("model", model_type, MODELS)) is None:
        return MODELS.get(model_type)
    schema = getattr(model, "Options", None)
    return schema if isinstance(schema, type) and issubclass(schema, Options) else None
