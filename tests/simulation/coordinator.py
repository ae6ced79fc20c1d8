"""The in-memory broker's one consumer group, with Kafka's classic protocol."""

import asyncio
from itertools import count

from agents.runtime.kafka.errors import OtherProtocol, Refused

ILLEGAL_GENERATION, UNKNOWN_MEMBER_ID, REBALANCE_IN_PROGRESS = 22, 25, 27


class Coordinator:
    def __init__(self, context):
        self.generation = 0
        self._context, self._protocol, self._ids = context, None, count()
        self._expiries = {}
        """By member, the timer that removes it unless it is heard from."""
        self._timeouts_s, self._followers = {}, {}
        self._joining, self._syncing, self._assignments = {}, {}, None
        self._is_rebalancing = False

    def check(self, member):
        """A commit that names no generation and no member is taken on trust, as Kafka does."""
        if (member.generation, member.id) != (-1, ""):
            self._check(member.id, member.generation)

    def join(self, member_id, protocol, metadata, timeout_s):
        """The member's id, the generation and, for the leader, everyone's metadata."""
        if self._expiries and protocol != self._protocol:
            raise OtherProtocol
        if member_id not in self._expiries:
            member_id = f"member-{next(self._ids)}"
        self._protocol, self._timeouts_s[member_id] = protocol, timeout_s
        self._hear(member_id)
        if self._assignments and self._followers.get(member_id) == metadata:
            return member_id, self.generation, None  # It has nothing new to say.
        self._joining[member_id] = metadata, (reply := asyncio.get_running_loop().create_future())
        self._rebalance()
        return reply

    def sync(self, member_id, generation, assignments):
        self.heartbeat(member_id, generation)
        self._syncing[member_id] = reply = asyncio.get_running_loop().create_future()
        self._assignments = assignments or self._assignments
        while self._assignments and self._syncing:
            waiter, waiting = self._syncing.popitem()
            waiting.set_result(self._assignments[waiter])
        return reply

    def heartbeat(self, member_id, generation):
        self._check(member_id, generation)
        self._hear(member_id)
        if self._is_rebalancing:
            raise Refused(REBALANCE_IN_PROGRESS, "the group")

    def leave(self, member_id):
        if expiry := self._expiries.pop(member_id, None):
            expiry.cancel()
            self._joining.pop(member_id, None)
            self._rebalance()

    def _check(self, member_id, generation):
        if member_id not in self._expiries:
            raise Refused(UNKNOWN_MEMBER_ID, "the group")
        if generation != self.generation:
            raise Refused(ILLEGAL_GENERATION, "the group")

    def _hear(self, member_id):
        if expiry := self._expiries.get(member_id):
            expiry.cancel()
        self._expiries[member_id] = asyncio.get_running_loop().call_later(
            self._timeouts_s[member_id], self._expire, member_id, context=self._context
        )

    def _expire(self, member_id):
        (self._hear if member_id in self._joining else self.leave)(member_id)

    def _rebalance(self):
        self._is_rebalancing, self._assignments = True, None
        while self._syncing:
            self._syncing.popitem()[1].set_exception(Refused(REBALANCE_IN_PROGRESS, "the group"))
        if self._joining and self._joining.keys() == self._expiries.keys():
            joined = {member: self._joining[member] for member in self._expiries}  # Oldest first.
            self._joining, self._is_rebalancing = {}, False
            self.generation += 1
            metadata = {member_id: each[0] for member_id, each in joined.items()}
            self._followers = dict(list(metadata.items())[1:])
            for rank, (member_id, (_, reply)) in enumerate(joined.items()):
                self._hear(member_id)
                reply.set_result((member_id, self.generation, None if rank else metadata))
