"""Decides where a URL that a stranger chose may lead, by the addresses of its host."""

import asyncio
import socket
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from time import monotonic

from agents.providers.base import DeliveryError, RetryLater, Undeliverable

_KEEP_S = 30
_HOSTS_REMEMBERED = 10_000
# The event loop has so few threads for lookups that one silent name server would stall them all.
_LOOKUPS_AT_ONCE = 64
_GLOBAL_UNICAST, _NAT64 = ip_network("2000::/3"), ip_network("64:ff9b::/96")
_AZURE_PLATFORM = IPv4Address("168.63.129.16")  # Public by its range, but local to each machine.


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and address != _AZURE_PLATFORM
    if address.ipv4_mapped or address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    return address.is_global and address in _GLOBAL_UNICAST


class GuardedResolver:
    """Callers connect to what it returns, and never to the name, whose answer may have changed."""

    def __init__(self, *, allow_private: bool) -> None:
        self._allow_private = allow_private
        self._threads = ThreadPoolExecutor(_LOOKUPS_AT_ONCE, "resolver")
        self._known = OrderedDict[str, tuple[float, list[str]]]()
        self._lookups: dict[str, asyncio.Task[list[str] | DeliveryError]] = {}

    def known(self, host: str) -> list[str]:
        """Its `addresses`, or none if that would take a lookup."""
        until, addresses = self._known.get(host, (0, []))
        return addresses if monotonic() < until else []

    async def addresses(self, host: str, within_s: float) -> list[str]:
        """IPv4 first. The list is shared, so a caller may move one that failed to its end.

        Raises:
            Undeliverable: if any of them is not public.
            RetryLater: if there is no answer.
        """
        if addresses := self.known(host):
            return addresses
        if not (lookup := self._lookups.get(host)):
            lookup = self._lookups[host] = asyncio.create_task(self._look_up(host))
        await asyncio.wait([lookup], timeout=within_s)
        answer = lookup.result() if lookup.done() else RetryLater("dns_timeout")
        if isinstance(answer, DeliveryError):
            raise type(answer)(answer.code)
        return answer

    def close(self) -> None:
        for lookup in self._lookups.values():
            lookup.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _look_up(self, host: str) -> list[str] | DeliveryError:
        """A number goes to the resolver too, so that `2130706433` is judged as `127.0.0.1`."""
        try:
            found = await asyncio.get_running_loop().run_in_executor(
                self._threads, socket.getaddrinfo, host, None, socket.AF_UNSPEC, socket.SOCK_STREAM
            )
        except OSError, UnicodeError:
            return RetryLater("dns_failed")
        finally:
            del self._lookups[host]
        addresses = dict.fromkeys(ip_address(where[0]) for *_, where in found)
        if not (self._allow_private or all(map(is_public, addresses))):
            return Undeliverable("private_address")
        in_order = [str(each) for each in sorted(addresses, key=lambda each: each.version)]
        self._known[host] = monotonic() + _KEEP_S, in_order
        self._known.move_to_end(host)
        if len(self._known) > _HOSTS_REMEMBERED:
            self._known.popitem(last=False)
        return in_order
