"""Turns the `kafka` settings into every client's options, and explains failed connections."""

import logging
import re
import ssl
from functools import cache
from typing import Any

from aiokafka import errors

from schemas.errors import Unavailable
from schemas.settings import KafkaSettings

log = logging.getLogger(__name__)

_SERVER = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?")
_REPEAT_AFTER_S = 30


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    protocol = settings.security_protocol or _implied_protocol(settings)
    encrypted, logs_in = protocol.endswith("ssl"), protocol.startswith("sasl")
    if logs_in and not (settings.username and settings.password):
        raise Unavailable(f"{protocol} needs the settings kafka.username and kafka.password")
    if settings.key_file and not settings.cert_file:
        raise Unavailable("kafka.key_file needs the setting kafka.cert_file")
    files = settings.ca_file, settings.cert_file, settings.key_file
    _EXPLAINER.listen()
    return {
        "bootstrap_servers": _servers(settings.bootstrap),
        "client_id": settings.group,
        "security_protocol": protocol.upper(),
        "ssl_context": _tls(*files) if encrypted else None,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.username,
        "sasl_plain_password": settings.password and settings.password.reveal(),
    }


def _servers(bootstrap: str) -> list[str]:
    servers = bootstrap.replace(",", " ").split()
    if not (servers and all(map(_SERVER.fullmatch, servers))):
        # Without the value, which may be a URL with a password in it.
        raise Unavailable(
            "kafka.bootstrap must be HOST:PORT, or several with commas between. "
            "A prefix such as SASL_SSL:// belongs in kafka.security_protocol."
        )
    return servers


def _implied_protocol(settings: KafkaSettings) -> str:
    # A password crosses the network in the clear only if someone asks for that by name.
    if settings.username or settings.password:
        return "sasl_ssl"
    return "ssl" if settings.ca_file or settings.cert_file else "plaintext"


@cache
def _tls(ca_file: str | None, cert_file: str | None, key_file: str | None) -> ssl.SSLContext:
    setting, content = "kafka.ca_file", "a certificate"
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if cert_file:
            setting = "kafka.cert_file and kafka.key_file"
            content = "a certificate and its own unencrypted key"
            context.load_cert_chain(cert_file, key_file, password="")
    except ssl.SSLError:
        raise Unavailable(f"Cannot load {setting}: expected {content}, in PEM form") from None
    except OSError as error:
        raise Unavailable(f"Cannot load {setting}: {error.strerror}") from None
    return context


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
    return str(error)


class _Explainer(logging.Handler):
    """aiokafka raises only "Unable to bootstrap". The cause is in its log and nowhere else.

    This takes that log, and passes on only why connections fail, in our words and seldom.
    """

    def __init__(self) -> None:
        super().__init__()
        self._said_at: dict[str, float] = {}

    def listen(self) -> None:
        library = logging.getLogger("aiokafka")
        library.addHandler(self)
        library.setLevel(logging.WARNING)  # At lower levels it logs requests, passwords and all.
        library.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        match record.funcName, record.args:
            case "bootstrap", (host, port, BaseException() as error):
                line = f"Cannot connect to Kafka at {host}:{port}: {_cause(error)}"
            case "_get_conn", (node, BaseException() as error):
                line = f"Cannot connect to broker {node} at its advertised address: {_cause(error)}"
            case _:
                return
        since = record.created - _REPEAT_AFTER_S
        self._said_at = {said: at for said, at in self._said_at.items() if at > since}
        if line not in self._said_at:
            self._said_at[line] = record.created
            log.warning(line)


_EXPLAINER = _Explainer()
