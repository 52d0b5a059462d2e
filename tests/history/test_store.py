"""Writes that wait together share a commit, and nothing else."""

import asyncio
from contextlib import closing

import pytest

from clawmini.errors import ClawminiError
from clawmini.history import chats, database, schema
from clawmini.history.store import Store


@pytest.fixture
def stored_by(tmp_path):
    """Runs a scenario on a store, and gives the chats that another connection then finds."""

    def run(scenario):
        async def main():
            with closing(Store(str(tmp_path / "history.db"))) as store:
                await scenario(store)

        asyncio.run(main())
        with schema.opened(str(tmp_path / "history.db")) as db:
            return [chat["name"] for chat in db.execute("SELECT name FROM chats ORDER BY id")]

    return run


def creating(name, then=lambda db: None):
    def work(db):
        chats.create(db, name)
        then(db)
        return name

    return work


def refuse(_):
    raise ClawminiError("refused")


@pytest.mark.parametrize("together", [True, False])
def test_a_write_that_fails_or_is_a_dry_run_takes_back_only_its_own_work(stored_by, together):
    async def scenario(store):
        statements = []
        store.db.set_trace_callback(statements.append)
        writes = [
            store.write(creating("first")),
            store.write(creating("failed", refuse)),
            store.write(creating("rehearsed"), dry_run=True),
            store.write(creating("last")),
        ]
        results = []
        for group in [writes] if together else [[write] for write in writes]:
            results += await asyncio.gather(*group, return_exceptions=True)
        assert list(map(str, results)) == ["first", "refused", "rehearsed", "last"]
        assert statements.count("COMMIT") == (1 if together else 2)

    assert stored_by(scenario) == ["first", "last"]


def test_no_write_is_acknowledged_once_sqlite_has_taken_the_transaction_back(stored_by):
    def conflict(db):
        db.execute("INSERT OR ROLLBACK INTO chats (name) VALUES ('first')")

    async def scenario(store):
        works = (creating("first"), conflict, creating("last"))
        results = await asyncio.gather(*map(store.write, works), return_exceptions=True)
        assert [type(result) for result in results] == [ClawminiError] * 3
        await store.write(creating("later"))

    assert stored_by(scenario) == ["later"]


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("is_locked", [False, True])
def test_cancelling_stops_only_a_write_that_waits_for_a_lock(stored_by, steps, is_locked):
    learnt = []

    async def scenario(store):
        async def caller():
            learnt.append(await store.write(creating("done")))
            await asyncio.Event().wait()

        with closing(database.connect(store.path, write=True)) as other:
            other.execute("BEGIN IMMEDIATE" if is_locked else "BEGIN")
            task = asyncio.create_task(caller())
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        await store.write(lambda db: None)

    assert stored_by(scenario) == learnt == ([] if is_locked else ["done"])
