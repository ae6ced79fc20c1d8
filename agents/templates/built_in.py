"""The templates that ship with Belfry."""

import tomllib
from functools import cache
from importlib.resources import files

from agents.templates.compiled import CompiledTemplate
from schemas.templates import parse_template

_IDS = ("engagement_aggregated", "engagement_rollup")


def built_in_templates() -> dict[str, CompiledTemplate]:
    """By id. Tests check them, so workers skip the checks and compile each locale on first use."""
    return {template_id: _load(template_id) for template_id in _IDS}


@cache
def _load(template_id: str) -> CompiledTemplate:
    source = files("agents.templates").joinpath(f"{template_id}.toml").read_text("utf-8")
    return CompiledTemplate(template_id, parse_template(tomllib.loads(source)))
