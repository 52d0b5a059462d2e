"""Full-text search. The index trails the messages a little, and a search makes up the difference."""

import re
import unicodedata
from typing import NamedTuple

from clawmini.history.database import NOT_BACKGROUND, Connection, give_way, transaction

SEARCHED = f"{NOT_BACKGROUND} AND content != ''"
_WORDS = "CASE WHEN length(content) = length(CAST(content AS BLOB)) THEN content ELSE words(content) END"
_BATCH_ROWS = 200

_ACCENTS = re.compile("[\u0300-\u036f\ufe0f]")
_STROKES = str.maketrans("øłđħı’", "oldhi'")  # Unicode does not take these apart
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul do not put spaces around every word, so each
# character is indexed as a word, and a word is looked for as a phrase.
_UNSPACED = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)


def fold(text: str) -> str:
    """Without case and accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_STROKES)
    return unicodedata.normalize("NFC", bare)


def words(text: str) -> str:
    return text if text.isascii() else " ".join(re.split(f"({_UNSPACED})", fold(text)))


class Query(NamedTuple):
    match: str  # for the index; empty if there is no word to look up
    literals: list[str]  # the index knows no punctuation, so these are checked in the text

    @classmethod
    def of(cls, text: str) -> "Query":
        terms = fold(text.replace("\0", " ")).split()
        phrases = (words(term).replace('"', '""') for term in terms if any(map(str.isalnum, term)))
        exact = [term for term in terms if not (term.isascii() and term.isalnum())]
        return cls(" ".join(f'"{phrase}"' for phrase in phrases), exact)


def indexed_through(db: Connection) -> int:
    return int(db.execute("SELECT through_id FROM searchable").fetchone()[0])


def index_between(db: Connection, after: int, through: int, table: str = "search") -> None:
    """One statement, so that SQLite does the work without holding Python's lock for each row."""
    db.create_function("words", 1, words, deterministic=True)
    insert = f"""
        INSERT INTO {table} (rowid, words)
        SELECT id, {_WORDS} FROM messages WHERE id > ? AND id <= ? AND {SEARCHED}
    """
    db.execute(insert, (after, through))


def index_next(db: Connection, rows: int = -1) -> bool:
    """Inside a transaction, indexes that many more messages, or all. True if more may be left."""
    after = indexed_through(db)
    query = "SELECT max(id), count(*) FROM (SELECT id FROM messages WHERE id > ? ORDER BY id LIMIT ?)"
    through, count = db.execute(query, (after, rows)).fetchone()
    if count:
        index_between(db, after, through)
        db.execute("UPDATE searchable SET through_id = ?", (through,))
    return bool(count == rows)


def index_some(db: Connection) -> bool:
    with transaction(db):
        return index_next(db, _BATCH_ROWS)


def forget(db: Connection, condition: str) -> None:
    """Inside a transaction, takes indexed messages out of the index, before they are deleted."""
    db.create_function("words", 1, words, deterministic=True)
    db.execute(f"""
        INSERT INTO search (search, rowid, words)
        SELECT 'delete', id, {_WORDS} FROM messages WHERE {condition} AND {SEARCHED} ORDER BY id
    """)


def purge(db: Connection) -> None:
    """Rewrites the index in short steps: until then it holds the words of forgotten messages."""
    pages = -500  # negative starts a merge of all segments, and positive goes on with it
    while True:
        before = db.total_changes
        db.execute("INSERT INTO search (search, rank) VALUES ('merge', ?)", (pages,))
        if db.total_changes - before < 2:
            return
        pages = 500
        give_way(db)


def index_the_rest(db: Connection) -> None:
    """Fills `temp.recent` with the messages that `search` has not reached. A rollback drops it again."""
    definition = db.execute("SELECT sql FROM sqlite_master WHERE name = 'search'").fetchone()[0]
    db.execute(definition.replace("search", "temp.recent", 1))
    index_between(db, indexed_through(db), 2**62, "recent")
