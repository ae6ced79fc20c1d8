"""The queries of docs/analytics.md, on an archive whose answers are known."""

import json
import re
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import get_args

import duckdb
import pytest

from app.archive.destination import open_destination
from app.archive.ledger import Ledger
from app.archive.rows import Rows
from schemas.status import Status, Why
from tables.store import PlainRecord
from tests.support.archives import status

PAGE = (Path(__file__).parents[3] / "docs" / "analytics.md").read_text()
QUERIES = dict(re.findall(r"^#+ ([^\n]+)\n[^#]*?```sql\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL))
MIDNIGHT = datetime(2026, 3, 15, tzinfo=UTC)
EVE, DAY = date(2026, 3, 14), date(2026, 3, 15)

QUEUED, SENT = ("queued", "routed"), ("sent", "accepted_by_provider")
DELIVERED, IN_INBOX = ("delivered", "receipt"), ("delivered", "in_inbox")
REFUSED, CAPPED = ("failed", "refused_by_provider"), ("suppressed", "frequency_cap")
# Notification, user, priority, delivery, when submitted, and each step with the time until it.
STORIES = [
    ("a", "ana", "transactional", "sms", -100, [(0, QUEUED), (300, SENT), (900, DELIVERED)]),
    ("b", "ana", "transactional", "sms", 0, [(0, QUEUED), (100, SENT), (100, REFUSED)]),
    ("c", "ben", "transactional", "sms", 0, [(0, QUEUED), (200, SENT)]),
    ("d", "ben", "transactional", "sms", 0, [(0, QUEUED)]),
    ("e", "ana", "marketing", "", 0, [(0, ("deferred", "quiet_hours"))]),
    ("e", "ana", "marketing", "push", 0, [(3_600_000, QUEUED), (3_600_050, SENT)]),
    ("e", "ana", "marketing", "push 2", 0, [(3_600_000, QUEUED), (3_600_060, SENT)]),
    ("f", "ana", "social", "inbox", -5000, [(7, IN_INBOX)]),
    ("f", "ana", "social", "push silent", -5000, [(7, QUEUED), (40, SENT)]),
    ("g", "ana", "transactional", "sms", -9000, [(0, QUEUED), (250, SENT)]),
    ("h", "ana", "marketing", "push", 0, [(0, CAPPED)]),
    ("h", "ana", "marketing", "push 2", 0, [(0, CAPPED)]),
    ("i", "ana", "marketing", "sms", 0, [(0, CAPPED)]),
    ("j", "cy", "marketing", "", 0, [(0, ("suppressed", "marketing_opt_out"))]),
]
_BILLED = {"country": "GB", "provider": "twilio", "segments": 2, "price": 0.08}


def events():
    for notification, user, priority, delivery, submitted_ms, steps in STORIES:
        submitted = MIDNIGHT + timedelta(milliseconds=submitted_ms)
        for after_ms, (outcome, why) in steps:
            yield status(
                0,
                notificationId=notification,
                userId=user,
                priority=priority,
                deliveryId=f"{notification}-{delivery}" if delivery else None,
                channel=delivery.partition(" ")[0] or None,
                silent="silent" in delivery,
                campaignId="sale" if priority == "marketing" else None,
                **_BILLED if (delivery, outcome) == ("sms", "sent") else {},
                status=outcome,
                reason=why,
                submittedAt=submitted.isoformat(),
                at=(submitted + timedelta(milliseconds=after_ms)).isoformat(),
            )


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = Rows()
    rows.add(0, [PlainRecord(n, 0, None, json.dumps(e).encode()) for n, e in enumerate(events())])
    Ledger(open_destination("archive")).append(rows.files(), {})
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET TimeZone = 'Asia/Tokyo'")
        database.execute(QUERIES["Queries"])
        yield lambda title: database.execute(QUERIES[title]).fetchall()


def test_delivery_rate(ask):
    assert ask("Delivery rate") == [
        (EVE, "inbox", 1, 1, 100),
        (EVE, "push", 1, 0, 100),
        (EVE, "sms", 2, 1, 100),
        (DAY, "push", 2, 0, 100),
        (DAY, "sms", 2, 0, 50),
    ]


def test_latency(ask):
    assert ask("Latency") == [
        ("social", "inbox", 1, 7, 7),
        ("social", "push", 1, 40, 40),
        ("transactional", "sms", 4, 200, 300),
    ]


def test_cost_by_country(ask):
    assert ask("Cost by country") == [("GB", "twilio", 4, 8, 0.32)]


def test_a_campaigns_funnel(ask):
    assert ask("A campaign's funnel") == [("sale", 2, 1, 0, 0, 0)]


def test_suppression_reasons(ask):
    assert ask("Suppression reasons") == [("frequency_cap", 2, 1), ("marketing_opt_out", 1, 1)]


def test_fatigue_per_user(ask):
    assert ask("Fatigue per user") == [("ana", 4, 1, 3), ("ben", 1, 0, 1)]


def test_the_queries_name_only_statuses_and_reasons_that_exist():
    lists = re.findall(r"(?:status|outcome|reason) (?:NOT IN|IN|=) (\(.*?\)|'\w+')", PAGE)
    named = set(re.findall(r"\w+", " ".join(lists)))
    assert len(named) > 10 and named <= {*get_args(Status), *get_args(Why)}
