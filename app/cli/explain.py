"""`belfry explain`"""

from typing import TYPE_CHECKING, Any

import click

from schemas.errors import BelfryError

if TYPE_CHECKING:
    from app.explain.lookup import Get


@click.command()
@click.argument("notification_id", metavar="[ID]", required=False)
@click.option("--user", metavar="ID", help="This user's profile, choices and latest notifications.")
@click.option("--address", help="Who has this email address, phone number or device token.")
@click.option("--key", help="What was sent with this idempotency key. It can go with --user.")
@click.option(
    "--limit",
    type=click.IntRange(1, 500),
    default=10,
    show_default=True,
    help="Notifications to show.",
)
def explain(
    notification_id: str | None, user: str | None, address: str | None, key: str | None, limit: int
) -> None:
    """Say what happened to a notification, and why. It exits with 1 if it finds nothing."""
    import asyncio

    from app.cli.api import Api, ApiError

    if sum(map(bool, (notification_id, address, user or key))) != 1:
        raise click.UsageError("Give one of a notification's ID, --user, --address or --key.")
    api = Api()

    async def get(path: str) -> Any:
        try:
            return api.request("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def run() -> bool:
        if notification_id:
            text, is_known = await _by_id(get, notification_id.strip())
        else:
            text, is_known = await _search(get, user or "", address or "", key or "", limit)
        if not is_known and await get("/v1/templates") is None:
            raise BelfryError(f"{api.url} keeps no history. Check BELFRY_URL and delivery.enabled.")
        click.echo(text)
        return is_known

    if not asyncio.run(run()):
        raise SystemExit(1)


async def _by_id(get: Get, text: str) -> tuple[str, bool]:
    from app.explain.lookup import as_id, notification
    from app.explain.text import story_text

    if not (notification_id := as_id(text)):
        raise click.UsageError(
            "A notification's ID is 26 letters and digits. Try --user, --address or --key."
        )
    if story := await notification(get, notification_id):
        return story_text(story), True
    return f"No notification of the last 30 days has the id {notification_id}.", False


async def _search(get: Get, user: str, address: str, key: str, limit: int) -> tuple[str, bool]:
    from app.explain import lookup
    from app.explain.text import finding_text

    if address:
        findings = await lookup.address(get, address, limit)
    elif user:
        findings = [await lookup.user(get, user, limit, key=key)]
    else:
        findings = [await lookup.key(get, key, limit)]
    return "\n\n".join(map(finding_text, findings)), findings[0].is_known
