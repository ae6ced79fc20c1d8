"""Passes on dead letters that their topic refused, once it takes them."""

from agents.runtime.agent import Agent
from agents.runtime.batch import NO_HEADERS, Batch
from schemas.messages import HeldLetter
from schemas.stored import unpacker
from schemas.topics import DEAD_LETTERS, HELD_LETTERS


class HeldLetters(Agent[HeldLetter]):
    source = HELD_LETTERS
    outputs = (DEAD_LETTERS,)
    batch_size = 100
    decode_all = staticmethod(unpacker(HeldLetter))

    def on_records(self, batch: Batch, items: list[HeldLetter]) -> None:
        batch.may_hold_letters = False  # So this agent is the one that waits.
        number = batch.partition % batch.layout.counts[DEAD_LETTERS]
        batch.outbox[DEAD_LETTERS, number] += [(each.key, each.value, NO_HEADERS) for each in items]
