"""Loopback stand-ins for the providers. Each runs in its own thread, so any process can call it.

    with FakeTwilio() as twilio, FakeFcm(tmp_path) as fcm, FakeApns(tmp_path) as apns:
        config = {"providers": {"sms": twilio.settings, "android": fcm.settings}}
        twilio.behaviour = lambda call: Refuse(503) if call.attempt == 1 else None
        ...
        twilio.post_status(twilio.accepted[0], "delivered")
        twilio.post_reply(webhook_url, "+14155550123", "STOP")

All but `FakeSesTopic` have:

- `settings`: a `providers.NAME` section. The fakes check the credentials in it, so changing one
  gives the provider's own refusal. `FakeSmtp` has some only with TLS: `FakeSmtp(path, "starttls")`.
- `calls`: a `Call` for every message offered, in order of arrival. `accepted` holds those that a
  real provider would have delivered, whether or not the client heard so.
- `behaviour`: a function, plain or async, that runs in the fake's thread. It takes a `Call` and
  returns None to accept it, or `Refuse(...)`, `Delay(...)`, `HANG` or `DROP`.
- `connections`: how many have been opened.

`FakeSesTopic` signs SES events as SNS does, and serves its certificate:

    with FakeSesTopic() as topic:
        topic.post(webhook_url, topic.event("Bounce", "ana@example.com", "delivery-1", attempt=1))

Its `settings` only receive. To send as well, pass it the URL of moto's server.
"""

from tests.support.fakes.apns import FakeApns
from tests.support.fakes.endpoints import FakeSlack, FakeTeams, FakeWebhook, FakeWebPush
from tests.support.fakes.fcm import FakeFcm
from tests.support.fakes.mail_apis import FakePostmark, FakeSendGrid
from tests.support.fakes.script import DROP, HANG, Call, Delay, Refuse
from tests.support.fakes.ses_topic import FakeSesTopic
from tests.support.fakes.smtp import FakeSmtp
from tests.support.fakes.twilio import FakeTwilio

__all__ = [
    "DROP",
    "HANG",
    "Call",
    "Delay",
    "FakeApns",
    "FakeFcm",
    "FakePostmark",
    "FakeSendGrid",
    "FakeSesTopic",
    "FakeSlack",
    "FakeSmtp",
    "FakeTeams",
    "FakeTwilio",
    "FakeWebPush",
    "FakeWebhook",
    "Refuse",
]
