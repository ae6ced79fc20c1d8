"""All the real agents on the simulator, with scripted providers and a clock that tests move.

world = World()
world.template("code", CODE)
world.update("ana", phone="+12025550100")
sent = world.submit(userId="ana", templateId="code", variables={"code": "1"})
assert world.status(sent).status == "sent"
"""

import heapq
import json
import tomllib
import types
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from hashlib import blake2b
from itertools import count

import msgspec

from agents.controls import order_records
from agents.delivery.outcomes import receipt_for
from agents.documents import KINDS, TEMPLATE, Document, deletion_records
from agents.inbox.marks import Marking
from agents.inbox.rows import Inbox
from agents.providers.base import Provider
from agents.routing.admission_rules import Refusal
from agents.runtime.agent import tables_of
from agents.runtime.partition import Partition
from agents.runtime.simulator import Simulator
from agents.status.current import current_status
from agents.templates import compile_template
from agents.topology import Topology
from agents.unit_of_work import UnitOfWork
from agents.users.unsubscribe import read_link
from schemas import topics
from schemas.addresses import fingerprint
from schemas.controls import Order
from schemas.ids import hash_in_id, hash_in_key, hash_of
from schemas.inbox import Filter
from schemas.messages import AddressChange, Replay
from schemas.requests import decode_request
from schemas.settings import Settings
from schemas.stored import pack
from schemas.templates import parse_template
from schemas.times import Duration, epoch_ms
from tables import history
from tables.addresses import address_hash
from tables.store import prefix_end

NOON = "2027-01-13T12:00:00Z"
PUBLIC_URL = "https://belfry.test"
_KINDS = {kind.plural: kind for kind in KINDS}


def at(text):
    return epoch_ms(datetime.fromisoformat(text))


@cache  # Checking a template takes longer than most tests do.
def _template_records(template_id, source):
    compiled = compile_template(template_id, parse_template(tomllib.loads(source)))
    return Document(TEMPLATE, template_id, compiled.template).records()


@types.coroutine
def _pass(delay_ms):
    yield delay_ms


class Scripted(Provider):
    """`behaviour` takes a message and returns None to accept it, or a DeliveryError.

    Each call takes `takes_ms` on the world's clock.
    """

    def __init__(self, channel, platform=None, *, sends_receipts=False):
        self.channel, self.platform, self.sends_receipts = channel, platform, sends_receipts
        self.collapses = channel == "push"
        self.behaviour = lambda message: None
        self.takes_ms = 0
        self.calls, self.accepted = [], []

    def fail(self, *errors):
        """Answer the next calls with these, and accept the rest."""
        left = iter(errors)
        self.behaviour = lambda message: next(left, None)

    async def send(self, message):
        self.calls.append(message)
        if self.takes_ms:
            await _pass(self.takes_ms)
        if error := self.behaviour(message):
            raise error
        self.accepted.append(message)
        return f"id-{len(self.calls)}"

    async def close(self):
        pass


