"""Turns what a provider says of an address into a change for the address table."""

from agents.providers.base import AddressReport
from schemas.addresses import fingerprint
from schemas.ids import key_for
from schemas.messages import AddressChange


def change_for(report: AddressReport, provider: str, heard_ms: int) -> AddressChange:
    """The report's address must be in its clean form."""
    at_ms = min(report.at_ms or heard_ms, heard_ms)
    change = AddressChange(report.event, fingerprint(report.address), at_ms, report_id=report.id)
    if report.event in ("unsubscribe", "resubscribe"):
        # Each list counts as one more user, who can undo no unsubscribe but their own.
        change.user_key, change.by_provider = key_for(f"\n{provider}\n{report.mailing_list}"), True
    return change
