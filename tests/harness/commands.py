"""Helpers for tests that speak the wire protocol."""

import shlex
from collections.abc import Sequence
from typing import Any

from harness.programs import wait_until
from harness.resp import Client, ReplyError, as_map


def ask(client: Client, line: str) -> Any:
    """Run a command that is written as in redis-cli."""
    return client(*shlex.split(line))


def replies(client: Client, *lines: str) -> list[Any]:
    """Pipeline such commands.  An error comes back as its code."""
    results = client.pipeline(*(shlex.split(line) for line in lines))
    return [result.code if isinstance(result, ReplyError) else result for result in results]


def given(client: Client, *lines: str) -> None:
    """Pipeline commands that must all succeed."""
    results = client.pipeline(*(shlex.split(line) for line in lines))
    for line, result in zip(lines, results, strict=True):
        assert not isinstance(result, ReplyError), f"{line}: {result}"


def maps(reply: Sequence[Any]) -> list[dict[str, Any]]:
    return [as_map(item) for item in reply]


def waiting_locks(observer: Client, count: int = 1) -> list[dict[str, Any]]:
    """Wait until this many requests wait for locks, and describe them."""

    def waiting() -> list[dict[str, Any]]:
        locks = [lock for lock in maps(observer("TP.LOCK.LIST")) if lock["state"] == b"waiting"]
        return locks if len(locks) >= count else []

    return wait_until(waiting, "a lock wait")
