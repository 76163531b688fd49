"""One vocabulary, Tcl's, for a connection on the wire and for a handle of the Tcl package.

    session("get", "t", key, forupdate=True)        db get t $key -forupdate

Keys and values are str, a character to a byte, and so are numbers.  A record with fields is its
names and values joined by spaces.  A missing record is None.  "begin" nests.
"""

import select
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from harness import TCLSH, Client, ReplyError, Server, environment
from harness.programs import PATIENCE_S

Options = dict[str, object]
Fields = dict[str, object]

LISTS = {"scan", "mget", "tables", "prepared", "stats", "verify", "clientcache stats"}
WITHOUT_TXN = {"checkpoint", "stats", "prepared", "resolve", "log flush", "log read", "log scan"}


def flatten(fields: Fields) -> list[object]:
    return [word for pair in fields.items() for word in pair]


def join_fields(fields: Fields) -> str:
    return " ".join(map(str, flatten(fields)))


class Session(ABC):
    def __call__(self, verb: str, *arguments: object, **options: object) -> Any:
        self.send(verb, *arguments, **options)
        return self.read()

    def map(self, verb: str, *arguments: object) -> dict[str, str]:
        words = self(verb, *arguments)
        return dict(zip(words[::2], words[1::2], strict=True))

    @abstractmethod
    def send(self, verb: str, *arguments: object, **options: object) -> None:
        """A trailing underscore is dropped from an option's name, for from_."""

    @abstractmethod
    def read(self) -> Any:
        """The result of the one request sent, or its ReplyError."""

    @abstractmethod
    def has_reply(self, wait_s: float = 0) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...


def option_words(options: Options, dash: str) -> list[object]:
    words: list[object] = []
    for name, value in options.items():
        if value is not False and value is not None:
            words.append(dash + name.rstrip("_"))
            words += [] if value is True else [value]
    return words


def decode(reply: Any) -> Any:
    if isinstance(reply, list):
        return [decode(item) for item in reply]
    if isinstance(reply, bytes):
        return reply.decode("latin-1")
    return None if reply is None else str(reply)


def as_word(value: Any) -> Any:
    return " ".join(map(as_word, value)) if isinstance(value, list) else value


class WireSession(Session):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._depth = 0
        self._request: tuple[str, tuple[object, ...], Options] = ("", (), {})

    def send(self, verb: str, *arguments: object, **options: object) -> None:
        self._request = (verb, arguments, options)
        name = "TP.DEL" if verb == "delete" else "TP." + verb.replace(" ", ".")
        txn = f"t{self._depth}" if self._depth else "-"
        words: list[object] = [name] if verb in WITHOUT_TXN else [name, txn]
        if verb == "begin":
            words = [name, f"t{self._depth + 1}", *(["PARENT", txn] if self._depth else [])]
        elif verb in ("commit", "abort", "prepare"):
            self._depth = 0 if verb == "prepare" else self._depth - 1
        elif verb == "mget":
            assert isinstance(arguments[1], list)
            arguments = (arguments[0], *arguments[1])
        words += [*arguments, *option_words(options, "")]
        spread = [
            w for word in words for w in (flatten(word) if isinstance(word, dict) else [word])
        ]
        self._client.send(*(str(word).encode("latin-1") for word in spread))

    def read(self) -> Any:
        verb, arguments, options = self._request
        reply = decode(self._client.read())
        if verb == "begin":
            self._depth += 1
        if verb == "scan":
            return self._rest_of_scan(reply, arguments, options)
        if verb == "mget":
            assert isinstance(arguments[1], list)
            found = {str(k): v for k, v in zip(arguments[1], reply, strict=True) if v is not None}
            return [as_word(word) for word in flatten(found)]
        return reply if verb in LISTS else as_word(reply)

    def _rest_of_scan(self, reply: Any, arguments: tuple[object, ...], options: Options) -> Any:
        position, rows = reply[0], [as_word(word) for word in reply[1]]
        limit = options.get("limit")
        left = limit - len(rows) // 2 if isinstance(limit, int) else None
        if position is None or left == 0:
            return rows
        return rows + self("scan", *arguments, **{**options, "after": position, "limit": left})

    def has_reply(self, wait_s: float = 0) -> bool:
        return self._client.has_reply(wait_s)

    def close(self) -> None:
        self._client.close()


class TclSession(Session):
    def __init__(self, url: str, *options: str) -> None:
        self._process = subprocess.Popen(
            [TCLSH, Path(__file__).with_name("relay.tcl"), url, *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment(),
            text=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        self._verb = ""

    def send(self, verb: str, *arguments: object, **options: object) -> None:
        self._verb = verb
        words = [*verb.split(), *arguments, *option_words(options, "-")]
        encoded = ["x" + self._text(word).encode().hex() for word in words]
        print("list" if verb in LISTS else "word", *encoded, file=self._requests, flush=True)

    @staticmethod
    def _text(word: object) -> str:
        if isinstance(word, dict):
            return join_fields(word)
        return " ".join(map(str, word)) if isinstance(word, list) else str(word)

    def read(self) -> Any:
        assert self.has_reply(PATIENCE_S), f"no answer to {self._verb}"
        line = self._answers.readline()
        assert line, f"tclsh exited with {self._process.wait()}"
        outcome, *encoded = line.split()
        words = [bytes.fromhex(word[1:]).decode() for word in encoded]
        if outcome == "ok":
            return words if self._verb in LISTS else words[0]
        if self._verb == "get" and words[0] == "NOTFOUND":
            return None
        raise ReplyError(" ".join(words))

    def has_reply(self, wait_s: float = 0) -> bool:
        return bool(select.select([self._answers], [], [], wait_s)[0])

    def kill(self) -> None:
        self._process.kill()
        self._process.communicate()

    def close(self) -> None:
        if self._process.returncode is None:
            try:
                self._process.communicate(timeout=PATIENCE_S)
            finally:
                self._process.kill()
            assert self._process.returncode == 0


def connect(server: Server, way: str) -> Session:
    """way is "wire", "tcl", or "cached" for Tcl with its client cache."""
    if way == "wire":
        return WireSession(server.connect())
    return TclSession(server.url, *(["-clientcache", "1M"] if way == "cached" else []))
