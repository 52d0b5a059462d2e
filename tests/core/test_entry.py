from hypothesis import given
from hypothesis import strategies as st

from clawmini import clients
from clawmini.core.entry import own_part, read_entry
from clawmini.formats import DEFAULT
from clawmini.formats.spans import dumps

PROFILES = [clients.UNKNOWN, *clients.PROFILES]
OPENINGS = ["", " ", "<think>", "</think>", "[2026-03-30 09:07 EDT] ", "hi", "\ud83d"]
OPENINGS += [words for one in PROFILES for words in (*one.side, *one.synthetic, *one.ambiguous)]


@given(st.sampled_from(PROFILES), st.sampled_from(["user", "assistant"]), st.lists(st.sampled_from(OPENINGS)))
def test_the_quick_way_to_read_one_text_gives_what_the_general_way_does(profile, role, pieces):
    json = dumps({"role": role, "content": "".join(pieces)})
    quick, general = DEFAULT.parse(json), DEFAULT.parse(json)
    assert quick.is_one_text
    general.is_one_text = False
    entries = [read_entry(one, own_part(one, profile), json, 1, profile) for one in (quick, general)]
    assert entries[0] == entries[1]
