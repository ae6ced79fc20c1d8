"""Turns a user's further alerts in a window into one push, which is updated in place.

A rollup is a group of groups. It has a hidden inbox row, from which its pushes are rendered, so
mutes and erasure reach it as they reach any other.
"""

from contextlib import suppress

import msgspec

from agents.aggregation.windows import Policy
from agents.controls import TemplateUnreadable
from agents.inbox.rows import Inbox
from agents.routing import groups, rollup_rules
from agents.routing.notification import defer
from agents.templates import RenderError
from agents.unit_of_work import UnitOfWork
from schemas.deliveries import NotificationMeta
from schemas.engagement import Params
from schemas.requests import Request
from tables.inbox import Row
from tables.notifications import AlertWindow, GroupUpdate, PendingNotification
from tables.users import User

TEMPLATE = "engagement_rollup"

_read_params = msgspec.json.Decoder(Params).decode


def takes(uow: UnitOfWork, about: NotificationMeta, user: User, row: Row) -> bool:
    """Count an alert for this row. True if the user's rollup is to stand for it."""
    if about.template_id == TEMPLATE or not row.content:
        return False
    params = _read_params(row.params)
    policy = Policy.of(uow.dependencies.settings.aggregation, params.event_type)
    name = f"{params.event_type}:{about.brand}" if about.brand else params.event_type
    windows = uow.counters(about.user_id).alert_windows
    window = rollup_rules.count_alert(windows, name, params, row.actors, policy, uow.now_ms)
    if window.alerts > policy.alerts_per_window:
        # If its template is at fault, the alert goes by itself.
        with suppress(RenderError, TemplateUnreadable):
            _update(uow, about, user, f"rollup:{name}", window, params, row.actors)
            return True
    return False


def _update(
    uow: UnitOfWork,
    alert: NotificationMeta,
    user: User,
    key: str,
    window: AlertWindow,
    latest: Params,
    actors: dict[str, str],
) -> None:
    template = uow.controls.template(TEMPLATE)
    assert template, "It is built in"
    about = msgspec.structs.replace(
        alert,
        id=groups.update_id(uow, alert.user_id, key),
        submitted_ms=uow.now_ms,
        template_id=TEMPLATE,
        template_version=template.version,
    )
    inbox, params = Inbox(uow, about.user_id), rollup_rules.summary(window, latest)
    old, is_alert = inbox.row(key), not window.pushes
    version = max(uow.now_ms, old.version + 1 if old else 0)
    row = Row(old.id if old else about.id, about.user_id, TEMPLATE, None, uow.now_ms, key, version)
    row.about = about
    row.alerted_version = old.alerted_version if old and not is_alert else version
    named = {actor: name for actor, name in actors.items() if name == params.first_actor}
    groups.render_row(uow, row, params, named, None, user, may_use_built_in=False)
    inbox.show(row, unread=True, hidden=True, priority="social")
    if due_ms := rollup_rules.next_push_ms(window, uow.now_ms):
        update = GroupUpdate(key, "alert" if is_alert else "silent")
        request = Request(about.id, TEMPLATE, about.user_id)
        defer(uow, PendingNotification(about, group=update), request, "route", due_ms)
