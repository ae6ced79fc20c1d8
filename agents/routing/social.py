"""Routes groups' updates: keeps one inbox row for each group, and queues alerts for news."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import msgspec

from agents.aggregation.windows import Policy
from agents.channels import Channel, get_channel
from agents.channels.inbox import INBOX
from agents.controls import TemplateUnreadable
from agents.delivery import letters
from agents.inbox.rows import Inbox
from agents.routing import dispatch, social_rules
from agents.routing.recipients import unaddressed
from agents.runtime.agent import Agent
from agents.runtime.batch import Batch
from agents.templates import CompiledTemplate, RenderError
from agents.unit_of_work import BULK_TABLES, DeliveryAgent, Dependencies, UnitOfWork
from agents.users import consent
from agents.users.erasure import erasure_marker, scrub
from schemas.content import Content
from schemas.deliveries import NotificationMeta
from schemas.engagement import MAX_EVENT_BYTES, Aggregated, Params
from schemas.errors import Invalid
from schemas.ids import hash_in_key, new_id
from schemas.topics import AGGREGATED_NOTIFICATIONS
from schemas.users import category_name
from schemas.wire import Decoder, quoted
from tables.inbox import ID_SUFFIX_LENGTH, Row, id_suffix, slot_for
from tables.notifications import PendingNotification
from tables.users import NOBODY, USERS, User


class Social(DeliveryAgent[Aggregated]):
    source = AGGREGATED_NOTIFICATIONS
    tables = (USERS, *BULK_TABLES)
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
                    self._route(uow, output, user, at_ms)

    def _route(self, uow: UnitOfWork, output: Aggregated, user: User, at_ms: int) -> None:
        params, user_id = output.params, output.target_user_id
        template = _template(uow, output.template_id)
        stem = new_id(uow.now_ms, hash_in_key(uow.user_key(user_id)))[:-ID_SUFFIX_LENGTH]
        about = NotificationMeta(
            stem + id_suffix(slot_for(output.collapse_key)),
            user_id,
            at_ms,
            template.id,
            template.version,
            category_name(params.event_type),
            "social",
        )
        if uow.controls.erased or uow.controls.returned:
            named = filter(None, (*output.actors, output.data_by))
            gone = {erasure_marker(n) for n in named if uow.controls.predates_erasure(n, at_ms)}
            output.data_by = scrub(params, output.actors, output.data_by, gone)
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
        channels = template.template.channels
        refusal = consent.refusal(user, about, INBOX.name, uow.controls.opt_in)
        # Even a hidden row is stored, since the pushes are rendered from it.
        is_hidden = bool(refusal) or INBOX.name not in channels
        inbox.show(row, unread=show.is_unread, hidden=is_hidden, bump=show.is_news)
        for channel in map(get_channel, channels):
            if not channel.needs_provider:
                shown = unaddressed(about, channel)
                shown.silent = not show.is_alert
                if refusal:
                    uow.report_delivery(shown, "suppressed", *refusal)
                else:
                    uow.report_delivery(shown, "delivered", "in_inbox")
            elif is_late:
                uow.report_delivery(unaddressed(about, channel), "suppressed", "late")
            elif show.is_alert or channel.collapses:
                self._dispatch(uow, about, user, channel, row, silent=not show.is_alert)

    def _dispatch(
        self,
        uow: UnitOfWork,
        about: NotificationMeta,
        user: User,
        channel: Channel,
        row: Row,
        *,
        silent: bool,
    ) -> None:
        deadline_ms = about.submitted_ms + uow.settings.deadline
        deliveries = dispatch.address(uow, about, user, channel, None, deadline_ms)
        if silent:  # A browser must show every push, or it drops the subscription.
            deliveries = [each for each in deliveries if each.platform != "web"]
        for delivery in deliveries:
            delivery.collapse_key, delivery.version = row.collapse_key, row.version
            delivery.silent = silent
        if (
            deliveries
            and silent
            and not consent.take_silent_push(uow.counters(about.user_id), uow.now_ms)
        ):
            dispatch.end_all(uow, deliveries, "suppressed", "silent_limit")
            return
        dispatch.queue(uow, deliveries, user)


def _template(uow: UnitOfWork, template_id: str) -> CompiledTemplate:
    """Raises `Invalid`, for a dead letter that can be replayed once a template is pushed."""
    try:
        template = uow.controls.template(template_id)
    except TemplateUnreadable as error:
        raise Invalid(str(error), "template_id") from None
    if not template:
        raise Invalid(f"there is no template {quoted(template_id, 'of that name')}", "template_id")
    return template


def render_row(
    uow: UnitOfWork,
    row: Row,
    params: Params,
    actors: dict[str, str],
    data_by: str | None,
    user: User,
    may_use_built_in: bool,
) -> None:
    """Set a group's row to its count, names and text. With nobody left, it has no content.

    With `may_use_built_in`, the built-in template stands in for one that fails.

    Raises:
        RenderError
    """
    row.content, row.params, row.actors, row.data_by = None, b"{}", {}, None
    if not params.count:
        return
    row.params, row.actors, row.data_by = msgspec.json.encode(params), actors, data_by
    try:
        row.content = _row_content(uow, row, user)
    except RenderError:
        if not may_use_built_in:
            raise
        row.template_id = social_rules.BUILT_IN_TEMPLATE
        row.content = _row_content(uow, row, user)


def _row_content(uow: UnitOfWork, row: Row, user: User) -> Content | None:
    if not (template := uow.controls.template(row.template_id)):
        return None
    written = template.channels_with_content
    channel = INBOX.name if INBOX.name in written else template.template.channels[0]
    return dispatch.render(uow, template, channel, msgspec.json.decode(row.params), user)
