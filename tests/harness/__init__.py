"""What the tests share: real daemons, a RESP client, Tcl scripts, C drivers and certificates."""

from harness.certificates import Authority, Identity
from harness.daemon import Server
from harness.programs import (
    BUILD,
    ROOT,
    SANITIZER,
    TCLSH,
    TPCTL,
    TPSERVER,
    environment,
    preload,
    run,
    run_driver,
    run_tcl,
    run_tpctl,
    wait_until,
)
from harness.resp import Client, ReplyError, encode, raises
from harness.tcl import PLACES, Tcl, tcl_quote

__all__ = [
    "BUILD",
    "PLACES",
    "ROOT",
    "SANITIZER",
    "TCLSH",
    "TPCTL",
    "TPSERVER",
    "Authority",
    "Client",
    "Identity",
    "ReplyError",
    "Server",
    "Tcl",
    "encode",
    "environment",
    "preload",
    "raises",
    "run",
    "run_driver",
    "run_tcl",
    "run_tpctl",
    "tcl_quote",
    "wait_until",
]
