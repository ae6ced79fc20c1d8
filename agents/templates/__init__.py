"""Turns a template and a message's variables into what the user reads.

checks     everything that can be known without variables
compiled   picks the locale, renders each field and fits the result to its channel
context    `user` and `brand`
layouts    what goes around a mail
plain_text a mail's plain part, from its HTML
language   one field: Jinja2 parses, `syntax` vets, `rewrite` meters, Jinja2 compiles
"""

from agents.templates.built_in import built_in_templates
from agents.templates.checks import compile_template
from agents.templates.compiled import CompiledTemplate
from agents.templates.scope import RenderError
from agents.templates.sms import sms_segments

__all__ = [
    "CompiledTemplate",
    "RenderError",
    "built_in_templates",
    "compile_template",
    "sms_segments",
]
