"""Our two models, as BasicSR's loops call them."""

from pathlib import Path
from typing import Any

import torch
from basicsr.models.base_model import BaseModel
from basicsr.utils.registry import MODEL_REGISTRY

from udbm_plugin.inference.pipeline import Pipeline
from udbm_plugin.toolbox.options.schema import Options
from udbm_plugin.toolbox.registration import offer
from udbm_plugin.toolbox.testing import ScoringRun
from udbm_plugin.toolbox.training.run import TrainingRun
from udbm_plugin.toolbox.training.states import Resumption


class RestorationModel(BaseModel):
    """Trains and scores any same-size arch on [0, 1] images, with UDBM's data, training step and validator."""

    def __init__(self, opt: dict[str, Any], resumed: Resumption | None = None) -> None:
        super().__init__(opt)
        options = options_in(opt)
        self.device = torch.device("cuda", torch.cuda.current_device()) if opt["num_gpu"] else torch.device("cpu")
        if self.is_train:
            self.training = TrainingRun(options, Path(opt["path"]["experiments_root"]), self.device, resumed)
        else:
            self.scoring = ScoringRun(options, Path(opt["path"]["results_root"]), self.device)

    @property
    def pipeline(self) -> Pipeline:
        return self.training.trainer.pipeline if self.is_train else self.scoring.restorer.pipeline

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        """The constructor has done this, before anything was created or renamed."""

    def update_learning_rate(self, current_iter: int, warmup_iter: int = -1) -> None:
        """The step sets its own rate, which counts from the start of its stage."""

    def feed_data(self, data: dict[str, Any]) -> None:
        self.data = data

    def optimize_parameters(self, current_iter: int) -> None:
        self.training.step(self.data)

    def get_current_learning_rate(self) -> list[float]:
        return [group["lr"] for group in self.training.trainer.optimization.optimizers[0].param_groups]

    def get_current_log(self) -> dict[str, Any]:
        return {"progress": self.training.trainer.report()}

    def save(self, epoch: int, current_iter: int) -> None:
        if current_iter == -1:
            self.training.finish()
        else:
            self.training.save()

    def validation(self, dataloader: Any, current_iter: int | str, tb_logger: Any, save_img: bool = False) -> None:
        if self.is_train:
            self.training.validate()
        else:
            self.scoring.score(dataloader.dataset)


class RelaxedBridgeModel(RestorationModel):
    """UDBM: trains the estimator, freezes it, then trains the bridge."""


def options_in(opt: dict[str, Any]) -> Options:
    """Our options, without what BasicSR's pipelines add to the dict."""
    known = {key: value for key, value in opt.items() if key in Options.model_fields}
    added = ("models", "training_states", "log", "visualization")
    return Options.model_validate(known | {"path": {k: v for k, v in opt["path"].items() if k not in added}})


offer(MODEL_REGISTRY, RestorationModel, RelaxedBridgeModel)
