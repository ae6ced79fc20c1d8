"""Admits groups' updates: keeps one inbox row for each group, and routes it as requests are."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from agents.aggregation.windows import Policy
from agents.channels.inbox import INBOX
from agents.controls import TemplateUnreadable
from agents.delivery import letters
from agents.inbox.rows import Inbox
from agents.routing import branding, mutes, social_rules
from agents.routing.groups import render_row, update_id
from agents.routing.notification import Notification
from agents.routing.route import due, resume, route
from agents.runtime.agent import Agent
from agents.runtime.batch import Batch
from agents.templates import CompiledTemplate, RenderError
from agents.unit_of_work import BULK_TABLES, DeliveryAgent, Dependencies, UnitOfWork
from agents.users import consent
from agents.users.erasure import erasure_marker, scrub
from schemas.deliveries import NotificationMeta
from schemas.engagement import MAX_EVENT_BYTES, Aggregated
from schemas.errors import Invalid
from schemas.ids import id_key
from schemas.requests import Request
from schemas.topics import AGGREGATED_NOTIFICATIONS
from schemas.users import category_name
from schemas.wire import Decoder, quoted
from tables.inbox import Row
from tables.notifications import (
    DELIVERIES,
    DIGESTS,
    MARKS,
    PENDING,
    ROUTE_TIMERS,
    GroupUpdate,
    PendingNotification,
)
from tables.users import NOBODY, USERS, User


class Social(DeliveryAgent[Aggregated]):
    source = AGGREGATED_NOTIFICATIONS
    timers = ROUTE_TIMERS["social"]
    tables = (USERS, PENDING, DIGESTS, DELIVERIES, MARKS, *BULK_TABLES)
    batch_size = 300
    decode_all = staticmethod(Decoder(Aggregated, 4 * MAX_EVENT_BYTES).decode_all)

    def __init__(self, dependencies: Dependencies, waits_for: Sequence[Agent[Any]]) -> None:
        super().__init__(dependencies, waits_for)
        self._policy = cache(partial(Policy.of, dependencies.settings.aggregation))

    def keys_of(self, items: list[Aggregated]) -> list[str]:
        return [output.target_user_id for output in items]

    def on_records(self, batch: Batch, items: list[Aggregated]) -> None:
        with UnitOfWork(self.dependencies, batch) as uow:
            uow.fetch_users(self.keys_of(items))
            for output, at_ms in zip(items, batch.arrivals_ms(), strict=True):
                user = uow.user(output.target_user_id) or NOBODY
                was_erased = user.erased_ms and uow.controls.predates_erasure(
                    output.target_user_id, at_ms
                )
                if not (was_erased or user.was_erased_since(at_ms)):
                    self._admit(uow, output, user, at_ms)

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        with UnitOfWork(self.dependencies, batch) as uow:
            for key, pending in due(uow, keys).items():
                resume(uow, key, pending)

    def _admit(self, uow: UnitOfWork, output: Aggregated, user: User, at_ms: int) -> None:
        params, user_id = output.params, output.target_user_id
        template = _template(uow, output.template_id)
        about = NotificationMeta(
            update_id(uow, user_id, output.collapse_key),
            user_id,
            at_ms,
            template.id,
            template.version,
            category_name(params.event_type),
            "social",
        )
        if output.brand or template.is_branded:
            try:
                branding.pin(uow.controls, about, template, output.brand or None)
            except TemplateUnreadable as error:
                raise Invalid(str(error), "brand") from None
        if uow.controls.unreadable_categories and uow.controls.cannot_read_category(about):
            raise Invalid("this release cannot read its category", "params.event_type")
        if uow.controls.erased or uow.controls.returned:
            named = filter(None, (*output.actors, output.data_by))
            gone = {erasure_marker(n) for n in named if uow.controls.predates_erasure(n, at_ms)}
            output.data_by = scrub(params, output.actors, output.data_by, gone)
        is_muted = False
        if user.muted_actors or user.muted_entities:
            is_muted = mutes.silences(user, output)
            output.data_by = mutes.hide_actors(
                user, params, output.actors, output.data_by, output.news_by
            )
        inbox = Inbox(uow, user_id)
        old = inbox.row(output.collapse_key)
        is_late = bool(output.late) or uow.now_ms >= at_ms + uow.settings.deadline
        opt_out = consent.opt_out(user, about, uow.controls.opt_in)
        show = social_rules.decide(
            output,
            old,
            opt_out.why if opt_out else None,
            was_unread=bool(old and inbox.is_unread(old)),
            is_late=is_late,
            is_muted=is_muted,
            repeats_are_news=self._policy(params.event_type).repeats_are_news,
        )
        if isinstance(show, str):
            detail = opt_out.detail if opt_out and show == opt_out.why else None
            uow.report(PendingNotification(about), "suppressed", show, detail)
            return

        row = Row(
            old.id if old else about.id,
            user_id,
            template.id,
            None,
            uow.now_ms,
            output.collapse_key,
            output.version,
            output.version if show.is_alert else old.alerted_version if old else 0,
            about=about,
        )
        if output.actor_data:
            row.actor_data = {actor: bytes(data) for actor, data in output.actor_data.items()}
        use_built_in = social_rules.may_use_built_in(output, old)
        try:
            render_row(uow, row, params, output.actors, output.data_by, user, use_built_in)
        except RenderError as error:
            uow.report(PendingNotification(about), "failed", "render_failed", str(error))
            letters.send(uow, letters.build(uow, about, self.source, "render_failed", output))
            return
        is_hidden = INBOX.name not in template.channels or consent.refusal(
            user, about, INBOX.name, uow.controls.opt_in
        )
        update = GroupUpdate(output.collapse_key, "silent")
        update.row_only = "late" if is_late else "muted" if is_muted else None
        row.pending_id = old.pending_id if old else None
        if show.is_alert and _has_steps_waiting(uow, row):
            update.kind = "repeat"
        elif show.is_alert:
            update.kind, row.pending_id = "alert", about.id if _may_wait(template) else None
        # Even a hidden row is stored, since the pushes are rendered from it.
        inbox.show(row, unread=show.is_unread, hidden=bool(is_hidden), bump=show.is_news)
        pending = PendingNotification(about, start_ms=at_ms, group=update)
        route(uow, Notification(pending, Request(about.id, template.id, user_id), template, row))


def _may_wait(template: CompiledTemplate) -> bool:
    first, *later = template.steps
    return bool(later or first.after or first.digest)


def _has_steps_waiting(uow: UnitOfWork, row: Row) -> bool:
    """Whether an earlier alert will still follow up on this row, as it then stands."""
    earlier = uow.batch.get(PENDING, id_key(row.pending_id)) if row.pending_id else None
    return bool(earlier and earlier.waiting_for and earlier.reached != "read")


def _template(uow: UnitOfWork, template_id: str) -> CompiledTemplate:
    """Raises `Invalid`, for a dead letter that can be replayed once a template is pushed."""
    try:
        template = uow.controls.template(template_id)
    except TemplateUnreadable as error:
        raise Invalid(str(error), "template_id") from None
    if not template:
        raise Invalid(f"there is no template {quoted(template_id, 'of that name')}", "template_id")
    return template
