"""Knows who holds each address, and which addresses nothing may be sent to."""

from itertools import islice
from typing import cast

from msgspec.structs import replace

from agents.channels import channel_topics, queue_of
from agents.routing import limits
from agents.runtime.agent import Agent, Lane
from agents.runtime.batch import Batch
from agents.users import consent_log
from schemas.addresses import SuppressionReason
from schemas.consent import Change
from schemas.deliveries import Delivery
from schemas.errors import Invalid
from schemas.ids import hash_in_id, hash_of, key_for
from schemas.messages import AddressChange, AddressNews, ConsentCheck
from schemas.requests import user_id_for
from schemas.stored import unpacker
from schemas.topics import ADDRESS_CHANGES, ADDRESS_NEWS, CONSENT_EVENTS
from tables.addresses import ADDRESSES, HOLDERS, REPORTS_KEPT, Address, Holder
from tables.limits import RECENT_SENDS

# Each costs a commit, and thousands may share a placeholder address.
_MOST_ASKED = 20


class Addresses(Agent[AddressChange]):
    source = ADDRESS_CHANGES
    tables = (ADDRESSES, HOLDERS, RECENT_SENDS)
    outputs = (ADDRESS_NEWS, CONSENT_EVENTS, *channel_topics())
    lane = Lane.URGENT
    batch_size = 1000
    decode_all = staticmethod(unpacker(AddressChange))

    def on_records(self, batch: Batch, items: list[AddressChange]) -> None:
        known = batch.load(ADDRESSES, {change.fingerprint for change in items})
        for change in items:
            self.apply(batch, change, known.setdefault(change.fingerprint, Address()))

    def on_invalid(self, batch: Batch, raw: bytes, error: Invalid) -> bytes:
        return b""  # It may carry a message with a secret in it.

    def find(self, batch: Batch, fingerprint: bytes) -> tuple[Address, list[str]]:
        """The address, and the users who hold it."""
        address = batch.get(ADDRESSES, fingerprint) or Address()
        if address.sole_holder:
            return address, [address.sole_holder[0]]
        return address, [holder.user_id for _, holder in batch.scan(HOLDERS, fingerprint)]

    def apply(self, batch: Batch, change: AddressChange, address: Address) -> None:
        key, user_id = change.fingerprint, change.user_id
        if report_id := change.report_id:
            if report_id in address.reports:
                return
            address.reports = (*address.reports, report_id)[-REPORTS_KEPT:]
            batch.put(ADDRESSES, key, address)
        match change.kind:
            case "check":
                delivery = change.delivery
                assert delivery
                delivery.suppressed = address.suppression is not None
                delivery.unsubscribed = bool(address.unsubscribed_by)
                if (limit := delivery.limit) and not delivery.suppressed:
                    wait_ms = limits.charge(batch, key, delivery.about, limit, change.at_ms)
                    delivery.over_limit = wait_ms > 0
                pass_on(batch, ConsentCheck(delivery, _holders_to_ask(batch, key, delivery)))
            case "claim":
                batch.put(HOLDERS, key + key_for(user_id), Holder(user_id))
                batch.post(ADDRESS_NEWS, hash_of(user_id), _news(user_id, change, address))
            case "release" if address.sole_holder:
                if address.sole_holder[0] == user_id:
                    address.sole_holder = None
                    batch.delete(ADDRESSES, key)
            case "release":
                batch.delete(HOLDERS, key + key_for(user_id))
            case "take":
                self._take(batch, change, address)
            case "evict":
                if address.sole_holder:
                    self._take(batch, change, address)
                    self.apply(batch, replace(change, kind="release"), address)
            case "start":  # Replying START undoes a STOP, and nothing else.
                if address.suppression in (None, "stop"):
                    self._decide(batch, change, address, None)
            case "lift":
                self._decide(batch, change, address, None)
                self._set_unsubscribers(batch, change, address, ())
            case "resubscribe" if change.by_provider and change.at_ms < address.unsubscribed_ms:
                pass
            case "unsubscribe" | "resubscribe":
                if change.by_provider and change.kind == "unsubscribe":
                    address.unsubscribed_ms = max(address.unsubscribed_ms, change.at_ms)
                    batch.put(ADDRESSES, key, address)
                own = (change.user_key or key_for(user_id),)
                others = tuple(each for each in address.unsubscribed_by if each not in own)
                everyone = others + own if change.kind == "unsubscribe" else others
                self._set_unsubscribers(batch, change, address, everyone[-REPORTS_KEPT:])
            case reason:
                self._decide(batch, change, address, reason)
        if change.address or address.text:
            _keep_text(batch, change, address)

    def _take(self, batch: Batch, change: AddressChange, address: Address) -> None:
        """Give a device token to whoever registered it last, and tell the other to drop it."""
        newcomer = (change.user_id, change.at_ms)
        holder = address.sole_holder or newcomer
        loser, winner = (newcomer, holder) if holder[1] > change.at_ms else (holder, newcomer)
        if loser[0] != winner[0]:
            news = AddressNews(loser[0], change.fingerprint, "taken", winner[1])
            batch.post(ADDRESS_NEWS, hash_of(news.user_id), news)
        address.sole_holder = winner
        batch.put(ADDRESSES, change.fingerprint, address)

    def _decide(
        self, batch: Batch, change: AddressChange, address: Address, to: SuppressionReason | None
    ) -> None:
        if change.at_ms < address.decided_ms:
            return
        was, address.suppression, address.decided_ms = address.suppression, to, change.at_ms
        batch.put(ADDRESSES, change.fingerprint, address)
        if was != to:
            # A list of old bounces may have millions, and a backlog that it misses only bounces.
            is_listed_bounce = to == "bounce" and (change.address or change.is_restored)
            _announce(batch, change, address, widely=not is_listed_bounce)

    def _set_unsubscribers(
        self, batch: Batch, change: AddressChange, address: Address, user_keys: tuple[bytes, ...]
    ) -> None:
        was, address.unsubscribed_by = address.unsubscribed_by, user_keys
        if was != user_keys:
            batch.put(ADDRESSES, change.fingerprint, address)
        if bool(was) != bool(user_keys):
            _announce(batch, change, address, widely=True)


