"""Each reason code in plain words, with what can be done about it. Commands are in backticks."""

from typing import NamedTuple

from schemas.status import Status, Why


class Meaning(NamedTuple):
    sentence: str
    advice: str = ""


REPLAY = "`belfry dlq replay --notification ID` sends it again"
RESEND = "have the caller send it again with a new key: Belfry keeps no sensitive message"
_ONLY_THEY = "The user can change what they get, and when, in their preferences."
_PROVIDER = "`belfry doctor` checks the provider, and the dashboard shows its state."

MEANINGS: dict[Why, Meaning] = {
    "accepted": Meaning(
        "It was accepted, and is waiting to be routed.",
        "If it stays there, see the dashboard for lag, or for what the worker is waiting for.",
    ),
    "template_unreadable": Meaning(
        "This release cannot read its template, layout, brand or category, as after a rollback.",
        "Publish a version that it can read with `belfry templates push DIR`.",
    ),
    "no_public_url": Meaning(
        "It is waiting, because its unsubscribe link would lead nowhere.",
        "Set `http.public_url`, and restart the workers.",
    ),
    "attachments_waiting": Meaning(
        "Its attachments are being restored from Kafka, or many others are being sent."
    ),
    "inbox_restoring": Meaning("It is waiting for the user's inbox to be restored from Kafka."),
    "address_unsubscribed": Meaning(
        "Someone who reads this address has unsubscribed it from marketing, or has opted out.",
        "If they ask for it again, opt them in, or run `belfry suppressions lift ADDRESS`.",
    ),
    "late": Meaning("The news was older than the deadline, so it is shown with no alert."),
    "routed": Meaning(
        "It is in the queue for its provider.",
        "If it stays there, see the dashboard for lag, or for a paused or failing provider.",
    ),
    "replayed": Meaning("An operator replayed it from the dead letters, and it is queued again."),
    "falling_back": Meaning("One channel came to nothing, so the next is being tried."),
    "accepted_by_provider": Meaning(
        "The provider accepted it.",
        "If it did not arrive, look up its id with the provider, and ask the user to check their "
        "spam folder or their device's notification settings.",
    ),
    "receipt": Meaning("The provider confirmed that it was delivered."),
    "in_inbox": Meaning("It is in the user's in-app inbox."),
    "marked_read": Meaning("The user has read it."),
    "scheduled": Meaning(
        "The sender scheduled it for later.", "`DELETE /v1/notifications/ID` cancels it."
    ),
    "quiet_hours": Meaning("It is waiting for the user's quiet hours to end."),
    "legal_hours": Meaning(
        "It is waiting for the hours in which marketing texts are allowed where the user is."
    ),
    "digest": Meaning("It is being held, to go out in one summary with others like it."),
    "next_step": Meaning(
        "It is waiting for its next step.", "`DELETE /v1/notifications/ID` cancels those left."
    ),
    "paused": Meaning(
        "An operator has paused its campaign, template or caller.",
        "`belfry resume`, with `--campaign`, `--template` or `--caller`, lets it go.",
    ),
    "campaign_rate": Meaning(
        "Its campaign is throttled, and it is waiting for its turn.",
        "`belfry resume --campaign NAME` lifts the throttle, and lets it go within five minutes.",
    ),
    "provider_unavailable": Meaning(
        "Every provider for this channel is paused or failing. It goes when one is back.",
        f"{_PROVIDER} `belfry resume --provider NAME` lifts a pause.",
    ),
    "provider_error": Meaning(
        "The provider had a temporary fault, so it will be tried again.", _PROVIDER
    ),
    "throttled": Meaning(
        "The provider asked for a slower pace, so it will be tried again.",
        "Set `providers.NAME.rate_per_second` to what the account allows.",
    ),
    "bad_credentials": Meaning(
        "The provider refused Belfry's credentials or setup. The message is being kept.",
        "Correct its settings, check them with `belfry doctor`, and restart the workers.",
    ),
    "in_doubt": Meaning(
        "The provider gave no answer, so it will be tried again. It may arrive twice."
    ),
    "invalid_request": Meaning(
        "The request was not valid.", "The sender must correct it and send it again."
    ),
    "unknown_template": Meaning(
        "The request named a template that did not exist.",
        "It waits a minute for `belfry templates push DIR`. After that, send it again.",
    ),
    "invalid_variables": Meaning(
        "The request's variables were not those that its template declares.",
        "The sender must correct them and send it again.",
    ),
    "wrong_priority": Meaning(
        "The request's priority or topic was not that of its template.",
        "The sender must use the topic of the template's priority.",
    ),
    "unknown_user": Meaning(
        "Belfry had no profile for this user, and the request gave no address.",
        "It waits a minute for one. After that, create the profile and replay its dead letter.",
    ),
    "idempotency_conflict": Meaning(
        "Its idempotency key had been used for a different message in the last 24 hours.",
        "The sender must give each message its own key.",
    ),
    "template_not_allowed": Meaning(
        "The caller may not send this template.", "Add it to `callers.NAME.templates`."
    ),
    "recipient_limit": Meaning(
        "The user or the address had already had this template as often as its `limit` allows.",
        "Send it again later, or raise the template's `limit`.",
    ),
    "not_allowed": Meaning(
        "This deployment sends only to listed recipients.", "Add them to `delivery.allow`."
    ),
    "country_not_allowed": Meaning(
        "SMS may not go to this number's country.", "Add it to `channels.sms.countries`."
    ),
    "unknown_brand": Meaning(
        "Its brand, or that brand's layout, does not exist.", "Push it, and replay the dead letter."
    ),
    "over_quota": Meaning(
        "The caller was submitting faster than it is allowed to.",
        "Send it again more slowly, or raise `callers.NAME.rate_per_second`.",
    ),
    "channel_opt_out": Meaning("The user has turned this channel off.", _ONLY_THEY),
    "category_opt_out": Meaning("The user has turned this category off.", _ONLY_THEY),
    "not_opted_in": Meaning(
        "Its category is off by default, and the user has not turned it on.", _ONLY_THEY
    ),
    "marketing_opt_out": Meaning("The user has unsubscribed from marketing.", _ONLY_THEY),
    "frequency_cap": Meaning(
        "The user had already had a day's worth of marketing on this channel.",
        "Send it another day, or raise `channels.CHANNEL.marketing_per_day`.",
    ),
    "silent_limit": Meaning(
        "It was a silent update, and the user's devices had had enough of those for one hour."
    ),
    "no_address": Meaning(
        "The user has no address or device for this channel.",
        "Add an address to the user's profile or, for push, have the app register their device.",
    ),
    "address_suppressed": Meaning(
        "The address is suppressed, after a bounce, a complaint or a STOP reply.",
        "`belfry suppressions show ADDRESS` says which. If the address works and its owner wants "
        "messages again, run `belfry suppressions lift ADDRESS`.",
    ),
    "address_changed": Meaning(
        "The address or device was taken off the user's profile before it could be sent.",
        "Send it again once they have a new one.",
    ),
    "digested": Meaning("It was folded into a summary, which is a notification of its own."),
    "already_read": Meaning("The user read it in their inbox before this could go out."),
    "already_sent": Meaning("This step was not needed, since an earlier one was sent."),
    "already_delivered": Meaning("This step was not needed, since an earlier one was delivered."),
    "condition_not_met": Meaning("This step was skipped, since its `if` was false."),
    "fanning_out": Meaning("Each member of its audience is being given a notification."),
    "fanned_out": Meaning("Each member of its audience has been given a notification."),
    "empty_audience": Meaning("Its audience has no members.", "Check how the audience is spelt."),
    "muted": Meaning("The user has muted the person, or the thing that it is about.", _ONLY_THEY),
    "rolled_up": Meaning("The user had had many such alerts, so one push stands for the rest."),
    "superseded": Meaning("A newer update about the same thing took its place."),
    "no_provider": Meaning(
        "No provider is set up for this channel, or for this kind of device.",
        f"Add one under `providers` in the settings. Then {REPLAY}.",
    ),
    "render_failed": Meaning(
        "The template could not be filled in with the request's variables.",
        f"Try it with `belfry templates preview`, and correct it. Then {REPLAY}.",
    ),
    "refused_by_provider": Meaning(
        "The provider refused it for good.",
        f"Look up the provider's code. Once the cause is put right, {REPLAY}.",
    ),
    "deadline_passed": Meaning(
        "No provider took it before the delivery deadline.",
        f"Once the provider works, {REPLAY}.",
    ),
    "attempts_spent": Meaning(
        "Every attempt that is allowed has failed.",
        f"Once the provider works, {REPLAY}.",
    ),
    "internal_error": Meaning(
        "It met a fault in Belfry itself.", "The worker's log and `belfry dlq list` say where."
    ),
    "dead_address": Meaning(
        "The provider says that the address or device does not exist, so it is no longer used.",
        "Ask the user for a new address, or to open the app so that it registers again.",
    ),
    "attachment_expired": Meaning("Its attachments are no longer kept.", "Submit it again."),
    "ttl_passed": Meaning(
        "Its time to live ran out before it could be sent.",
        "If it is still of use, send it again with a new key.",
    ),
    "cancelled_by_caller": Meaning("The sender cancelled it."),
    "cancelled_by_operator": Meaning(
        "An operator cancelled its campaign, template or caller.",
        "What is submitted after the cancellation goes out as usual.",
    ),
    "fell_back": Meaning("It stayed unsent for too long, so the next channel took over."),
    "withdrawn": Meaning("The likes or comments that it was about have been taken back."),
    "erased": Meaning("The user has been erased."),
}

