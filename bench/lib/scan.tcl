# Read a whole table: in one transaction with -atomic, and otherwise in one for each batch.

source [file join [file dirname [info script]] bench.tcl]

proc main {} {
    set options [bench::options {URL TABLE} 2 2 {-atomic {flag 0}}]
    lassign [dict get $options operands] url table
    bench::connect $url $options
    set scan {
        for {set from 0} {[llength [set rows [db scan $table -from $from -limit 1000]]]} {} {
            set from [expr {[lindex $rows end-1] + 1}]
        }
    }
    if {[dict get $options -atomic]} {
        db transaction $scan
    } else {
        eval $scan
    }
    return [expr {$from > 0}]
}

bench::run main
