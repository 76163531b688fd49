# The TPC-B transaction in each mode.  Each returns the account's balance.
# tpcb_procedure.tcl holds the steps, which run as they stand in the client or in the server.

namespace eval tpcb::mode {
    variable steps [bench::read_file [file join $bench::dir lib tpcb_procedure.tcl]]

    # tclint-disable-next-line command-args
    proc interactive {account teller branch delta time} [list db transaction $steps]

    proc call {account teller branch delta time} {
        db call tpcb $account $teller $branch $delta $time
    }

    proc batch {account teller branch delta time} {
        set entry [list account $account teller $teller branch $branch delta $delta time $time \
            filler ........]
        set results [db batch [list \
            [list incr accounts $account $delta -field balance] \
            [list incr tellers $teller $delta -field balance] \
            [list incr branches $branch $delta -field balance] \
            [list append history $entry]]]
        return [lindex $results 0]
    }

    proc readonly {account teller branch delta time} {
        db transaction {
            set record [db get accounts $account]
            db get tellers $teller
            db get branches $branch
        }
        return [dict get $record balance]
    }

    # Deliberately naive: it asks for each write lock while it holds the read lock, so two
    # transactions on one branch deadlock.  The paper's Figure 9 measured this.
    proc readwrite {account teller branch delta time} {
        db transaction -retries 1000000 {
            set balances [lmap table {accounts tellers branches} \
                key [list $account $teller $branch] {
                set balance [expr {[dict get [db get $table $key] balance] + $delta}]
                db update $table $key [list balance $balance]
                set balance
            }]
            db append history [list account $account teller $teller branch $branch \
                delta $delta time $time filler ........]
        }
        return [lindex $balances 0]
    }
}
