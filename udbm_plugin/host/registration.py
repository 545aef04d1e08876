"""Puts our names into BasicSR's registries. The start-up hook calls this right after BasicSR is imported."""

from udbm_plugin.archs import ARCHS
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.evaluation.scorer import METRICS
from udbm_plugin.host.patches import open_registry, wrap_parse_options
from udbm_plugin.models.relaxed_bridge_model import RelaxedBridgeModel
from udbm_plugin.models.restoration_model import RestorationModel
from udbm_plugin.training.losses import FFTLoss, PSNRLoss


def register() -> None:
    from basicsr.utils import registry

    open_registry(registry.ARCH_REGISTRY, *ARCHS.values())
    open_registry(registry.DATASET_REGISTRY, AiODataset)
    open_registry(registry.LOSS_REGISTRY, FFTLoss, PSNRLoss)
    open_registry(registry.METRIC_REGISTRY, *METRICS)
    open_registry(registry.MODEL_REGISTRY, RestorationModel, RelaxedBridgeModel)
    wrap_parse_options()
