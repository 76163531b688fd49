"""Whole tables as Python values, read over the wire."""

from typing import Any

from harness.resp import Client, as_map


def records(client: Client, table: str, txn: str = "-") -> list[tuple[bytes, Any]]:
    """Every key and value in order.  A value is bytes, or a dict from field names to bytes."""
    found: list[tuple[bytes, Any]] = []
    after: tuple[object, ...] = ()
    while True:
        position, flat = client("TP.SCAN", txn, table, *after)
        for key, value in zip(flat[::2], flat[1::2], strict=True):
            found.append((key, value if isinstance(value, bytes) else as_map(value)))
        if position is None:
            return found
        after = ("AFTER", position)


def description(client: Client, table: str) -> dict[str, Any]:
    """What TP.CREATE was given: type, key, value, reclen, dup and fields."""
    reply = client.map("TP.DESCRIBE", "-", table)
    return {
        **{name: reply[name].decode() for name in ("type", "key", "value")},
        **{name: reply[name] for name in ("reclen", "dup")},
        "fields": {name: kind.decode() for name, kind in as_map(reply["fields"]).items()},
    }


def fill(client: Client, *requests: tuple[object, ...]) -> None:
    """Run writes, each given without its transaction, in one transaction."""
    client("TP.BEGIN", "fill")
    for start in range(0, len(requests), 500):
        client.pipeline(*((name, "fill", *rest) for name, *rest in requests[start : start + 500]))
    client("TP.COMMIT", "fill")
