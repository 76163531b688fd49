"""Random operations on a real store and on a model of it, which must agree at every step."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from harness import ReplyError, raises
from model.sessions import Fields, Session, join_fields

PAGE_BYTES = 8176
RECLEN = 900
COLUMNS: Fields = {"kind": "text", "serial": "int", "x": "int"}
Rows = list[tuple[Any, Any]]


@dataclass
class State:
    """The values in these dicts are replaced, never changed, so a shallow copy is a snapshot."""

    blobs: dict[str, str] = field(default_factory=dict)
    parts: dict[int, Fields] = field(default_factory=dict)
    tags: dict[str, tuple[str, ...]] = field(default_factory=dict)
    history: dict[int, str] = field(default_factory=dict)
    blocks: dict[int, str] = field(default_factory=dict)
    counters: dict[int, int] | None = None  # This table comes and goes,
    by_kind: bool = True  # and so does this index.

    def copy(self) -> "State":
        return State(**{name: copy(part) for name, part in vars(self).items()})

    def rows(self, table: str) -> Rows:
        records = sorted(getattr(self, table).items())
        if table == "tags":
            return [(key, value) for key, values in records for value in values]
        return records


def in_declared_order(record: Fields) -> Fields:
    return {name: record[name] for name in COLUMNS if name in record}


def shown(value: Any) -> Any:
    if isinstance(value, dict):
        return join_fields(in_declared_order(value))
    return None if value is None else str(value)


def words(rows: Rows) -> list[str]:
    return [shown(word) for row in rows for word in row]


def create_tables(db: Session) -> None:
    db("create", "blobs")
    db("create", "parts", key="int", fields=COLUMNS)
    db("index create", "parts", "by_kind", "kind")
    db("index create", "parts", "by_serial", "serial", unique=True)
    db("create", "tags", key="text", dup=True)
    db("create", "history", type="recno", reclen=RECLEN)
    db("create", "blocks", type="raw")


class Worker:
    """Does random work in the open transaction of `db`, and the same to `state`."""

    def __init__(self, rng: random.Random, db: Session, state: State) -> None:
        self.rng = rng
        self.db = db
        self.state = state
        self.depth = 0

    def read_something(self) -> None:
        self.rng.choice([self.get, self.get, self.mget, self.scan, self.scan_index, self.count])()

    def do_something(self) -> None:
        weights: dict[Callable[[], None], int] = {
            self.read_something: 25,
            self.put_blobs: 14,
            self.delete_blobs: 6,
            self.put_part: 12,
            self.change_part: 6,
            self.change_tags: 8,
            self.change_history: 6,
            self.change_counters: 4,
            self.change_block: 6,
            self.juggle_a_lock: 2,
            self.nest: 6 if self.depth < 3 else 0,
            self.toggle_index: 1,
        }
        self.rng.choices(list(weights), list(weights.values()))[0]()

    # ---- Random arguments ----

    def data(self, size: int) -> str:
        return self.rng.randbytes(size).decode("latin-1")

    def blob_key(self, number: int | None = None) -> str:
        """Long shared prefixes and long tails make trees deep, and splits and merges frequent."""
        number = self.rng.randrange(1200) if number is None else number
        prefix = ["", "\0", "p" * 700, "\xff\xff"][number // 300 % 4]
        return "" if number == 0 else f"{prefix}{number:04}" + "t" * (number % 7 * 50)

    def blob(self) -> str:
        limit = self.rng.choices([3, 200, 3000, 20000, 300000], [10, 40, 42, 7, 1])[0]
        return self.data(self.rng.randrange(limit))

    def key(self, table: str) -> Any:
        if table == "blobs":
            return self.blob_key()
        if table == "tags":
            return "ab"[self.rng.randrange(2)] * self.rng.randrange(1, 5)
        if table == "history":
            return self.rng.randint(1, max(self.state.history, default=0) + 2)
        return self.rng.randrange(-100, 100)

    def table(self) -> str:
        always = ["blobs", "parts", "tags", "history"]
        return self.rng.choice(always + ["counters"] * (self.state.counters is not None))

    def field_value(self, name: str) -> object:
        if name == "kind":
            return self.rng.choice(["diode", "di", "relay", "valve" * 100])
        return self.rng.randrange(-300, 300)

    def some_fields(self) -> Fields:
        names = self.rng.sample(list(COLUMNS), self.rng.randint(1, 3))
        return {name: self.field_value(name) for name in names}

    def bounds(self, pick: Callable[[], Any]) -> tuple[dict[str, Any], Callable[[Any], bool]]:
        low, high = sorted([pick(), pick()])
        choices: list[tuple[dict[str, Any], Callable[[Any], bool]]] = [
            ({}, lambda key: True),
            ({"from_": low}, lambda key: bool(low <= key)),
            ({"to": high}, lambda key: bool(key <= high)),
            ({"from_": low, "to": high}, lambda key: bool(low <= key <= high)),
            ({"equal": low}, lambda key: bool(key == low)),
        ]
        if isinstance(low, str):
            choices.append(({"prefix": low[:2]}, lambda key: bool(key.startswith(low[:2]))))
        return self.rng.choice(choices)

    # ---- Reads ----

    def first_value(self, table: str, key: Any) -> Any:
        value = getattr(self.state, table).get(key)
        return value[0] if isinstance(value, tuple) else value

    def get(self) -> None:
        table = self.table()
        key = self.key(table)
        got = self.db("get", table, key, forupdate=self.rng.random() < 0.1)
        assert got == shown(self.first_value(table, key)), (table, key)

    def mget(self) -> None:
        keys = self.rng.sample(range(-100, 100), 8)
        found = [(key, self.state.parts[key]) for key in keys if key in self.state.parts]
        assert self.db("mget", "parts", keys) == words(found)

    def count(self) -> None:
        table = self.table()
        assert int(self.db("count", table)) == len(self.state.rows(table)), table

    def check_scan(self, table: str, rows: Rows, options: dict[str, Any]) -> None:
        reverse, limit = self.rng.random() < 0.5, self.rng.choice([1, 5, 40])
        got = self.db("scan", table, reverse=reverse, limit=limit, **options)
        assert got == words((rows[::-1] if reverse else rows)[:limit]), (table, reverse, options)

    def scan(self) -> None:
        table = self.table()
        options, within = self.bounds(lambda: self.key(table))
        self.check_scan(table, [row for row in self.state.rows(table) if within(row[0])], options)

    def indexed_rows(self, name: str) -> Rows:
        rows = [row for row in self.state.rows("parts") if name in row[1]]
        return sorted(rows, key=lambda row: row[1][name])

    def scan_index(self) -> None:
        name = self.rng.choice(["serial"] + ["kind"] * self.state.by_kind)
        options, within = self.bounds(lambda: self.field_value(name))
        rows = [row for row in self.indexed_rows(name) if within(row[1][name])]
        self.check_scan("parts", rows, {"index": f"by_{name}", **options})

    # ---- Writes ----

    @contextmanager
    def refused(self, code: str) -> Iterator[None]:
        """Expect an error, and survive it in a child."""
        self.db("begin")
        with raises(code):
            yield
        self.db("abort")

    def put_blobs(self) -> None:
        first = self.rng.randrange(1200)
        for number in range(first, first + self.rng.choice([1, 1, 4, 25])):
            key, value = self.blob_key(number), self.blob()
            self.db("put", "blobs", key, value)
            self.state.blobs[key] = value

    def delete(self, table: str, key: Any) -> None:
        old = getattr(self.state, table).pop(key, None)
        count = len(old) if isinstance(old, tuple) else int(old is not None)
        assert int(self.db("delete", table, key)) == count, (table, key)

    def delete_blobs(self) -> None:
        start = self.blob_key()
        following = sorted(key for key in self.state.blobs if key > start)
        for key in [start, *following[: self.rng.choice([0, 3, 30])]]:
            self.delete("blobs", key)

    def write_part(self, verb: str, key: int, given: Fields, record: Fields) -> None:
        serials = {part.get("serial") for other, part in self.state.parts.items() if other != key}
        taken = "serial" in record and record["serial"] in serials
        if taken or (verb == "insert" and key in self.state.parts):
            with self.refused("EXISTS"):
                self.db(verb, "parts", key, given)
        else:
            self.db(verb, "parts", key, given)
            self.state.parts[key] = record

    def put_part(self) -> None:
        record = self.some_fields()
        self.write_part(self.rng.choice(["put", "insert"]), self.key("parts"), record, record)

    def change_part(self) -> None:
        key, change = self.key("parts"), self.some_fields()
        old, choice = self.state.parts.get(key), self.rng.random()
        if choice < 0.3:
            self.delete("parts", key)
        elif old is None:
            with self.refused("NOTFOUND"):
                self.db("update", "parts", key, change)
        elif choice < 0.7:
            self.write_part("update", key, change, {**old, **change})
        else:
            total = int(str(old.get("x", 0))) + 7
            assert int(self.db("incr", "parts", key, 7, field="x")) == total
            self.state.parts[key] = {**old, "x": total}

    def toggle_index(self) -> None:
        if self.state.by_kind:
            self.db("index drop", "parts", "by_kind")
        else:
            self.db("index create", "parts", "by_kind", "kind")
        self.state.by_kind = not self.state.by_kind

    def change_tags(self) -> None:
        key = self.key("tags")
        if self.rng.random() < 0.15:
            self.delete("tags", key)
            return
        for _ in range(self.rng.randint(1, 4)):
            value = self.blob()
            self.db("put", "tags", key, value)
            self.state.tags[key] = (*self.state.tags.get(key, ()), value)

    def change_history(self) -> None:
        history, value = self.state.history, self.data(RECLEN)
        key, choice = self.key("history"), self.rng.random()
        if choice < 0.2:
            self.delete("history", key)
        elif choice < 0.4 and key in history:
            self.db("put", "history", key, value)
            history[key] = value
        else:
            number = int(self.db("append", "history", value))
            assert number > max(history, default=0)
            history[number] = value

    def change_counters(self) -> None:
        if self.state.counters is None:
            with self.refused("NOTABLE"):
                self.db("get", "counters", 1)
            self.db("create", "counters", key="int", value="int")
            self.state.counters = {}
        elif self.rng.random() < 0.15:
            self.db("drop", "counters")
            self.state.counters = None
        else:
            key, delta = self.key("counters") // 20, self.rng.randint(-(2**40), 2**40)
            self.state.counters[key] = self.state.counters.get(key, 0) + delta
            assert int(self.db("incr", "counters", key, delta)) == self.state.counters[key]

    def change_block(self) -> None:
        blocks = self.state.blocks
        if not blocks or self.rng.random() < 0.25:
            page = int(self.db("buf alloc", "blocks"))
            assert page not in blocks
            blocks[page] = "\0" * PAGE_BYTES
        else:
            page = self.rng.choice(list(blocks))
            self.db("lock acquire", f"page:blocks:{page}", "write")
        assert self.db("buf get", "blocks", page) == blocks[page], page
        offset = self.rng.randrange(PAGE_BYTES)
        data = self.data(self.rng.randint(1, PAGE_BYTES - offset))
        self.db("buf write", "blocks", page, offset, data)
        self.db("buf unpin", "blocks", page)
        blocks[page] = blocks[page][:offset] + data + blocks[page][offset + len(data) :]

    def juggle_a_lock(self) -> None:

        name = self.rng.choice(["name:a", "name:b", "table:blobs", "table:parts"])
        self.db("lock acquire", name, "read")
        self.db("lock upgrade", name)
        if name.startswith("name:"):
            self.db("lock downgrade", name)
            self.db("lock release", name)
            with self.refused("NOTLOCKED"):
                self.db("lock upgrade", name)

    def nest(self) -> None:
        before = self.state.copy()
        self.db("begin")
        self.depth += 1
        for _ in range(self.rng.randint(1, 5)):
            self.do_something()
        self.depth -= 1
        ending = self.rng.choice(["commit", "commit", "abort", "error"])
        if ending == "error":
            with raises("NOTABLE"):
                self.db("get", "nowhere", 1)
            with raises("ABORTED"):
                self.db("commit")
        else:
            self.db(ending)
        if ending != "commit":
            self.state = before

    # ---- The whole ----

    def check_everything(self) -> None:
        state = self.state
        tables = ["blobs", "history", "parts", "tags"] + ["counters"] * (state.counters is not None)
        self.db("begin")
        assert self.db("tables") == sorted([*tables, "blocks"])
        for table in tables:
            assert self.db("scan", table) == words(state.rows(table)), table
            assert int(self.db.map("verify", table)["records"]) == len(state.rows(table))
        for name in ["serial"] + ["kind"] * state.by_kind:
            assert self.db("scan", "parts", index=f"by_{name}") == words(self.indexed_rows(name))
        for page, content in state.blocks.items():
            self.db("lock acquire", f"page:blocks:{page}", "read")
            assert self.db("buf get", "blocks", page) == content, page
            self.db("buf unpin", "blocks", page)
        self.db("verify")
        self.db("commit")


def error_code(call: Callable[[], object]) -> str | None:
    try:
        call()
    except ReplyError as error:
        return error.code
    return None
