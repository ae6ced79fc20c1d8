"""What every worker must know: templates, stop switches, erased people, secrets and sign-outs.

They share one compacted topic, which each worker keeps in memory as a global table.
"""

import logging
import secrets
from contextlib import suppress

import msgspec

from agents.runtime.faults import EVENT_S, Faults, error_summary
from agents.templates import CompiledTemplate, built_in_templates
from agents.users.erasure import erasure_marker
from schemas.controls import Order, Switch, Target
from schemas.deliveries import NotificationMeta
from schemas.errors import BelfryError, Invalid, Unavailable
from schemas.secret import Secret
from schemas.templates import parse_template, template_json
from schemas.topics import CONTROLS

log = logging.getLogger(__name__)

ControlRecord = tuple[str, bytes | None]

ERASED = b"1"
"""The value of an erasure's record, until it is replaced by the time of the id's next use."""

_ALLOWED: dict[str, tuple[Target, ...]] = {
    "cancel": ("campaign", "template", "caller"),
    "throttle": ("campaign",),
}


class TemplateUnreadable(Unavailable):
    """It is stored, but this release cannot use it, as after a rollback. Its messages wait."""


class Controls:
    topic = CONTROLS

    def __init__(self, secret: Secret | None = None, faults: Faults | None = None) -> None:
        self.switches: dict[tuple[str, str, str | None], Switch] = {}
        """By action, target and name."""
        self.erased: set[int] = set()
        """The `erasure_marker` of everyone erased lately."""
        self.returned: dict[int, int] = {}
        """By marker, since when an id that was erased lately has been in use again."""
        self.signed_out: dict[str, int] = {}
        """By the hash of each dashboard cookie that was given up, when it would have expired."""
        self._faults = faults or Faults()
        self._unreadable: dict[str, str] = {}
        self._configured_secret = [secret.reveal().encode()] if secret else []
        self._made_secrets: set[bytes] = set()
        self._built_in = built_in_templates()
        self._current: dict[str, str] = {}
        self._sources: dict[str, bytes] = {}
        self._compiled: dict[str, CompiledTemplate] = {}

    def apply(self, key: bytes, value: bytes | None) -> None:
        try:
            kind, _, name = key.decode().partition("/")
            self._apply(kind, name, value)
        except Exception:  # noqa: BLE001 - no record may stop the worker.
            log.error("Ignoring a record of the controls topic that cannot be read")

    def _apply(self, kind: str, name: str, value: bytes | None) -> None:
        if kind == "erased":
            self.erased.discard(int(name))
            self.returned.pop(int(name), None)
            if value == ERASED:
                self.erased.add(int(name))
            elif value:
                self.returned[int(name)] = int(value)
        elif kind == "signed-out":
            self.signed_out.pop(name, None)
            if value:
                self.signed_out[name] = int(value)
        elif kind == "switch":
            action, target, name = name.split("/", 2)
            self.switches.pop((action, target, name), None)
            if value:
                self.switches[action, target, name] = msgspec.json.decode(value, type=Switch)
        elif kind == "template" and value:
            self._current[name] = f"{name}/{value.decode()}"
            self._faults.clear("template_unreadable", name)
        elif kind == "version" and value:
            self._sources[name] = value
        elif kind == "secret" and value:
            self._made_secrets.add(value)

    def missing(self) -> list[tuple[bytes, bytes]]:
        # Workers that start together may each make one, so each has a key of its own.
        made = (f"secret/{secrets.token_hex(8)}".encode(), secrets.token_hex(32).encode())
        return [] if self.secrets else [made]

    @property
    def secrets(self) -> list[bytes]:
        """The first signs, and any of them verifies."""
        return self._configured_secret or sorted(self._made_secrets)

    def readable_templates(self) -> list[CompiledTemplate]:
        """The current version of each, in the order of their ids."""
        found = []
        for template_id in sorted(self._current.keys() | self._built_in.keys()):
            with suppress(TemplateUnreadable):
                found.append(self.template(template_id))
        return list(filter(None, found))

    def template(self, template_id: str, version: str | None = None) -> CompiledTemplate | None:
        """The current version, unless another is named.

        Raises:
            TemplateUnreadable
        """
        name = f"{template_id}/{version}" if version else self._current.get(template_id, "")
        if compiled := self._compiled.get(name):
            return compiled
        if name not in self._sources:
            return self._built_in.get(template_id)
        if name not in self._unreadable:
            try:
                template = parse_template(msgspec.json.decode(self._sources[name]))
                compiled = self._compiled[name] = CompiledTemplate(template_id, template)
            except Exception as error:  # noqa: BLE001 - only this template is to wait.
                problem = str(error) if isinstance(error, BelfryError) else error_summary(error)
                self._unreadable[name] = (
                    f"This release cannot read the template {name} ({problem}), so its messages "
                    "wait. Push one that it can read, or run the release that wrote it."
                )
            else:
                return compiled
        cause = self._unreadable[name]
        self._faults.report("template_unreadable", template_id, cause, for_s=EVENT_S)
        raise TemplateUnreadable(cause)

    def may_keep_variables(self, template_id: str, version: str | None = None) -> bool:
        """Whether the template is known not to be `sensitive`."""
        with suppress(TemplateUnreadable):
            template = self.template(template_id, version)
            return bool(template and not template.template.sensitive)
        return False

    def predates_erasure(self, user_id: str, at_ms: int) -> bool:
        """Whether something that this person did or was sent then must now be ignored."""
        marker = erasure_marker(user_id)
        return marker in self.erased or at_ms < self.returned.get(marker, 0)

    def pauses(self, about: NotificationMeta) -> bool:
        return bool(self.switches and any(self._switches_on("pause", about)))

    def cancels(self, about: NotificationMeta) -> bool:
        if not self.switches:
            return False
        cancels = filter(None, self._switches_on("cancel", about))
        return any(about.submitted_ms <= switch.at_ms for switch in cancels)

    def pauses_provider(self, name: str) -> bool:
        return ("pause", "provider", name) in self.switches

    def throttle(self, campaign_id: str) -> tuple[float, int] | None:
        """The campaign's rate, and the time of the last order that made its queue start afresh."""
        switch = self.switches.get(("throttle", "campaign", campaign_id))
        if not (switch and switch.rate_per_second):
            return None
        cancel = self.switches.get(("cancel", "campaign", campaign_id), switch)
        return switch.rate_per_second, max(switch.at_ms, cancel.at_ms)

    def _switches_on(self, action: str, about: NotificationMeta) -> tuple[Switch | None, ...]:
        find = self.switches.get
        return (
            find((action, "campaign", about.campaign_id)),
            find((action, "template", about.template_id)),
            find((action, "caller", about.caller)),
        )


def template_records(compiled: CompiledTemplate) -> list[ControlRecord]:
    """Versions are kept, because a scheduled notification uses the one that it was sent with."""
    return [
        (f"version/{compiled.id}/{compiled.version}", template_json(compiled.template)),
        (f"template/{compiled.id}", compiled.version.encode()),
    ]


def order_records(order: Order, now_ms: int) -> list[ControlRecord]:
    if order.target not in (allowed := _ALLOWED.get(order.action, (order.target,))):
        raise Invalid(f"{order.action} works on a {' or a '.join(allowed)}", "target")
    if (order.action == "throttle") != (order.rate_per_second is not None):
        raise Invalid("goes with throttle, and only with that", "ratePerSecond")
    subject = f"{order.target}/{order.name}"
    if order.action == "resume":
        return [(f"switch/pause/{subject}", None), (f"switch/throttle/{subject}", None)]
    switch = Switch(order.action, order.target, order.name, now_ms, order.rate_per_second)
    return [(f"switch/{order.action}/{subject}", msgspec.json.encode(switch))]


def erasure_key(marker: int) -> bytes:
    return b"erased/%d" % marker
