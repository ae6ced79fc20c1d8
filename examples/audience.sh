#!/bin/sh
# Subscribes three users to a thread, and tells two of them about the third's reply, in one request.
set -eu
url=${BELFRY_URL:-http://127.0.0.1:8080}

call() {
    curl -sS --fail-with-body -H "Authorization: Bearer ${BELFRY_API_KEY:-}" "$@"
}

call -X PUT "$url/v1/users/hana" -d '{"locale": "de"}' -o /dev/null

# Neither the audience nor the user has to exist yet.
for user in gus hana ivo; do
    call -X PUT "$url/v1/audiences/thread-9/members/$user"
done

# Each member gets a notification of their own, in their own language.
call "$url/v1/notifications" -w '\n' -d '{
    "idempotencyKey": "reply:41", "templateId": "new_reply", "campaignId": "reply-41",
    "audience": "thread-9", "except": ["ivo"],
    "variables": {"author": "Ivo", "thread": "Sourdough"}}'

echo "The totals are at $url/v1/campaigns/reply-41"
