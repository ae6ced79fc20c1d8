"""`belfry suppressions`"""

from typing import TYPE_CHECKING

import click

from app.words import plain

if TYPE_CHECKING:
    from app.explain.lookup import Address


@click.group()
def suppressions() -> None:
    """Addresses that get nothing, after a bounce, a complaint or a STOP reply."""


@suppressions.command()
@click.argument("address")
def show(address: str) -> None:
    """Say whether an email address or a phone number is suppressed, and why."""

    found = _look_up(address)
    holders = f" It is held by {', '.join(found.user_ids)}." if found.user_ids else ""
    click.echo(plain(f"{found.address} is {found.state}.{holders}"))


@suppressions.command()
@click.argument("address")
def lift(address: str) -> None:
    """Send to an address again. What was suppressed meanwhile is not sent."""
    from app.cli.api import Api
    from app.explain.lookup import address_path

    found = _look_up(address)
    if not found.is_blocked:
        click.echo(f"{found.address} is not suppressed.")
        return
    Api().request("DELETE", address_path("suppressions", address))
    click.echo(f"Lifted. {found.address} was {found.state}.")
    if found.reason == "stop":
        click.echo("The provider or carrier may go on blocking it until its owner replies START.")


def _look_up(address: str) -> Address:
    import msgspec

    from app.cli.api import Api
    from app.explain.lookup import Address, address_path

    return msgspec.convert(Api().request("GET", address_path("addresses", address)), Address)
