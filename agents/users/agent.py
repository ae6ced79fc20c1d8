"""Keeps each user's profile, preferences and devices."""

from agents.runtime.agent import Lane
from agents.runtime.batch import Batch
from agents.unit_of_work import DeliveryAgent, UnitOfWork
from agents.users import addresses, consent, consent_log, profiles, updates
from agents.users.consent_log import Origin
from agents.users.unsubscribe import Link
from schemas.errors import Invalid, NotFound
from schemas.ids import key_for
from schemas.messages import AddressNews, ConsentCheck
from schemas.stored import unpacker
from schemas.topics import ADDRESS_NEWS, CONSENT_EVENTS, CONTROLS, ERASURES, USER_UPDATES
from schemas.users import UserUpdate, decode_update
from schemas.withdrawals import with_withdrawals, without_secrets
from tables.erasures import AWAITED
from tables.limits import RECENT_SENDS
from tables.notifications import DELIVERIES, DIGESTS, MARKS, PENDING, Mark
from tables.users import NOBODY, USERS, User


class Users(DeliveryAgent[UserUpdate]):
    source = USER_UPDATES
    tables = (USERS, PENDING, DIGESTS, DELIVERIES, MARKS, RECENT_SENDS, AWAITED)
    outputs = (*DeliveryAgent.outputs, CONTROLS, ERASURES, CONSENT_EVENTS)
    lane = Lane.URGENT

    def decode_all(self, values: list[bytes], /) -> list[UserUpdate]:
        items = []
        for raw in values:
            try:
                items.append(decode_update(raw))
            except Invalid as error:
                raise with_withdrawals(error, raw) from None
        return items

    def keys_of(self, items: list[UserUpdate]) -> list[str]:
        return [update.user_id for update in items]

    def on_records(self, batch: Batch, items: list[UserUpdate]) -> None:
        with UnitOfWork(self.dependencies, batch) as uow:
            uow.fetch_users(self.keys_of(items))
            for update, at_ms in zip(items, batch.arrivals_ms(), strict=True):
                try:
                    updates.apply(uow, update, at_ms)
                except updates.PartlyApplied as error:
                    updates.report(uow, update.user_id, at_ms, str(error))

    def on_invalid(self, batch: Batch, raw: bytes, error: Invalid) -> bytes:
        return without_secrets(raw)

    def update(self, batch: Batch, items: list[tuple[UserUpdate, Origin]]) -> list[User | Invalid]:
        """Apply updates that came by HTTP, as made just now. Each gives its user, or its error."""
        results: list[User | Invalid] = []
        with UnitOfWork(self.dependencies, batch) as uow:
            uow.fetch_users(update.user_id for update, _ in items)
            for update, origin in items:
                try:
                    results.append(updates.apply(uow, update, batch.now_ms, origin))
                except updates.PartlyApplied as error:
                    results.append(error)
        return results

    def unsubscribe(
        self, batch: Batch, link: Link, category: str | None = None, source: str = "one-click"
    ) -> User:
        with UnitOfWork(self.dependencies, batch) as uow:
            return updates.unsubscribe(uow, link, category or link.category, source)

    def resubscribe(self, batch: Batch, link: Link, category: str) -> User:
        with UnitOfWork(self.dependencies, batch) as uow:
            return updates.resubscribe(uow, link, category)

    def find_or_nobody(self, batch: Batch, user_id: str) -> User:
        return batch.get(USERS, key_for(user_id)) or NOBODY

    def find(self, batch: Batch, user_id: str) -> User:
        user = batch.get(USERS, key_for(user_id))
        if not user or user.erased:
            raise NotFound("no such user", "userId")
        return user


class AddressUpdates(DeliveryAgent[AddressNews | ConsentCheck]):
    """Copies what the address table says into the profiles that hold each address."""

    source = ADDRESS_NEWS
    tables = (USERS, MARKS)
    outputs = (*DeliveryAgent.outputs, ADDRESS_NEWS, CONSENT_EVENTS)
    lane = Lane.URGENT
    decode_all = staticmethod(unpacker(AddressNews, ConsentCheck))

    def on_records(self, batch: Batch, items: list[AddressNews | ConsentCheck]) -> None:
        with UnitOfWork(self.dependencies, batch) as uow:
            uow.fetch_users(each.user_id for each in items if isinstance(each, AddressNews))
            for item in items:
                if isinstance(item, ConsentCheck):
                    _ask_holder(uow, item)
                elif item.user_id:
                    _tell_holder(uow, item)
                elif item.kind != "usable":
                    batch.put(MARKS, item.fingerprint, Mark("suppressed"))
                elif item.unsubscribed:
                    batch.put(MARKS, item.fingerprint, Mark("unsubscribed"))
                else:
                    batch.delete(MARKS, item.fingerprint)

    def on_invalid(self, batch: Batch, raw: bytes, error: Invalid) -> bytes:
        return b""  # It may carry a message with a secret in it.


def _ask_holder(uow: UnitOfWork, check: ConsentCheck) -> None:
    """Only their own choices count. The router has applied the categories' defaults."""
    delivery, user = check.delivery, uow.user(check.user_ids.pop()) or NOBODY
    delivery.unsubscribed = bool(consent.refusal(user, delivery.about, delivery.channel, {}))
    addresses.pass_on(uow.batch, check)


def _tell_holder(uow: UnitOfWork, news: AddressNews) -> None:
    if not (user := uow.user(news.user_id)) or user.erased:
        return
    profiles.apply_news(user, news)
    if cause := news.cause:
        channel = profiles.channel_of(user, news.fingerprint)
        change = consent_log.of_address(cause, news, channel)
        updates.record(uow.batch, news.user_id, user, [change])
    uow.save_user(news.user_id, user)
