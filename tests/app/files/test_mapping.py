import pytest
from msgspec import Struct

from agents.mapping.kinds import MessageKind
from schemas.errors import BelfryError
from schemas.topics import ENGAGEMENT_EVENTS
from schemas.wire import Decoder, Id
from tests.support.files import as_csv, as_lines, like, read

both_formats = pytest.mark.parametrize("write", [as_csv, as_lines])


def renamed(event, **names):
    return {names.get(name, name): value for name, value in event.items()}


@both_formats
def test_map_and_set_take_precedence_over_a_column_of_the_fields_name(write):
    found = read(
        write(like(who="ana", body="Hi")),
        maps=["actor_id=Who", "actor_name=who", "data.text=body"],
        sets=["event_type=comment", "data.source=a=b"],
    )
    data = {"source": "a=b", "text": "Hi"}
    assert found.messages == [
        like(actor_id="ana", actor_name="ana", event_type="comment", data=data)
    ]


@pytest.mark.parametrize("column", ["data.text", "DATA.TEXT", "Data.Text"])
def test_a_dotted_column_needs_no_map(column):
    assert read(as_csv(like(**{column: "Hi"}))).messages == [like(data={"text": "Hi"})]


def test_rows_do_not_share_an_object_that_was_set():
    content = as_csv(like(1, **{"data.text": "Hi"}), like(2, **{"data.text": ""}))
    first, second = read(content, sets=['data={"n": 1}']).messages
    assert (first["data"], second["data"]) == ({"n": 1, "text": "Hi"}, {"n": 1})


def test_a_map_reaches_into_nested_json():
    content = as_lines(like(1, by={"id": 5, "names": ["Ana"]}), like(2, by={"id": 6}))
    found = read(content, maps=["actor_id=by.id", "actor_name=by.names.0"])
    assert found.messages == [like(1, actor_id="5", actor_name="Ana"), like(2, actor_id="6")]


def test_a_column_called_action_can_hold_the_event_type():
    content = as_csv(renamed(like(), event_type="action"))
    assert read(content, maps=["event_type=action"]).messages == [like()]


@both_formats
def test_a_missing_column_is_reported_once_with_the_option_to_add(write):
    content = write(*(renamed(like(n), actor_id="actor") for n in range(3)))
    with pytest.raises(BelfryError) as caught:
        read(content)
    assert str(caught.value).count("actor_id is required: add --map actor_id=actor or --set") == 1


@both_formats
@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"maps": ["acter_id=who"]}, "no field 'acter_id'. Did you mean 'actor_id'"),
        ({"maps": ["actor_id=acount"]}, "no column 'acount'. Did you mean 'account'"),
        ({"maps": ["actor_name=acount"]}, "'acount'. Did you mean 'account'"),
        ({"maps": ["account=actor_id"]}, "comes first: --map actor_id=account"),
        ({"maps": ["actor_id"]}, "FIELD=COLUMN"),
        ({"maps": ["actor_id=account"], "sets": ["actor_id=x"]}, "fill one field"),
        ({"sets": ["event_type=lik"]}, "--set event_type=lik: .* not one of comment"),
        ({"sets": ["timestamp=soon"]}, "--set timestamp=soon: 'soon' is not a time"),
    ],
)
def test_a_mistyped_option_is_explained(write, options, problem):
    with pytest.raises(BelfryError, match=problem):
        read(write(like(account="ana")), **options)


class Address(Struct):
    email: str | None = None


class Order(Struct, rename="camel"):
    user_id: Id
    to: Address | None = None
    channels: list[str] = []
    urgent: bool = False
    copy_count: int = 1
    variables: dict[str, str] = {}


def test_another_type_of_message_needs_only_a_description():
    kind = MessageKind(
        Order, Decoder(Order, 1000).decode, lambda _: ENGAGEMENT_EVENTS, lambda o: o.user_id
    )
    found = read(
        "User ID,to.email,channels,urgent,copy_count,variables.firstName\n"
        '7,a@example.com,"sms, email",TRUE,2,Ana\n'
        '8,,"[""push""]",,,\n'
        "9,,,maybe,,\n",
        kind=kind,
    )
    assert found.messages == [
        {
            "userId": "7",
            "to": {"email": "a@example.com"},
            "channels": ["sms", "email"],
            "urgent": True,
            "copyCount": 2,
            "variables": {"firstName": "Ana"},
        },
        {"userId": "8", "channels": ["push"]},
    ]
    assert found.bad == ["line 4: urgent: 'maybe' is not true or false"]
