# Read a whole table: in one transaction with -atomic, and otherwise in one for each batch.

source [file join [file dirname [info script]] bench.tcl]

proc ReadAll {table} {
    set from 0
    while {[llength [set rows [db scan $table -from $from -limit 1000]]] > 0} {
        set from [expr {[lindex $rows end-1] + 1}]
    }
    return [expr {$from > 0}]
}

proc main {} {
    set options [bench::options {URL TABLE} 2 2 {-atomic {flag 0}}]
    lassign [dict get $options operands] url table
    bench::connect $url $options
    if {[dict get $options -atomic]} {
        db transaction { return [ReadAll $table] }
    }
    return [ReadAll $table]
}

bench::run main
