"""One Tcl script, run in each of the places where it must behave alike."""

import re
from dataclasses import dataclass

from harness.daemon import Server
from harness.programs import Environment, run_tcl

PLACES = ("embedded", "unix", "tcp", "procedure")


def tcl_quote(text: object) -> str:
    """The text as one Tcl word."""
    escaped = re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", str(text))
    return '"' + re.sub(r"[\x00-\x1f]", lambda m: f"\\u{ord(m[0]):04x}", escaped) + '"'


@dataclass
class Tcl:
    """Runs scripts against one database, each in a new tclsh, with the handle `db`."""

    place: str
    url: str
    server: Server | None = None

    def __call__(self, script: str, options: str = "", env: Environment = None) -> str:
        """The script's result.  It runs as a procedure's body, so `return` works."""
        body = tcl_quote(script)
        if self.place == "procedure":
            call = f"db proc script_under_test {{}} {body}\nset result [db call script_under_test]"
        else:
            call = f"set result [apply [list {{}} {body}]]"
        whole = f"""
            package require tp
            tp::connect db {tcl_quote(self.url)} {options}
            {call}
            db close
            fconfigure stdout -encoding utf-8 -translation lf
            puts -nonewline $result
        """
        return str(run_tcl(whole, env=env).stdout)

    def error_code(self, script: str) -> str:
        """The -errorcode with which the script fails, such as "TP INVALID"; "" if it does not."""
        if self.place == "procedure":
            script = f"db proc failing_script {{}} {tcl_quote(script)}; db call failing_script"
        caller = Tcl("unix", self.url) if self.place == "procedure" else self
        return caller(f"if {{[catch {tcl_quote(script)} - o] == 1}} {{dict get $o -errorcode}}")
