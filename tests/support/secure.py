"""One real broker with a listener for each way of connecting, and ACLs.

`bootstrap` is a plaintext listener for the test itself, where everything is allowed.
"""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from confluent_kafka import admin
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from app.broker.server import EmbeddedBroker
from tests.support.broker import free_port
from tests.support.fakes.keys import pem

USER, PASSWORD = "belfry", "correct, horse=battery staple"
PROTOCOLS = {"tls": "SSL", "mtls": "SSL", "login": "SASL_SSL", "clear": "SASL_PLAINTEXT"}
_MODULES = "org.apache.kafka.common.security"


class Authority:
    def __init__(self, directory, name):
        self._directory, self._name = directory, name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = self._sign(name, self._key, is_authority=True)

    def issue(self, name, days=1):
        """The settings for a certificate that is valid for 127.0.0.1, and for its key."""
        key, key_file = ec.generate_private_key(ec.SECP256R1()), self._path(name, "key")
        key_file.write_text(pem(key))
        return {"cert_file": self._sign(name, key, days=days), "key_file": str(key_file)}

    def _path(self, name, suffix):
        return self._directory / f"{self._name}-{name}.{suffix}"

    def _sign(self, name, key, days=1, is_authority=False):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (self._name, name))
        end = datetime.now(UTC) + timedelta(days)
        valid = end - timedelta(2), end
        loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        usage = x509.KeyUsage(True, *[False] * 4, is_authority, *[False] * 3)
        signed = (
            x509.CertificateBuilder(
                issuer, subject, key.public_key(), x509.random_serial_number(), *valid
            )
            .add_extension(x509.BasicConstraints(is_authority, None), True)
            .add_extension(usage, True)
            .add_extension(loopback, False)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(signer, False)
            .sign(self._key, hashes.SHA256())
        )
        self._path(name, "pem").write_bytes(signed.public_bytes(Encoding.PEM))
        return str(self._path(name, "pem"))


class SecureBroker(EmbeddedBroker):
    def __init__(self, directory):
        self.authority = Authority(directory, "authority")
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in PROTOCOLS}
        bootstrap, controller = (f"127.0.0.1:{free_port()}" for _ in range(2))
        listeners = self.addresses | {"plaintext": bootstrap, "controller": controller}
        keystore = directory / "keystore.pem"
        own = self.authority.issue("broker").values()
        keystore.write_text("".join((directory / path).read_text() for path in own))
        properties = {
            "listeners": ",".join(f"{n.upper()}://{at}" for n, at in listeners.items()),
            "listener.security.protocol.map": ",".join(
                f"{name.upper()}:{PROTOCOLS.get(name, 'PLAINTEXT')}" for name in listeners
            ),
            "controller.quorum.voters": f"1@{controller}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(keystore),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.file,
            "listener.name.mtls.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/,DEFAULT",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        plain = f'{_MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        scram = f"{_MODULES}.scram.ScramLoginModule required;"
        oauth = f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required"
        oauth += ' unsecuredLoginStringClaim_sub="broker";'
        # A session then ends when its token does.
        properties["listener.name.login.oauthbearer.connections.max.reauth.ms"] = "3600000"
        properties["listener.name.clear.scram-sha-256.connections.max.reauth.ms"] = "4000"
        for listener, modules in {
            "login": {
                "PLAIN": plain,
                "SCRAM-SHA-256": scram,
                "SCRAM-SHA-512": scram,
                "OAUTHBEARER": oauth,
            },
            "clear": {"SCRAM-SHA-256": scram},
        }.items():
            prefix = f"listener.name.{listener}"
            properties[f"{prefix}.sasl.enabled.mechanisms"] = ",".join(modules)
            for mechanism, module in modules.items():
                properties[f"{prefix}.{mechanism.lower()}.sasl.jaas.config"] = module
        super().__init__(directory / "kafka", bootstrap, properties)

    def start(self):
        super().start()
        self.admin = admin.AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            info = admin.ScramCredentialInfo(mechanism, 4096)
            change = admin.UserScramCredentialUpsertion(USER, info, PASSWORD.encode())
            self.admin.alter_user_scram_credentials([change])[USER].result()

    def allow(self, resource, prefix, *operations):
        """Let `USER` do this to each topic, group or transactional id with the prefix."""
        target = admin.ResourceType[resource], prefix, admin.ResourcePatternType.PREFIXED
        who, verdict = (f"User:{USER}", "*"), admin.AclPermissionType.ALLOW
        rules = [
            admin.AclBinding(*target, *who, admin.AclOperation[o], verdict) for o in operations
        ]
        for created in self.admin.create_acls(rules).values():
            created.result()
