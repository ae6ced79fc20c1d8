"""Keeps each user's profile, preferences and devices."""

from agents.runtime.agent import Lane
from agents.runtime.batch import Batch
from agents.unit_of_work import DeliveryAgent, UnitOfWork
from agents.users import consent_log, profiles, updates
from agents.users.consent_log import Origin
from agents.users.unsubscribe import Link
from schemas.errors import Invalid, NotFound
from schemas.ids import key_for
from schemas.messages import AddressNews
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


class AddressUpdates(DeliveryAgent[AddressNews]):
    """Copies what the address table says into the profiles that hold each address."""

    source = ADDRESS_NEWS
    tables = (USERS, MARKS)
    outputs = (*DeliveryAgent.outputs, CONSENT_EVENTS)
    lane = Lane.URGENT
    decode_all = staticmethod(unpacker(AddressNews))

    def on_records(self, batch: Batch, items: list[AddressNews]) -> None:
        with UnitOfWork(self.dependencies, batch) as uow:
            uow.fetch_users(news.user_id for news in items)
            for news in items:
                if not news.user_id and news.kind in ("stop", "complaint"):
                    batch.put(MARKS, news.fingerprint, Mark("suppressed"))
                elif not news.user_id and news.unsubscribed:
                    batch.put(MARKS, news.fingerprint, Mark("unsubscribed"))
                elif not news.user_id:
                    batch.delete(MARKS, news.fingerprint)
                elif (user := uow.user(news.user_id)) and not user.erased:
                    profiles.apply_news(user, news)
                    if news.cause:
                        channel = profiles.channel_of(user, news.fingerprint)
                        change = consent_log.of_address(
                            news.cause, news.at_ms, channel, by_operator=news.by_operator
                        )
                        updates.record(batch, news.user_id, user, [change])
                    uow.save_user(news.user_id, user)
