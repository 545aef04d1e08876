"""How far the tasks stay apart along t (Figures 2c and 6)."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udbm_plugin.archs.unet import UNet
from udbm_plugin.data.images import to_tensor
from udbm_plugin.data.sources import Pair
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation.analysis import Analysis, new_figure, plain, render, require_bridge
from udbm_plugin.evaluation.pictures import centre_crop
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.networks.building import call
from udbm_plugin.networks.pipeline import to_signed


@torch.no_grad()
def _describe(restorer: Restorer, pair: Pair, seed: int, times: Sequence[float]) -> list[dict[str, Tensor]]:
    """At each time, x_t pooled to 8×8 and, for our U-Net, the mean of the denoiser's deepest features."""
    assert pair.gt is not None
    pipeline, vectors = restorer.pipeline, []
    lq, hq = (to_signed(to_tensor(centre_crop(x, 256)))[None].to(restorer.device) for x in (pair.lq, pair.gt))
    u, noise = pipeline.uncertainty(call, lq), restorer.noise_source(lq, seed)()
    for t in (lq.new_tensor([time]) for time in times):
        x = pipeline.schedule(t, u).state(lq, hq, noise)
        vectors.append({"state": F.adaptive_avg_pool2d(x, 8).flatten()})
        if isinstance(pipeline.denoiser, UNet):
            with pipeline.denoiser.middle_blks.register_forward_hook(
                lambda _, __, output: vectors[-1].update(features=output.mean((0, 2, 3)))
            ):
                pipeline.predict(call, x, lq, u, t)
    return vectors


def analyze_manifold(restorer: Restorer, pairs: Iterable[tuple[str, Pair]], times: Sequence[float]) -> Analysis:
    """`pairs` holds each image with its task. Those without a target have no x_t, and are left out."""
    require_bridge(restorer)
    try:
        from sklearn.manifold import TSNE
        from sklearn.metrics import silhouette_score
    except ImportError as error:
        raise UdbmError("t-SNE needs scikit-learn. Run `pip install scikit-learn`.") from error
    found = [
        (task, _describe(restorer, pair, seed, times)) for seed, (task, pair) in enumerate(pairs) if pair.gt is not None
    ]
    labels = np.array([task for task, _ in found])
    tasks = list(dict.fromkeys(labels))
    if not 2 <= len(tasks) < len(labels):
        raise UdbmError("This needs at least two tasks with targets, and more images than tasks. Add test sets.")
    kinds = list(found[0][1][0])
    figure, axes = new_figure(len(kinds), len(times) + 1, 2.8)
    rows: list[dict[str, Any]] = [{"t": time} for time in times]
    for kind, line in zip(kinds, axes, strict=True):
        for column, row in enumerate(rows):
            vectors = torch.stack([described[column][kind] for _, described in found]).cpu().numpy()
            points = TSNE(perplexity=min(30, (len(labels) - 1) / 3), random_state=0).fit_transform(vectors)
            row[f"{kind} silhouette"] = float(silhouette_score(vectors, labels))
            row[f"{kind} t-SNE silhouette"] = float(silhouette_score(points, labels))
            for task in tasks:
                line[column].scatter(*points[labels == task].T, s=14, label=plain(task))
            line[column].set(title=f"{kind}, t = {row['t']:g}", xticks=[], yticks=[])
        for key, label in ((f"{kind} t-SNE silhouette", "t-SNE"), (f"{kind} silhouette", "raw")):
            line[-1].plot(times, [row[key] for row in rows], marker="o", label=label)
        line[-1].set(title="silhouette by task", xlabel="t")
        line[-1].legend(fontsize="small")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=min(len(tasks), 6))
    return Analysis(rows, render(figure))
