"""From options and weight files to the networks that a model starts with."""

import json
from collections.abc import Container

from udbm_plugin.config.description import describe_model
from udbm_plugin.config.schema import Options
from udbm_plugin.errors import UdbmError
from udbm_plugin.networks.checkpoint import Checkpoint, read_checkpoint
from udbm_plugin.networks.pipeline import Pipeline, build_pipeline


def load_unchanged(options: Options, checkpoint: Checkpoint) -> Pipeline:
    """The checkpoint's model. The options must not differ from it in ways that the weights' shapes would hide."""
    stored = checkpoint.spec if options.network_g else checkpoint.require_spec()
    pipeline = build_pipeline(describe_model(options, stored))
    checkpoint.load_into(pipeline.stored)
    for key in ("uncertainty", "feed_uncertainty", "schedule") if stored is not None else ():
        ours, theirs = (json.loads(json.dumps(getattr(side, key))) for side in (pipeline.spec, stored))
        if ours != theirs:
            raise UdbmError(
                f"{checkpoint.path} was trained with {key} {theirs}, but the options give {ours}. "
                "Remove that setting from the options, or give the matching checkpoint."
            )
    return pipeline


def checkpoint_to_score(options: Options, models: Container[str]) -> Checkpoint:
    """Either of our models scores any checkpoint that describes itself. `models` are the scorer and its bases."""
    if options.path.pretrain_network_g is None:
        raise UdbmError(
            "There are no weights to score. Give a checkpoint: "
            "--force_yml path:pretrain_network_g=experiments/NAME/models/net_g_latest.pth"
        )
    if options.path.pretrain_network_u is not None:
        raise UdbmError("A checkpoint holds its own estimator. Remove path.pretrain_network_u.")
    checkpoint = read_checkpoint(options.path.pretrain_network_g, options.path.param_key_g)
    checkpoint.require_tester(models)
    return checkpoint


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
    pipeline, start = build_pipeline(spec), 0
    if whole is not None:
        whole.load_into(pipeline.stored)
    given = part or whole
    has_cap = bool(given and given.spec and given.spec.uncertainty == "bayescap" and given.spec.stage != "estimator")
    if part is not None:
        in_bridge = part.spec is not None and part.spec.network_u is not None
        part.load_into(pipeline.estimator, "estimator." if in_bridge else "")
        if has_cap and spec.uncertainty == "bayescap":
            part.load_into(pipeline.cap, "cap.")
        start = train.estimator_iter - (0 if has_cap else train.cap_iter)
        if start == train.total_iter:
            raise UdbmError("The estimator is given and estimator_iter is total_iter, so nothing is left to train.")
    if options.is_bridge and given is None and train.estimator_iter == train.cap_iter:
        raise UdbmError(
            "The estimator would stay random. Set train.estimator_iter, or give its weights as path.pretrain_network_u."
        )
    if spec.uncertainty == "bayescap" and not (has_cap or train.cap_iter):
        raise UdbmError("BayesCap's cap would stay untrained. Set train.cap_iter, which is part of estimator_iter.")
    return pipeline, start
