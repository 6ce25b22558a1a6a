import json
from math import inf

import pytest

from estigen.errors import InputError
from estigen.stored import json_bytes, read_versioned

MIGRATIONS = {1: lambda old: {"gains": [old["gain"]]}, 2: lambda old: old | {"count": len(old["gains"])}}


def read(folder, text):
    (folder / "a.json").write_text(text, encoding="utf-8")
    return read_versioned(folder / "a.json", 3, MIGRATIONS, "Make it again.")


def test_numbers_share_a_line_and_come_back_the_same():
    content = {"rows": [[0.1, 1e-300], []], "names": ["°C"], "empty": {}, "flag": True}
    assert json.loads(json_bytes(content)) == content
    assert b"\n    [0.1, 1e-300],\n" in json_bytes(content)


def test_infinity_is_null_unless_it_is_kept():
    assert json_bytes([inf]) == b"[null]\n"
    assert json.loads(json_bytes([inf], keep_non_finite=True)) == [inf]


@pytest.mark.parametrize(
    ("version", "stored"), [(1, {"gain": 2}), (2, {"gains": [2]}), (3, {"gains": [2], "count": 1})]
)
def test_every_version_opens_as_the_latest(tmp_path, version, stored):
    content = read(tmp_path, json.dumps({"format_version": version} | stored))
    assert content == {"format_version": 3, "gains": [2], "count": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON.*Make it again"),
        ("[]", "no format_version"),
        ("{}", "no format_version"),
        ('{"format_version": 4}', "is 4.*Upgrade estigen"),
        ('{"format_version": 0}', "is 0.*Make it again"),
        ('{"format_version": true}', "is True.*Make it again"),
        ('{"format_version": 1}', "do not fit together.*gain"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"a.json: .*{cause}"):
        read(tmp_path, text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.json: .*Make it again"):
        read_versioned(tmp_path / "a.json", 1, {}, "Make it again.")
