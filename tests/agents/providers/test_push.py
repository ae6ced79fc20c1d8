"""A push stays within the providers' 4,096 bytes, however long its ids are."""

import json

import pytest

from schemas.content import Content
from tests.support.fakes.clients import TOKEN, message


@pytest.fixture
async def send(connect, fake):
    async def call_for(**fields):
        await connect(fake.settings).send(message(TOKEN, badge=12, **fields))
        (call,) = fake.accepted
        compact = json.dumps(call.payload, ensure_ascii=False, separators=(",", ":"))
        assert len(compact.encode()) <= 4096
        return call.text, call.payload.get("data", call.payload)

    return call_for


@pytest.fixture(params=["apns", "fcm"])
def fake(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("silent", [False, True])
@pytest.mark.parametrize("unit", ["a", "Ж", "🇫🇷", "👩\u200d💻"])
@pytest.mark.parametrize("key", ["k" * 780, "語" * 700], ids=["ASCII", "CJK"])
async def test_a_long_collapse_key_shortens_a_full_body(send, key, unit, silent):
    body = unit * (3360 // len(unit.encode()))
    text, data = await send(body=body, collapse_key=key, silent=silent)
    assert (text.replace(unit, ""), data["collapseKey"]) == ("…", key)
    assert len(text.encode()) > 3600 - len(key.encode())


async def test_a_key_that_leaves_no_room_for_a_body_is_hashed(send):
    content = Content("Hello", data={"rows": "x" * 3300})
    text, data = await send(content=content, collapse_key="k" * 780)
    assert (text, len(data["collapseKey"])) == ("Hello", 64)


async def test_a_full_body_with_usual_ids_is_not_cut(send):
    text, _ = await send(body="a" * 3360, collapse_key="like:post_1:ana")
    assert text == "a" * 3360
