"""What must be known about each method before any process starts. No torch and no numpy."""

from runners.base.errors import UserError, suggest
from runners.settings.rules import (
    auto,
    bulk_sampling,
    granndis,
    halo,
    min_cover,
    pipeline,
    vertex_cut,
)
from runners.settings.rules.base import MethodRules, Settings, flag
from runners.settings.rules.command import COMMAND, CommandRules
from runners.user_code.method_file import is_user_method

DEFAULT_METHOD = "auto"
METHOD_RULES: dict[str, type[MethodRules]] = {
    "full-batch": MethodRules,
    "flx": granndis.FlxRules,
    "cob": granndis.CobRules,
    "eas": granndis.EasRules,
    "pipeline": pipeline.PipelineRules,
    "vertex-cut": vertex_cut.VertexCutRules,
    "bulk-sampling": bulk_sampling.BulkSamplingRules,
    "min-cover": min_cover.MinCoverRules,
    "bns": halo.BnsRules,
    "pipegcn": halo.PipeGcnRules,
    "auto": auto.AutoRules,
}


def rules_for(settings: Settings) -> MethodRules:
    method = settings["method"]
    if is_user_method(method):
        return halo.UserMethodRules(settings)
    if method == COMMAND:
        return CommandRules(settings)
    if method not in METHOD_RULES:
        raise UserError(f"There is no method {method!r}. {suggest(method, METHOD_RULES)}")
    return METHOD_RULES[method](settings)


def settle_options(settings: Settings, option_names: list[str]) -> Settings:
    """Return the defaults of the method's unset options, and refuse options that it ignores."""
    defaults = rules_for(settings).defaults()
    for name in option_names:
        if settings[name] is not None and name not in defaults:
            method = _describe_method(settings["method"], defaults)
            raise UserError(f"{flag(name)} has no effect on {method}: leave it out.")
    return {name: value for name, value in defaults.items() if settings[name] is None}


def _describe_method(method: str, defaults: Settings) -> str:
    """Name the sampler or policy too, since it decides which options the method takes."""
    for kind in ("sampler", "policy"):
        if kind in defaults:
            return f"{method} with the {defaults[kind]} {kind}"
    return method
