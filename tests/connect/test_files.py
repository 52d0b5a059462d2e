import json
import re

from hypothesis import given
from hypothesis import strategies as st

from clawmini.connect import files

PATH, URL = "settings.json", "http://127.0.0.1:1/token/openai"
names = st.sampled_from(["a", "b", "//", '"', "}", "é"])
objects = st.recursive(
    st.dictionaries(names, st.sampled_from([1, "x", "/* , }", [1, {}]]), max_size=2),
    lambda inner: st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)
gaps = st.sampled_from(["", " ", "\n", "\r\n\t", " // note, }\n", '/* note\n" */'])


def written(value, gap, draw):
    """As JSON, with anything between its tokens that a person could put there."""
    if not isinstance(value, dict):
        return json.dumps(value)
    members = [
        f"{gap()}{json.dumps(key)}{gap()}:{gap()}{written(inner, gap, draw)}{gap()}"
        for key, inner in value.items()
    ]
    return "{" + ",".join(members) + "," * (bool(members) and draw(st.booleans())) + gap() + "}"


def parents_in(value, keys=()):
    yield keys
    for key, inner in value.items():
        if isinstance(inner, dict):
            yield from parents_in(inner, (*keys, key))


@given(objects, st.data())
def test_adding_and_removing_a_member_keeps_every_other_value_and_comment(value, data):
    text = written(value, lambda: data.draw(gaps), data.draw)
    parent = data.draw(st.sampled_from(list(parents_in(value))))
    new = data.draw(st.sampled_from([("url",), ("new", "url")]))
    added = files.put(PATH, text, (*parent, *new), URL)
    expected = json.loads(json.dumps(value))
    files.dig(expected, parent).update({"url": URL} if len(new) == 1 else {"new": {"url": URL}})
    assert files.parse(PATH, added) == expected
    removed = files.remove(PATH, added, (*parent, *new), URL, len(parent))
    assert files.parse(PATH, removed) == value
    assert re.sub(r"\s", "", removed) == re.sub(r"\s", "", text)


@given(objects, st.data(), st.sampled_from([2, 4, "\t"]))
def test_a_member_is_removed_wherever_a_client_has_moved_it(value, data, indent):
    members = list(value.items())
    members.insert(data.draw(st.integers(0, len(members))), ("url", URL))
    removed = files.remove(PATH, json.dumps(dict(members), indent=indent), ["url"], URL, 0)
    assert removed == (json.dumps(value, indent=indent) if value else "{\n}")
