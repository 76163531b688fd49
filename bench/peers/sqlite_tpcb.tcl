# TPC-B through SQLite's Tcl binding, on a database that the C driver has loaded.  Prints JSON.

foreach name {bench tpcb_rules} {
    source [file join [file dirname [info script]] .. lib $name.tcl]
}
package require sqlite3

proc transact {account teller branch delta time} {
    db transaction {
        db eval {
            UPDATE accounts SET balance = balance + $delta WHERE id = $account;
            UPDATE tellers SET balance = balance + $delta WHERE id = $teller;
            UPDATE branches SET balance = balance + $delta WHERE id = $branch;
            INSERT INTO history VALUES ($account, $teller, $branch, $delta, $time, zeroblob(30));
            SELECT balance FROM accounts WHERE id = $account
        }
    }
}

proc totals {} {
    return [dict create \
        accounts [db onecolumn {SELECT sum(balance) FROM accounts}] \
        tellers [db eval {SELECT branch, sum(balance) FROM tellers GROUP BY branch}] \
        branches [db eval {SELECT id, balance FROM branches}] \
        deltas [db onecolumn {SELECT coalesce(sum(delta), 0) FROM history}] \
        history [db onecolumn {SELECT count(*) FROM history}]]
}

proc main {} {
    set options [bench::options FILE 1 1 {-seconds {number 10 SECONDS}}]
    sqlite3 ::db [lindex [dict get $options operands] 0] -create 0 -nomutex 1
    db eval {
        PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
        PRAGMA cache_size = -262144; PRAGMA wal_autocheckpoint = 32768
    }
    lassign [db eval {SELECT count(*) FROM branches; SELECT count(*) FROM accounts}] scale accounts
    set history [dict get [totals] history]

    set start [clock microseconds]
    set histogram [tpcb::drive transact $scale $accounts [dict get $options -seconds]]
    set result [tpcb::figures $histogram [expr {[clock microseconds] - $start}]]

    set faults [tpcb::faults [totals] [expr {$history + [dict get $result commits]}]]
    dict set result version [bench::json_string "SQLite [db version]"]
    dict set result consistent [bench::json_boolean [expr {$faults eq ""}]]
    db close
    puts [bench::json_object $result]
    foreach fault $faults { puts stderr "check failed: $fault" }
    return [expr {$faults eq ""}]
}

bench::run main
