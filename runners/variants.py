"""One run's settings under another method."""

from runners.method_rules.base import Settings
from runners.spec import RunSpec, make_spec

_OPTIONS = [name for name, field in RunSpec.model_fields.items() if field.json_schema_extra]


def method_settings(spec: RunSpec) -> Settings:
    """The method, and its options that are set."""
    return spec.model_dump(include={"method", *_OPTIONS}, exclude_none=True)


def variant(spec: RunSpec, settings: Settings) -> RunSpec:
    """`spec` with the method and options of `settings` in place of its own."""
    return make_spec(**spec.model_dump(exclude=set(_OPTIONS)) | settings)
