"""Turns the `kafka` settings into every client's options."""

import re
import ssl
from functools import cache
from typing import Any

from agents.runtime.kafka.bearer_tokens import tokens_for
from agents.runtime.kafka.internals.login import renew_logins
from agents.runtime.kafka.library_log import relay_warnings
from schemas.errors import Unavailable
from schemas.settings import KafkaSettings

_SERVER = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?")


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    tokens = tokens_for(settings)
    if not tokens and (settings.oauth_token_url or settings.oauth_client_id):
        raise Unavailable('The OAuth settings need kafka.sasl_mechanism = "OAUTHBEARER"')
    protocol = settings.security_protocol or ("sasl_ssl" if tokens else _implied_protocol(settings))
    encrypted, logs_in = protocol.endswith("ssl"), protocol.startswith("sasl")
    if logs_in and not (tokens or (settings.username and settings.password)):
        raise Unavailable(f"{protocol} needs the settings kafka.username and kafka.password")
    if settings.key_file and not settings.cert_file:
        raise Unavailable("kafka.key_file needs the setting kafka.cert_file")
    files = settings.ca_file, settings.cert_file, settings.key_file
    relay_warnings()
    if logs_in:
        renew_logins()
    return {
        "bootstrap_servers": _servers(settings.bootstrap),
        "client_id": settings.group,
        "security_protocol": protocol.upper(),
        "ssl_context": _tls(*files) if encrypted else None,
        "sasl_mechanism": "OAUTHBEARER" if tokens else settings.sasl_mechanism,
        "sasl_oauth_token_provider": tokens,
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
