"""The steps of docs/moving-data.md, with real workers."""

import json
import tomllib

from agents.users import tokens
from tests.support.deployment import until
from tests.support.fakes import FakeSmtp
from tests.support.scenes import template

DATASETS = ("suppressions", "users", "audiences")
USERS = """\
user_id,email,channels.email,data.first_name
ana,ana@example.com,,Ana
ben,ben@example.com,no,Ben
cy,cy@example.com,,Cy
dee,dee@example.com,,Dee
"""
BOUNCES = "email,created\nCY@example.com,1700000000\nstranger@example.com,1700000000\n"


def run(worker, *arguments, stdin=None):
    done = worker.run(*arguments, stdin=stdin)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_list_moves_in_and_a_backup_is_restored_and_only_the_willing_are_mailed(deploy):
    with FakeSmtp() as smtp:
        old = deploy(kafka={"partitions": 2}).worker(wait=False)
        new = deploy(kafka={"partitions": 2}, providers={"mail": smtp.settings}).worker()
        old.wait_until_ready()
        run(old, "publish", "suppressions", "-", "--set", "reason=bounce", stdin=BOUNCES)
        run(old, "publish", "users", "-", stdin=USERS)
        run(old, "publish", "audiences", "-", "--set", "audience=fans", stdin=USERS)
        until(lambda: "fans" in str(old.api.ask("GET", "/v1/users/dee/audiences").body))
        until(lambda: old.api.ask("GET", "/v1/users/cy").body.get("suppressed"))
        until(lambda: old.api.ask("GET", "/v1/users/dee").status == 200)
        put = old.api.put("/v1/suppressions/dee@example.com", {"reason": "complaint"})
        assert (put["reason"], put["userIds"]) == ("complaint", ["dee"])
        old.stop()
        run(old, "repartition", "--to", "1", "--yes")  # Its tables are now in other topics.
        backup = {name: run(old, "export", name) for name in DATASETS}
        listed = {json.loads(line)["address"] for line in backup["suppressions"].splitlines()}
        assert listed == {"CY@example.com", "stranger@example.com", "dee@example.com"}

        cut = new.run("publish", "users", "-", stdin=backup["users"][:-9])
        assert cut.returncode == 1 and "line 4: the export is damaged" in cut.stderr
        assert new.api.ask("GET", "/v1/users/ana").status == 404
        for name, content in backup.items():
            run(new, "publish", name, "-", stdin=content)
        until(lambda: {name: run(new, "export", name) for name in DATASETS} == backup)

        secrets = run(old, "export", "secrets")
        (secret,) = (json.loads(line)["secret"] for line in secrets.splitlines())
        assert secret not in str(backup) and "export secrets" in old.run("export", "users").stderr
        damaged = new.run("publish", "secrets", "-", stdin=secrets.replace(secret, f"{secret} "))
        assert damaged.returncode == 1 and secret not in damaged.stdout + damaged.stderr
        link = f"/unsubscribe/{tokens.issue(secret.encode(), 'unsubscribe', 'ana')}"
        assert new.api.ask("GET", link).status == 404
        run(new, "publish", "secrets", "-", stdin=secrets)
        until(lambda: new.api.ask("GET", link).status == 200)

        new.api.put("/v1/templates/news", tomllib.loads(template("email")))
        statuses = {}
        for user_id in ("ana", "ben", "cy", "dee"):
            request = {"idempotencyKey": "1", "templateId": "news", "userId": user_id}
            path = (
                "/v1/notifications/" + new.api.post("/v1/notifications", request)["notificationId"]
            )
            until(lambda path=path: new.api.get(path)["status"] != "queued")
            statuses[user_id] = new.api.get(path)["status"]
        assert statuses == {"ana": "sent"} | dict.fromkeys(("ben", "cy", "dee"), "suppressed")
        assert [call.address for call in smtp.accepted] == ["ana@example.com"]