# A few reasons are given both for waiting and for giving up.
_AS_ENDINGS: dict[tuple[Status, Why], Meaning] = {
    ("unknown", "in_doubt"): Meaning(
        "The provider never answered, so it may or may not have arrived. It was not repeated.",
        f"The provider's own log can tell. If it is not there, {REPLAY}.",
    ),
    ("deferred", "silent_limit"): Meaning(
        "It only updates the app's badge, and waits because the user has had three silent pushes "
        "within the hour."
    ),
    ("opened", "receipt"): Meaning("The provider reported that it was opened."),
    ("clicked", "receipt"): Meaning("The provider reported that a link in it was followed."),
    ("suppressed", "quiet_hours"): Meaning(
        "The user's quiet hours leave no time at which it may be sent.", _ONLY_THEY
    ),
    ("suppressed", "legal_hours"): Meaning(
        "The legal hours for marketing texts and the user's quiet hours leave no time to send it.",
        "Check the time zone in their profile, and `delivery.sms_hours`.",
    ),
}

SUPPRESSIONS = {
    "bounce": "a message to it bounced",
    "complaint": "its owner reported a message as spam",
    "stop": "its owner replied STOP",
}


def meaning(status: Status, why: Why) -> Meaning:
    return _AS_ENDINGS.get((status, why)) or MEANINGS[why]
