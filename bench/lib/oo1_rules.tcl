# OO1's rules, for any store: the seeded data, the timed operations and their check.
#
# A part is {id record connections}, and records are dicts.  A store is a namespace with:
#   lookup ids, traverse id near far    visit parts; return {visits sum}, summing x and y.  A
#                                       traversal goes from connections' near ends to far ones.
#   insert parts                        add them in one transaction
#   remove first_id                     delete the parts from there on, with their connections;
#                                       return {parts sum connections}
#   chill                               empty every cache; return whether it could
#   counters start|end                  a dict with round_trips and page_reads

namespace eval oo1 {
    variable operations {lookup forward backward insert}
    variable hops 7
    variable traversal_visits 3280
    variable inserted_type part-added

    # The same data in memory, which says what each run must find.
    variable sums
    variable neighbours
}

# OO1's null procedure.
proc oo1::visit {x y} {}

proc oo1::Random {count} {
    return [expr {int(rand() * $count)}]
}

# Nine connections in ten go to the nearest hundredth of the parts.
proc oo1::MakePart {id parts type} {
    set record [dict create type $type x [Random 100000] y [Random 100000]]
    dict set record build [expr {631152000 + [Random 315360000]}]
    set zone [expr {$parts / 100}]
    set zone_start [expr {max(1, min($id - $zone / 2, $parts - $zone + 1))}]
    set connections [lmap - {1 2 3} {
        set to [expr {rand() < 0.9 ? $zone_start + [Random $zone] : 1 + [Random $parts]}]
        dict create from $id to $to type conn-type[Random 10] length [Random 100000]
    }]
    return [list $id $record $connections]
}

proc oo1::sum_of {record} {
    return [expr {[dict get $record x] + [dict get $record y]}]
}

# Generate the database.  Unless it is empty, load is called with each thousand parts.
proc oo1::generate {parts load} {
    variable sums
    variable neighbours
    expr {srand(19920120)}
    set pending {}
    for {set id 1} {$id <= $parts} {incr id} {
        set part [MakePart $id $parts part-type[Random 10]]
        set sums($id) [sum_of [lindex $part 1]]
        foreach connection [lindex $part 2] {
            lappend neighbours(from,$id) [dict get $connection to]
            lappend neighbours(to,[dict get $connection to]) $id
        }
        if {$load eq ""} continue
        lappend pending $part
        if {[llength $pending] == 1000 || $id == $parts} {
            {*}$load $pending
            set pending {}
            bench::progress "loading parts" $id $parts
        }
    }
}

proc oo1::Expected {ids {near ""}} {
    variable hops
    variable sums
    variable neighbours
    set visited $ids
    for {set hop 0} {$near ne "" && $hop < $hops} {incr hop} {
        # An empty lappend reads a list that may be missing.
        set ids [concat {*}[lmap id $ids {lappend neighbours($near,$id)}]]
        lappend visited {*}$ids
    }
    return [list [llength $visited] [tcl::mathop::+ {*}[lmap id $visited {set sums($id)}]]]
}

# Choose a run's work: the store's command, and what it must find.
proc oo1::Plan {operation parts} {
    variable inserted_type
    switch $operation {
        lookup {
            set ids [lmap - [lrepeat 1000 {}] {expr {1 + [Random $parts]}}]
            return [list [list lookup $ids] [Expected $ids]]
        }
        forward - backward {
            set id [expr {1 + [Random $parts]}]
            set ends [dict get {forward {from to} backward {to from}} $operation]
            return [list [list traverse $id {*}$ends] [Expected $id [lindex $ends 0]]]
        }
        insert {
            set id $parts
            set added [lmap - [lrepeat 100 {}] {MakePart [incr id] $parts $inserted_type}]
            set sum [tcl::mathop::+ {*}[lmap part $added {sum_of [lindex $part 1]}]]
            return [list [list insert $added] [list 100 $sum 300]]
        }
    }
}

# What the whole machine has read from its disks, or 0 where it does not say.
proc oo1::DiskReadKib {} {
    set kib 0
    if {[file readable /proc/vmstat]} {
        regexp -line {^pgpgin (\d+)} [bench::read_file /proc/vmstat] - kib
    }
    return $kib
}

proc oo1::Run {store operation parts} {
    variable traversal_visits
    lassign [Plan $operation $parts] command expected
    lset command 0 ${store}::[lindex $command 0]

    set disk_kib [DiskReadKib]
    set before [${store}::counters start]
    set start [clock microseconds]
    set found [{*}$command]
    set ms [expr {([clock microseconds] - $start) / 1000.0}]
    set run [bench::gains $before [${store}::counters end]]
    dict set run disk_kib [expr {[DiskReadKib] - $disk_kib}]

    if {$operation eq "insert"} {
        set found [${store}::remove [expr {$parts + 1}]]
    }
    lassign $found visits sum
    if {$operation eq "backward"} {
        set ms [expr {$ms * $traversal_visits / $visits}]
    }
    set is_right [expr {$found eq $expected}]
    if {!$is_right} {
        puts stderr "check failed: $operation found {$found}, but the data gives {$expected}"
    }
    return [dict replace $run ms $ms visits $visits sum $sum is_right $is_right]
}

# Returns each operation's figures, and "consistent".  The counts are the last run's.
proc oo1::measure {store parts runs} {
    variable operations
    set results [dict create consistent 1]
    foreach operation $operations seed {1185321093 706423117 1500450271 982451653} {
        expr {srand($seed)}
        set is_cold [${store}::chill]
        set all [lmap - [lrepeat $runs {}] {Run $store $operation $parts}]
        if {0 in [lmap run $all {dict get $run is_right}]} {
            dict set results consistent 0
        }
        set warm [lassign $all cold]
        set warm_ms [bench::median [lmap run $warm {dict get $run ms}]]
        dict set results $operation [dict create \
            cold_ms [bench::ratio [dict get $cold ms] $is_cold 3] \
            warm_ms [format %.3f $warm_ms] \
            {*}[dict filter [lindex $warm end] key visits round_trips sum] \
            cold_page_reads [dict get $cold page_reads] \
            cold_disk_kib [dict get $cold disk_kib]]
    }
    return $results
}

# members are the JSON object's other members.
proc oo1::json {results members} {
    variable operations
    foreach operation $operations {
        lappend members $operation [bench::json_object [dict get $results $operation]]
    }
    lappend members consistent [bench::json_boolean [dict get $results consistent]]
    return [bench::json_object $members]
}
