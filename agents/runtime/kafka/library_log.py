"""Passes aiokafka's warnings on to our log, with the causes of failed connections in plain words.

aiokafka raises only "Unable to bootstrap". The cause is in its log and nowhere else.
"""

import logging
import ssl

from aiokafka import errors

log = logging.getLogger(__name__)

_REPEAT_AFTER_S = 30
_ROUTINE = (
    "is rebalancing",
    "password in the clear",  # `belfry doctor` warns of it.
    "GroupCoordinatorNotAvailable",  # A new cluster says so, and the client asks again.
)


def _cause(error: BaseException) -> str:
    match error.__cause__ or error:
        case ssl.SSLCertVerificationError(verify_message=problem):
            return (
                f"its certificate is not trusted ({problem}). "
                "Check kafka.ca_file, and the host in kafka.bootstrap."
            )
        case ssl.SSLError(reason=str(reason)) if "CERTIFICATE" in reason or "UNKNOWN_CA" in reason:
            return (
                f"it wants a client certificate that it trusts ({reason}). "
                "Check kafka.cert_file and kafka.key_file."
            )
        case errors.SaslAuthenticationFailed():
            return "it refused kafka.username and kafka.password."
        case errors.UnsupportedSaslMechanismError():
            return "it does not offer this kafka.sasl_mechanism."
        case errors.IllegalSaslStateError():
            return "it takes no username or password on this port. Check kafka.security_protocol."
        case ssl.SSLError() | EOFError() | ConnectionResetError() | BrokenPipeError():
            return (
                "it hung up. If it is running, check kafka.security_protocol, "
                "and whether it wants a login (kafka.username) or a certificate (kafka.cert_file)."
            )
        case TimeoutError():
            return "it does not answer."
        case ConnectionRefusedError():
            return "nothing is listening there."
    return str(error) or type(error).__name__


class _Relay(logging.Handler):
    """It logs each line at most twice a minute, since every connection repeats it."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(record.args, tuple):
            record.args = tuple(_cause(a) if isinstance(a, Exception) else a for a in record.args)
        line, since = record.getMessage(), record.created - _REPEAT_AFTER_S
        self._logged_at = {known: at for known, at in self._logged_at.items() if at > since}
        if line not in self._logged_at and not any(text in line for text in _ROUTINE):
            self._logged_at[line] = record.created
            log.warning("Kafka client: %s", line)


_RELAY = _Relay()


def _is_not_abandoned_request(record: logging.LogRecord) -> bool:
    """asyncio logs each request that fails after its caller has timed out and said so."""
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, errors.KafkaError) and "shielded future" in record.getMessage())


def relay_warnings() -> None:
    logging.getLogger("asyncio").addFilter(_is_not_abandoned_request)
    library = logging.getLogger("aiokafka")
    library.addHandler(_RELAY)
    library.setLevel(logging.WARNING)  # At lower levels it logs requests, passwords and all.
    library.propagate = False
