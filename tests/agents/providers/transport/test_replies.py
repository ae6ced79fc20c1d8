import pytest

from agents.providers.base import InDoubt, RetryLater
from agents.providers.transport.replies import Reply, refusal, retry_after_ms
from schemas.times import HOUR_MS


@pytest.mark.parametrize(
    ("header", "wait_ms"),
    [
        ("3", 3000),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 50_000),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("999999999", HOUR_MS),
        ("soon", None),
        ("", None),
    ],
)
def test_retry_after(header, wait_ms):
    assert retry_after_ms(header, at_ms=10_000) == wait_ms


@pytest.mark.parametrize("reason", ["ana@example.com", "14155550123", "Your code is 123456"])
def test_a_code_never_quotes_an_address_or_a_message(reason):
    assert refusal(Reply(400, {}, b""), reason, {}).code == "http_400"


@pytest.mark.parametrize(("status", "kind"), [(502, InDoubt), (504, InDoubt), (503, RetryLater)])
def test_a_gateway_that_may_have_passed_the_request_on_leaves_it_in_doubt(status, kind):
    assert type(refusal(Reply(status, {}, b""), None, {})) is kind
