"""What every worker must know: documents, stop switches, erased people, secrets and sign-outs.

They share one compacted topic, which each worker keeps in memory as a global table.
"""

import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from agents.documents import (
    BRAND,
    CATEGORY,
    LAYOUT,
    TEMPLATE,
    Documents,
    Kind,
    references,
)
from agents.documents import ControlRecord as ControlRecord
from agents.documents import TemplateUnreadable as TemplateUnreadable
from agents.runtime.faults import Faults
from agents.templates import CompiledTemplate, built_in_templates
from agents.users.consent import CLASSES
from agents.users.erasure import erasure_marker
from agents.users.tokens import KeyRing
from schemas.content import CHANNEL_NAMES
from schemas.controls import Order, Switch, Target
from schemas.deliveries import NotificationMeta
from schemas.documents import Category
from schemas.errors import Invalid
from schemas.settings import HttpSettings
from schemas.topics import CONTROLS

log = logging.getLogger(__name__)

ERASED = b"1"
"""The value of an erasure's record, until it is replaced by the time of the id's next use."""
GENERATED_SECRET, RESTORED_SECRET = "secret", "restored-secret"
"""What the keys of secrets' records start with."""

_ALLOWED: dict[str, tuple[Target, ...]] = {
    "cancel": ("campaign", "template", "caller"),
    "throttle": ("campaign",),
}


class Controls:
    topic = CONTROLS

    def __init__(self, http: HttpSettings | None = None, faults: Faults | None = None) -> None:
        self.switches: dict[tuple[str, str, str | None], Switch] = {}
        """By action, target and name."""
        self.actions: set[str] = set()
        """Of the switches that could be on a message, so that most messages need no lookup."""
        self.erased: set[int] = set()
        """The `erasure_marker` of everyone erased lately."""
        self.returned: dict[int, int] = {}
        """By marker, since when an id that was erased lately has been in use again."""
        self.signed_out: dict[str, int] = {}
        """By the hash of each dashboard cookie that was given up, when it would have expired."""
        self.opt_in: dict[str, Category] = {}
        """The categories that are off by default on any channel."""
        self.unreadable_categories: set[str] = set()
        faults = faults or Faults()
        self.templates = Documents(TEMPLATE, faults, built_in_templates())
        self.layouts = Documents(LAYOUT, faults)
        self.brands = Documents(BRAND, faults)
        self._categories = Documents(CATEGORY, faults)
        every: list[Documents[Any]] = [self._categories, self.layouts, self.brands, self.templates]
        self.documents: dict[Kind[Any], Documents[Any]] = {each.kind: each for each in every}
        # Each takes an id, and a version if not the current one. None if there is no such thing.
        self.template, self.layout = self.templates.get, self.layouts.get
        self.brand, self.category = self.brands.get, self._categories.get
        self._readers: dict[str, Callable[[str, bytes | None], None]] = {
            each.kind.name: each.set_current for each in every
        } | {each.kind.version_prefix: each.add_version for each in every}
        self.key_ring = KeyRing(http or HttpSettings())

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
            self.actions = {action for action, target, _ in self.switches if target != "provider"}
        elif read := self._readers.get(kind):
            read(name, value)
            if kind.startswith(CATEGORY.name):
                self._note_default(name.partition("/")[0])
        elif kind == GENERATED_SECRET and value:
            self.key_ring.add_generated(value)
        elif kind == RESTORED_SECRET and value:
            self.key_ring.add_restored(value)

    def _note_default(self, name: str) -> None:
        self.opt_in[name] = Category(default=False)  # One that cannot be read may be opt-in.
        self.unreadable_categories.add(name)
        with suppress(TemplateUnreadable):
            if (found := self.category(name)) and not all(map(found.is_on, CHANNEL_NAMES)):
                self.opt_in[name] = found
            else:
                del self.opt_in[name]
            self.unreadable_categories.remove(name)

    def cannot_read_category(self, about: NotificationMeta) -> bool:
        """Whether the default for its category or class is unknown. That is shown as a fault."""
        with suppress(TemplateUnreadable):
            self.category(about.category or "")
            self.category(CLASSES.get(about.priority, ""))
            return False
        return True

    def missing(self) -> list[tuple[bytes, bytes]]:
        # Workers that start together may each make one, so each has a key of its own.
        key = f"{GENERATED_SECRET}/{secrets.token_hex(8)}"
        return [] if self.secrets else [(key.encode(), secrets.token_hex(32).encode())]

    @property
    def secrets(self) -> list[bytes]:
        """The first signs, and any of them verifies."""
        return self.key_ring.for_tokens

    def readable_templates(self) -> list[CompiledTemplate]:
        """The current version of each, in the order of their ids."""
        return list(self.templates.readable().values())

    def categories(self) -> dict[str, Category]:
        """Those that are declared, in the order of their names."""
        return self._categories.readable()

    def is_declared(self, category: str) -> bool:
        return category in self._categories.current

    def document_ids(self) -> dict[Kind[Any], set[str]]:
        return {kind: set(each.current) for kind, each in self.documents.items()}

    def users_of(self, kind: Kind[Any], document_id: str) -> list[str]:
        """The brands and templates that name this document."""
        users = {f"the brand {name}": brand for name, brand in self.brands.readable().items()}
        templates = {f"the template {t.id}": t.template for t in self.readable_templates()}
        every = (users | templates).items()
        return [name for name, each in every if (kind, document_id) in references(each)]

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
        return "pause" in self.actions and any(self._switches_on("pause", about))

    def cancels(self, about: NotificationMeta) -> bool:
        if "cancel" in self.actions:  # A cancel stays for good, so this must be cheap too.
            for switch in self._switches_on("cancel", about):
                if switch and about.submitted_ms <= switch.at_ms:
                    return True
        return False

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