class World:
    """Also the call runner. Set `loses_outcomes` to crash between a call and its receipt."""

    reporting_late = False

    def __init__(
        self, settings=None, providers=None, partitions=3, start=NOON, public_url=PUBLIC_URL
    ):
        default = {channel: Scripted(channel) for channel in ("push", "sms", "email")}
        self.providers = default if providers is None else providers
        self.loses_outcomes = self.loses_marks = False
        self.agents = Topology(settings or Settings(), self.providers, self, public_url)
        self.faults = self.agents.group.faults
        self.simulator = Simulator(
            self.agents.agents, partitions, at(start), self.agents.controls, self.faults
        )
        self._partitions = partitions
        self._numbers = count()
        self._alarms = []
        self._seen = {}

    # What a provider's dispatcher needs of its runner.

    def now_ms(self):
        return self.simulator.now_ms

    monotonic_ms = now_ms

    def mark(self, marks, then):
        for partition, mark in [] if self.loses_marks else marks:
            self.post(topics.DELIVERY_RECEIPTS, partition, mark)
        then(not self.loses_marks)

    def spawn(self, work):
        with suppress(StopIteration):
            self.later(work.send(None), partial(self.spawn, work))

    def later(self, delay_ms, action):
        heapq.heappush(self._alarms, (self.now_ms() + delay_ms, next(self._numbers), action))

    def report(self, receipt):
        if not self.loses_outcomes:
            self.post(topics.DELIVERY_RECEIPTS, hash_in_id(receipt.delivery_id), receipt)

    # Time.

    def advance(self, duration):
        self.advance_to(self.now_ms() + Duration.parse(duration))

    def advance_to(self, when):
        until_ms = at(when) if isinstance(when, str) else when
        while True:
            alarm_ms = self._alarms[0][0] if self._alarms else until_ms + 1
            due_ms = min(alarm_ms, self.simulator.next_timer_ms or alarm_ms, until_ms)
            self.simulator.advance_to(due_ms)
            while self._alarms and self._alarms[0][0] <= due_ms:
                heapq.heappop(self._alarms)[2]()
            if due_ms >= until_ms:
                return

    def take_over(self, other):
        """Go on from another world's tables alone, as a restarted worker does."""
        for own, theirs in zip(self.simulator.partitions, other.simulator.partitions, strict=True):
            stores = {table.name: store for table, store in theirs.stores.items()}
            Partition.__init__(own, own.layout, own.number, self.faults)
            for table in tables_of(self.agents.agents):
                own.attach(table, stores[table.name])

    def expire(self, name):
        """As the table's retention would."""
        for partition in self.simulator.partitions:
            next(store for table, store in partition.stores.items() if table.name == name).wipe()

    # Input.

    def publish(self, topic, *values, partition=0, age=""):
        """`age` is how long ago they reached Kafka."""
        raws = (each if isinstance(each, bytes) else json.dumps(each).encode() for each in values)
        age_ms = Duration.parse(age) if age else 0
        self.simulator.publish(topic, *raws, partition=partition, age_ms=age_ms)

    def post(self, topic, hashed, value):
        self.simulator.publish(topic, pack(value), partition=hashed % self._partitions)

    def template(self, template_id, source):
        self._control(_template_records(template_id, source))

    def document(self, plural, document_id, source=""):
        """One of the `templates`, `layouts`, `brands` or `categories`, from TOML."""
        self._control(_KINDS[plural].read(document_id, tomllib.loads(source)).records())

    def delete_document(self, plural, document_id):
        self._control(deletion_records(_KINDS[plural], document_id))

    def order(self, action, target, name, rate=None):
        self._control(order_records(Order(action, target, name, rate), self.now_ms()))

    def update(self, user_id, type="profile", **fields):
        self.publish(topics.USER_UPDATES, {"type": type, "userId": user_id, **fields})

    def report_address(self, kind, address, at_ms=None, report_id=""):
        """As a provider's webhook would: a bounce, a complaint, a stop or a start. Or a lift."""
        at_ms = at_ms or self.now_ms()
        change = AddressChange(kind, fingerprint(address), at_ms, report_id=report_id)
        self.post(topics.ADDRESS_CHANGES, address_hash(change.fingerprint), change)

    def webhook(self, message, result, provider="sms"):
        receipt = receipt_for(
            message.delivery_id, message.attempt, provider, result, by_callback=True
        )
        self.post(topics.DELIVERY_RECEIPTS, hash_in_id(message.delivery_id), receipt)

    def cancel(self, notification_id):
        cancel = partial(self.agents.route.cancel, notification_id=notification_id)
        self.simulator.call(hash_in_id(notification_id), cancel)

    def unsubscribe(self, url):
        link = read_link(self.agents.controls.key_ring.for_links, url.rpartition("/")[2])
        self.simulator.call(
            hash_of(link.user_id), partial(self.agents.users.unsubscribe, link=link)
        )

    def replay(self, letter):
        letter_id = blake2b(json.dumps(letter).encode(), digest_size=16).digest()
        replay = Replay(
            letter_id, letter["topic"], letter["payload"].encode(), at(letter["at"]), letter["code"]
        )
        self.post(topics.REPLAYS, hash_in_key(letter_id), replay)

    def request(self, **fields):
        return {"idempotencyKey": f"key-{next(self._numbers)}", **fields}

    def submit(self, **fields):
        """As by HTTP: returns the notification's id, or raises the reason for refusing it."""
        request = decode_request(json.dumps(self.request(**fields)).encode())
        (verdict,) = self.simulator.call(
            hash_of(request.user_id),
            lambda batch: self.agents.route.submit(batch, [request]),
        )
        if isinstance(verdict, Refusal):
            raise verdict.error
        return verdict if isinstance(verdict, str) else verdict.pending.about.id

    def event(self, actor, **fields):
        """By default, `actor` likes the post `post_1` of the user `owner`."""
        return {
            "event_id": f"event-{next(self._numbers)}",
            "event_type": "like",
            "actor_id": actor,
            "actor_name": actor.title(),
            "target_user_id": "owner",
            "entity_type": "post",
            "entity_id": "post_1",
            "timestamp": self.now_ms(),
        } | fields

    def engage(self, *actors, **fields):
        for actor in actors:
            self.publish(topics.ENGAGEMENT_EVENTS, self.event(actor, **fields))

    # Output.

    def written(self, topic):
        """Every record so far of a public topic, parsed."""
        seen = self._seen.setdefault(topic, [])
        seen += map(json.loads, self.simulator.take(topic))
        return seen

    def statuses(self, **wanted):
        events = self.written(topics.NOTIFICATION_STATUS)
        return [event for event in events if wanted.items() <= event.items()]

    def status(self, notification_id):
        read = lambda batch: history.events_of(batch, notification_id)  # noqa: E731
        return current_status(self.simulator.call(hash_in_id(notification_id), read))

    def outcome(self, notification_id):
        current_status = self.status(notification_id)
        return current_status.status, current_status.reason

    def letters(self):
        return self.written(topics.DEAD_LETTERS)

    def user(self, user_id):
        return self.simulator.call(hash_of(user_id), lambda b: self.agents.users.find(b, user_id))

    def stored(self, *names):
        """The raw keys and values of the tables with these names, or of every table."""
        return [
            (table.name, key, value)
            for partition in self.simulator.partitions
            for table, store in partition.stores.items()
            if not names or table.name in names
            for key, value in store.scan(b"", prefix_end(b""), 10**9)
        ]

    def unfinished(self):
        return self.stored("pending", "deliveries", "digests")

    def with_inbox(self, user_id, use):
        dependencies = self.agents.dependencies
        return self.simulator.call(
            hash_of(user_id), lambda b: use(Inbox(UnitOfWork(dependencies, b), user_id))
        )

    def inbox(self, user_id="owner", **filters):
        page = self.with_inbox(user_id, lambda inbox: inbox.page(None, 1000, Filter(**filters)))
        return msgspec.to_builtins(page)

    def mark_inbox(self, user_id, action, *names):
        """As by `POST …/inbox/ACTION`. With no names it takes all. Returns the counts."""
        markings = [Marking(user_id, action, set(names) or None)]
        apply = partial(self.agents.inbox_marks.apply, markings=markings)
        return self.simulator.call(hash_of(user_id), apply)[0]

    def _control(self, records):
        for key, value in records:
            self.agents.controls.apply(key.encode(), value)
