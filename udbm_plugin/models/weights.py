"""From options and weight files to the networks that a model starts with."""

import json
import logging
from collections.abc import Container

from udbm_plugin.config.description import describe_model
from udbm_plugin.config.schema import Options
from udbm_plugin.data.images import FULL_RANGE
from udbm_plugin.errors import UdbmError
from udbm_plugin.networks.building import network_settings
from udbm_plugin.networks.checkpoint import TLC_ADVICE, Checkpoint, read_checkpoint
from udbm_plugin.networks.pipeline import Pipeline, build_pipeline


def load_unchanged(options: Options, checkpoint: Checkpoint, resuming: bool = False) -> Pipeline:
    """The checkpoint's model. The options must not differ from it in ways that the weights' shapes would hide.

    A resumed run must also keep whatever its later checkpoints would claim of the whole run.
    """
    stored = checkpoint.spec if options.network_g else checkpoint.require_spec()
    pipeline = build_pipeline(describe_model(options, stored), _file_bytes(options, checkpoint))
    checkpoint.load_into(pipeline.stored)
    then = list(stored.white_levels if stored else ()) or [FULL_RANGE]
    if resuming and list(pipeline.spec.white_levels) not in (then, []):
        raise UdbmError(
            f"{checkpoint.path} was trained with the white levels {then}, but the data now has "
            f"{pipeline.spec.white_levels}. Set white_level as it was, or start a new run from these weights."
        )
    keys = ["uncertainty", "feed_uncertainty", "schedule"]
    keys += ["equalize", "network_g", "network_u", "pipeline"] if resuming else []
    for key in keys if stored is not None else ():
        values = (getattr(side, key) for side in (pipeline.spec, stored))
        ours, theirs = (json.loads(json.dumps(network_settings(v) if v and "network" in key else v)) for v in values)
        if ours != theirs:
            raise UdbmError(
                f"{checkpoint.path} was trained with {key} {theirs}, but the options give {ours}. "
                + ("Set it as it was, or start a new run from these weights." if resuming else "Remove that setting.")
            )
    return pipeline


def _file_bytes(options: Options, *given: Checkpoint | None) -> int | None:
    """Of the files, if they alone describe the networks. The margin is for BayesCap's cap."""
    sizes = [checkpoint.path.stat().st_size for checkpoint in given if checkpoint is not None]
    return None if options.network_g or options.network_u else sum(sizes) + 10**7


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
    if checkpoint.wants_tlc and not options.val.tlc and getattr(options.network_g, "type", "NAFNet") == "NAFNet":
        logging.getLogger("basicsr").warning(f"{TLC_ADVICE} Set val.tlc: true, or use NAFNetLocal.")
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
    pipeline, start = build_pipeline(spec, _file_bytes(options, whole, part)), 0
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
