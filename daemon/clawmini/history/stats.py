"""What the calls cost, and what broke the cache."""

from clawmini.history.database import Connection, Record

GROUPS = {
    "day": "day_of(substr(started_at, 1, 16))",
    "chat": "chats.name",
    "model": "CASE provider WHEN model THEN model ELSE provider || '/' || model END",
}


def _scope(chat_id: int | None) -> str:
    chat = "" if chat_id is None else f" AND chat_id = {chat_id:d}"
    return f"""
        FROM visible_calls AS calls JOIN chats ON chats.id = chat_id
        WHERE started_at >= :since AND started_at < :until{chat}
    """


def totals(
    db: Connection, group: str, chat_id: int | None, since: str, until: str, limit: int
) -> list[Record]:
    """For the group "day", the connection needs a function `day_of` from a UTC minute to a local date."""
    query = f"""
        SELECT {GROUPS[group]} AS name, count(*) AS requests, sum(outcome NOT IN ('ok', 'running')) AS failed,
            sum(input_tokens) AS input_tokens, sum(cached_tokens) AS cached_tokens,
            sum(output_tokens) AS output_tokens,
            round(1.0 * sum(cached_tokens) / sum(input_tokens), 3) AS cached_share,
            round(avg(first_token_ms)) AS mean_first_token_ms
        {_scope(chat_id)} GROUP BY 1 ORDER BY max(started_at) DESC LIMIT :limit
    """
    return db.execute(query, {"since": since, "until": until, "limit": limit}).fetchall()


def cache_breaks(db: Connection, chat_id: int | None, since: str, until: str, limit: int) -> list[Record]:
    query = f"""
        SELECT calls.id AS call, started_at, chats.name AS chat, cache_break AS reason,
            input_tokens - coalesce(cached_tokens, 0) AS uncached_tokens
        {_scope(chat_id)} AND cache_break IS NOT NULL ORDER BY calls.id DESC LIMIT :limit
    """
    return db.execute(query, {"since": since, "until": until, "limit": limit}).fetchall()


def recent_calls(db: Connection, chat_id: int, limit: int) -> list[Record]:
    query = """
        SELECT id, started_at, model, outcome, error, input_tokens, cached_tokens, cache_break
        FROM visible_calls WHERE chat_id = ? AND NOT side ORDER BY id DESC LIMIT ?
    """
    return db.execute(query, (chat_id, limit)).fetchall()[::-1]
