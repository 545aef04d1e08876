"""The model that options describe."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from udbm_plugin.config.forks import translate
from udbm_plugin.config.loading import check_options
from udbm_plugin.config.reading import apply_overrides, read_options
from udbm_plugin.config.schema import MODELS, Bridge, Options, schema_for
from udbm_plugin.data.darkness import fit_limits
from udbm_plugin.data.options import MixedSet
from udbm_plugin.errors import UdbmError
from udbm_plugin.networks.checkpoint import read_checkpoint
from udbm_plugin.networks.pipeline import Pipeline
from udbm_plugin.networks.spec import ModelSpec
from udbm_plugin.registries import lookup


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
        limits = fit_limits(data) if isinstance(data, MixedSet) else None
        spec = replace(spec, equalize=data.equalizes, crop=data.gt_size, darkness=limits and list(limits))
        spec = replace(spec, white_levels=data.white_levels() or spec.white_levels)
    if getattr(lookup("model", options.model_type, MODELS), "Pipeline", Pipeline) is not Pipeline:
        spec = replace(spec, pipeline=options.model_type)
    own = options.model_dump(mode="json", include=options.own_keys())
    for key in own.keys() - options.model_fields_set:
        if spec.own_options.get(key, own[key]) != own[key]:
            raise UdbmError(
                f"The checkpoint has {key} {spec.own_options[key]}, not the default. Set it in the options."
            )
    modules = {name: module for other in known for name, module in other.modules.items()}
    return replace(spec, own_options=spec.own_options | own, modules=modules)


def describe_file(file: Path, overrides: Sequence[str]) -> ModelSpec:
    """The model of any options file, whatever its model_type."""
    raw = read_options(file)
    apply_overrides(raw, overrides)
    translate(raw)
    schema = schema_for(str(raw.get("model_type")))
    kept = {key: raw.get(key) for key in ("name", "network_g", "network_u", "bridge", *(schema or Options).own_keys())}
    model_type = raw["model_type"] if schema else "RestorationModel"
    options = check_options({**kept, "model_type": model_type, "datasets": {}}, str(file), None)
    assert isinstance(options, Options)
    weights = (raw.get("path") or {}).get("pretrain_network_g")
    return describe_model(
        options, read_checkpoint(weights, lazy=True).spec if weights and options.network_g is None else None
    )