def pass_on(batch: Batch, check: ConsentCheck) -> None:
    """Post it to the next user who has a say, or else its delivery to the sender."""
    delivery = check.delivery
    if check.user_ids and not (delivery.suppressed or delivery.unsubscribed):
        batch.post(ADDRESS_NEWS, hash_of(check.user_ids[-1]), check)
    else:
        batch.post(queue_of(delivery), hash_in_id(delivery.id), delivery)


def _holders_to_ask(batch: Batch, fingerprint: bytes, delivery: Delivery) -> list[str]:
    if not (delivery.direct and delivery.about.priority == "marketing"):
        return []
    user_ids = [each.user_id for _, each in islice(batch.scan(HOLDERS, fingerprint), _MOST_ASKED)]
    return [] if delivery.about.user_id in user_ids else user_ids


def _keep_text(batch: Batch, change: AddressChange, address: Address) -> None:
    """Only while it is on the list. Its holder's erasure releases it, and leaves only the hash."""
    is_kept = change.kind != "release" and (address.suppression or address.unsubscribed_by)
    if (text := (change.address or address.text) if is_kept else "") != address.text:
        address.text = text
        batch.put(ADDRESSES, change.fingerprint, address)


def _announce(batch: Batch, change: AddressChange, address: Address, *, widely: bool) -> None:
    """Tell the address's holders of its new state, and with `widely` every partition too."""
    is_new_consent = change.kind in consent_log.OF_ADDRESSES and not change.is_restored
    cause = cast(Change, change.kind) if is_new_consent else None
    holders = [holder.user_id for _, holder in batch.scan(HOLDERS, change.fingerprint)]
    for user_id in holders:
        news = _news(user_id, change, address)
        news.cause = None if change.is_recorded and user_id == change.user_id else cause
        batch.post(ADDRESS_NEWS, hash_of(user_id), news)
    own_id = user_id_for(change.fingerprint)
    if cause and not holders and not (change.is_recorded and own_id == change.user_id):
        noted = consent_log.of_address(cause, _news("", change, address), None)
        noted.at_ms, noted.number = batch.now_ms, change.at_ms  # No user numbers these.
        batch.send(CONSENT_EVENTS, own_id, consent_log.events(own_id, [noted])[0])
    if widely:  # Marketing that was addressed by `to` may be in any partition's backlog.
        for number in range(batch.layout.partitions):
            batch.post(ADDRESS_NEWS, number, _news("", change, address))


def _news(user_id: str, change: AddressChange, address: Address) -> AddressNews:
    unsubscribed = bool(address.unsubscribed_by)
    kind = address.suppression or "usable"
    news = AddressNews(user_id, change.fingerprint, kind, change.at_ms, unsubscribed)
    news.by_operator, news.by_provider = bool(change.address), change.by_provider
    return news
