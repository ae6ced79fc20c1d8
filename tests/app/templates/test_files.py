import pytest

from app.templates import load_directory
from schemas.errors import BelfryError
from tests.support.templates import OTP_TOML

FAULTY = '''\
category = "orders"  # It's "quoted".
priority = "transactional"
channels = [
  "email",
  "sms",
]
variables = { name = "string" }

[locales."en".email]
body = """
subject = "a decoy"
Hello, \\
  {{ name }}
{{ nmae }}
"""
subject = "{{ name | shout }}"
html = \'\'\'<p>
{% if name %}
{{ name. }}
\'\'\'

[locales.klingon]
email = { subject = "a", body = "b" }
'''


def faults(directory):
    with pytest.raises(BelfryError) as raised:
        load_directory(directory)
    return [line.removeprefix(f"{directory}/") for line in str(raised.value).splitlines()]


def test_a_file_is_named_by_its_id_and_other_files_are_passed_over(tmp_path):
    for name in ("otp.toml", ".#otp.toml", "README.md"):
        (tmp_path / name).write_text(OTP_TOML)
    assert [(key, each.id) for key, each in load_directory(tmp_path).items()] == [("otp", "otp")]


def test_a_file_saved_on_windows_has_the_same_version(tmp_path):
    (tmp_path / "a.toml").write_text(OTP_TOML)
    (tmp_path / "b.toml").write_text(OTP_TOML, "utf-8-sig", newline="\r\n")
    assert len({each.version for each in load_directory(tmp_path).values()}) == 1


def test_every_fault_in_the_text_has_its_line(tmp_path):
    (tmp_path / "a.toml").write_text(FAULTY)
    assert [line.split(": ")[:2] for line in faults(tmp_path)] == [
        ["a.toml:3", "channels"],
        ["a.toml:14", "locales.en.email.body"],
        ["a.toml:16", "locales.en.email.subject"],
        ["a.toml:19", "locales.en.email.html"],
        ["a.toml:22", "locales.klingon"],
    ]


def test_one_bad_file_does_not_hide_another(tmp_path):
    (tmp_path / "a.toml").write_text(OTP_TOML.replace("true", "yes"))
    (tmp_path / "b.toml").write_text(OTP_TOML.replace("subject", "subjct"))
    (tmp_path / "c.toml").write_text(OTP_TOML.replace("Your", "Ihr Schlüssel"), "latin-1")
    (tmp_path / "d e.toml").write_text(OTP_TOML)
    (tmp_path / "f.toml").write_text("a = " + "[" * 5000)
    (tmp_path / "g.toml").write_text("#" * 2_000_000)
    expected = [
        "a.toml:4: not TOML",
        "b.toml:12: locales.en.email.subjct: is not known; did you mean subject?",
        "c.toml:12: is not UTF-8",
        "d e.toml:1: templateId",
        "f.toml:1: not TOML: it is nested too deeply",
        "g.toml:1: is over the limit",
    ]
    assert [
        line[: len(start)] for line, start in zip(faults(tmp_path), expected, strict=True)
    ] == expected


def test_a_missing_directory_is_an_error(tmp_path):
    assert "No such file" in faults(tmp_path / "nowhere")[0]
