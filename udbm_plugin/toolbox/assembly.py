"""From options and weight files to the model that a run starts with."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from udbm_plugin.errors import UdbmError
from udbm_plugin.inference.checkpoint import Checkpoint, read_checkpoint
from udbm_plugin.inference.pipeline import Pipeline
from udbm_plugin.inference.spec import ModelSpec, Stage
from udbm_plugin.toolbox.options.datasets import MixedSet
from udbm_plugin.toolbox.options.reading import apply_overrides, read_options
from udbm_plugin.toolbox.options.schema import Bridge, Options, Training


class Span(NamedTuple):
    """A stage trains iterations `start + 1` to `end`."""

    stage: Stage
    start: int
    end: int


def plan_stages(train: Training, spec: ModelSpec) -> list[Span]:
    if spec.network_u is None:
        return [Span("network", 0, train.total_iter)]
    if train.cap_iter and spec.uncertainty != "bayescap":
        raise UdbmError("train.cap_iter is for `bridge.uncertainty: bayescap` only. Remove it.")
    cap_start = train.estimator_iter - train.cap_iter
    spans = [
        Span("estimator", 0, cap_start),
        Span("cap", cap_start, train.estimator_iter),
        Span("bridge", train.estimator_iter, train.total_iter),
    ]
    return [span for span in spans if span.end > span.start]


def describe_model(options: Options, *stored: ModelSpec | None) -> ModelSpec:
    """The model that the options name. What they leave out comes from the first stored description that has it."""
    known = [spec for spec in stored if spec is not None]
    main = stored[0] if stored else None
    network_g = options.network_g.model_dump() if options.network_g else main.network_g if main else None
    if network_g is None:
        raise UdbmError(
            "The options name no network. Give network_g, or a checkpoint of ours as path.pretrain_network_g."
        )
    spec = replace(main, network_g=network_g) if main else ModelSpec(network_g)
    if options.bridge is not None or main is None:
        bridge = options.bridge or Bridge()
        spec = replace(
            spec,
            schedule=bridge.schedule.model_dump() if options.is_bridge else {},
            uncertainty=bridge.uncertainty,
            feed_uncertainty=bridge.feed_uncertainty,
        )
    if options.network_u is not None:
        spec = replace(spec, network_u=options.network_u.model_dump())
    elif options.is_bridge and known and known[-1] is not main:
        spec = replace(spec, network_u=known[-1].network_u or known[-1].network_g)
    if "train" in options.datasets:
        data = options.train_set
        equalize = isinstance(data, MixedSet) and any(task.equalize for task in data.tasks.values())
        spec = replace(spec, equalize=equalize, crop=data.gt_size)
    return spec


def _require_same(spec: ModelSpec, checkpoint: Checkpoint) -> None:
    """Refuse differences that the weights' shapes would not reveal."""
    for key in ("uncertainty", "feed_uncertainty", "schedule") if checkpoint.spec is not None else ():
        ours, theirs = (json.loads(json.dumps(getattr(side, key))) for side in (spec, checkpoint.spec))
        if ours != theirs:
            raise UdbmError(
                f"{checkpoint.path} was trained with {key} {theirs}, but the options give {ours}. "
                "Remove that setting from the options, or give the matching checkpoint."
            )


def load_trained(options: Options) -> tuple[Pipeline, Checkpoint]:
    """The model to score. Either of our model types scores any checkpoint that describes itself."""
    if options.path.pretrain_network_g is None:
        raise UdbmError(
            "There are no weights to score. Give a checkpoint: "
            "--force_yml path:pretrain_network_g=experiments/NAME/models/net_g_latest.pth"
        )
    if options.path.pretrain_network_u is not None:
        raise UdbmError("A checkpoint holds its own estimator. Remove path.pretrain_network_u.")
    checkpoint = read_checkpoint(options.path.pretrain_network_g, options.path.param_key_g)
    if checkpoint.spec is None and options.network_g is None:
        checkpoint.pipeline()  # explains the remedy
    return load_unchanged(options, checkpoint), checkpoint


def load_initial(options: Options) -> tuple[Pipeline, int]:
    """The model at the start of training, and the iteration after which training begins."""
    paths, train = options.path, options.train
    assert train is not None
    whole = read_checkpoint(paths.pretrain_network_g, paths.param_key_g) if paths.pretrain_network_g else None
    part = read_checkpoint(paths.pretrain_network_u, paths.param_key_u) if paths.pretrain_network_u else None
    spec = describe_model(options, whole.spec if whole else None, part.spec if part else None)
    if options.is_bridge != (spec.network_u is not None):
        raise UdbmError(
            "RelaxedBridgeModel needs an estimator as network_u. To train a plain network, use RestorationModel."
            if options.is_bridge
            else f"{paths.pretrain_network_g} holds a bridge. Train it with RelaxedBridgeModel."
        )
    pipeline = Pipeline(spec)
    trained: set[str] = set()
    if whole is not None:
        whole.load_into(pipeline.stored)
        trained = _estimator_parts(whole)
    start = 0
    if part is not None:
        in_bridge = part.spec is not None and part.spec.network_u is not None
        part.load_into(pipeline.estimator, "estimator." if in_bridge else "")
        trained = _estimator_parts(part)
        if "cap" in trained and spec.uncertainty == "bayescap":
            part.load_into(pipeline.cap, "cap.")
        start = train.estimator_iter - (0 if "cap" in trained else train.cap_iter)
        if start == train.total_iter:
            raise UdbmError("The estimator is given and estimator_iter is total_iter, so nothing is left to train.")
    trained |= {span.stage for span in plan_stages(train, pipeline.spec) if span.end > start}
    if options.is_bridge and "estimator" not in trained:
        raise UdbmError(
            "The estimator would stay random. Set train.estimator_iter, or give its weights as path.pretrain_network_u."
        )
    if spec.uncertainty == "bayescap" and "cap" not in trained:
        raise UdbmError("BayesCap's cap would stay untrained. Set train.cap_iter, which is part of estimator_iter.")
    return pipeline, start


def _estimator_parts(checkpoint: Checkpoint) -> set[str]:
    spec = checkpoint.spec
    return (
        {"estimator", "cap"} if spec and spec.uncertainty == "bayescap" and spec.stage != "estimator" else {"estimator"}
    )


def load_unchanged(options: Options, checkpoint: Checkpoint) -> Pipeline:
    """The checkpoint's model, which the options must not contradict."""
    pipeline = Pipeline(describe_model(options, checkpoint.spec))
    checkpoint.load_into(pipeline.stored)
    _require_same(pipeline.spec, checkpoint)
    return pipeline


def model_to_measure(file: Path, overrides: Sequence[str]) -> Pipeline:
    """The model of any options file, whatever its model_type. Without a checkpoint its weights are random."""
    raw = read_options(file)
    apply_overrides(raw, overrides)
    weights = (raw.get("path") or {}).get("pretrain_network_g")
    kept = {key: raw.get(key) for key in ("name", "model_type", "network_g", "network_u", "bridge")}
    try:
        options = Options.model_validate({**kept, "datasets": {}})
    except ValidationError as error:
        raise UdbmError(f"Correct these options in {file}: {error}") from error
    stored = read_checkpoint(weights).spec if weights and options.network_g is None else None
    return Pipeline(describe_model(options, stored))
