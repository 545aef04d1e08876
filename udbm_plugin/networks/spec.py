"""What a checkpoint says about itself."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from udbm_plugin import __version__
from udbm_plugin.errors import UdbmError

FORMAT = 3

Stage = Literal["estimator", "cap", "bridge", "network"]
Measure = Literal["residual", "heteroscedastic", "bayescap"]


@dataclass(frozen=True)
class ModelSpec:
    """Enough to rebuild a model. Without `network_u` it is a plain restorer, not a bridge."""

    network_g: dict[str, Any]
    network_u: dict[str, Any] | None = None
    schedule: dict[str, Any] = field(default_factory=dict)
    uncertainty: Measure = "residual"
    feed_uncertainty: bool = False
    equalize: bool = False
    """Whether its low-light training inputs were histogram-equalised."""
    crop: int = 256
    """The side of its training crops, which sets TLC's window."""
    stage: Stage = "bridge"
    """The last stage that training reached."""
    iteration: int | None = None
    """Of the run that saved it."""
    darkness: Sequence[float] | None = None
    """The limits under which a photo is equalised, if its training inputs called for others than the usual ones."""
    white_levels: Sequence[int] = field(default_factory=list)
    """Those of its 16-bit training data."""
    pipeline: str | None = None
    """A registered model whose own `Pipeline` combines the networks."""
    own_options: dict[str, Any] = field(default_factory=dict)
    """The top-level options that the model's class declares, for that `Pipeline` to read."""
    tested_by: str | None = None
    """A registered model that changes inference in its own methods, so that only it gives the right result."""
    modules: dict[str, str] = field(default_factory=dict)
    """The module of each name above that is not ours. It is for messages, and is never imported."""

    @property
    def estimator_only(self) -> bool:
        return self.stage in ("estimator", "cap")

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "written_by": __version__, "model": asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "ModelSpec":
        record = json.loads(text)
        if record["format"] > FORMAT:
            raise UdbmError(f"it was written by udbm_plugin {record['written_by']}. Upgrade udbm_plugin to read it.")
        return cls(**record["model"])
