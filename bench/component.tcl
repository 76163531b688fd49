#!/usr/bin/env tclsh
# The paper's Figure 4: one record by one command, against eight lock and buffer commands.
#
# Give a file: URL, a server's URL or both.  For a kind that is missing, a temporary database or
# a private daemon is used.

source [file join [file dirname [info script]] lib bench.tcl]

namespace eval component {
    variable record_bytes 100
    variable records_per_leaf 80
    variable leaves 100
    variable records [expr {$records_per_leaf * $leaves}]
}

proc component::Record {key} {
    variable record_bytes
    return [format %0*d $record_bytes $key]
}

# The same records twice: in a B-tree, and in a tree of raw pages whose root lists its leaves.
proc component::Load {} {
    variable leaves
    variable records_per_leaf
    db transaction {
        db create component_records -key int
        db create component_pages -type raw
        set root [db buf alloc component_pages]
        db buf get component_pages $root
        set key -1
        for {set slot 0} {$slot < $leaves} {incr slot} {
            set keys [lmap - [lrepeat $records_per_leaf {}] {incr key}]
            db batch [lmap each $keys {list put component_records $each [Record $each]}]
            set leaf [db buf alloc component_pages]
            db buf get component_pages $leaf
            db buf write component_pages $leaf 0 [join [lmap each $keys {Record $each}] ""]
            db buf unpin component_pages $leaf
            db buf write component_pages $root [expr {4 * $slot}] [binary format i $leaf]
        }
    }
}

proc component::ByRecord {key} {
    return [db get component_records $key]
}

proc component::ByComponents {key} {
    variable record_bytes
    variable records_per_leaf
    db lock acquire page:component_pages:1 read
    set page [db buf get component_pages 1]
    binary scan $page "@[expr {4 * ($key / $records_per_leaf)}] i" leaf
    db buf unpin component_pages 1
    db lock acquire page:component_pages:$leaf read
    db lock release page:component_pages:1

    set page [db buf get component_pages $leaf]
    binary scan $page "@[expr {$record_bytes * ($key % $records_per_leaf)}] a$record_bytes" record
    db buf unpin component_pages $leaf
    db lock release page:component_pages:$leaf
    return $record
}

# Microseconds for each fetch, with begin and commit spread over them all.
proc component::Time {fetch keys} {
    set start [clock microseconds]
    db transaction {
        set found [lmap key $keys {$fetch $key}]
    }
    set elapsed_us [expr {[clock microseconds] - $start}]
    foreach key $keys record $found {
        if {$record ne [Record $key]} {
            throw {BENCH CHECK} "check failed: $fetch gave the wrong record for key $key"
        }
    }
    return [expr {double($elapsed_us) / [llength $keys]}]
}

proc component::Measure {url options} {
    variable records
    bench::connect $url $options
    if {"component_pages" ni [db tables]} Load
    expr {srand(19920120)}
    foreach - [lrepeat [dict get $options -runs] {}] {
        set keys [lmap - [lrepeat [dict get $options -fetches] {}] {expr {int(rand() * $records)}}]
        lappend record_us [Time ByRecord $keys]
        lappend component_us [Time ByComponents $keys]
    }
    db close
    set record_us [bench::median $record_us]
    set component_us [bench::median $component_us]
    return [dict create record_us [format %.2f $record_us] \
        component_us [format %.2f $component_us] ratio [bench::ratio $component_us $record_us]]
}

proc component::MeasurePrivateDaemon {dir options} {
    set program [file join $bench::build bin tpserver]
    if {![file executable $program]} {
        set program tpserver
    }
    set daemon [open |[list $program --dir $dir 2>$dir.log]]
    try {
        if {![regexp {^ready (.*)} [gets $daemon] - url]} {
            throw {BENCH DAEMON} "could not start tpserver: [bench::read_file $dir.log]"
        }
        return [Measure $url $options]
    } finally {
        catch {exec sh -c {kill $0} [pid $daemon]}
        catch {close $daemon}
    }
}

proc main {} {
    set options [bench::options {?FILE_URL? ?SERVER_URL?} 0 2 [dict merge {
        -fetches {count 1000 1}
        -runs {count 5 1}
        -json {flag 0}
    } $bench::connect_options]]
    set file_url [lsearch -inline [dict get $options operands] file:*]
    set server_url [lsearch -inline -not [dict get $options operands] file:*]
    set file_options [dict filter $options key -fetches -runs -cachesize -sync]
    set server_options [dict remove $options -cachesize -sync]

    set scratch [exec mktemp -d]
    try {
        if {$file_url eq ""} {
            set file_url file:$scratch/embedded
        }
        set embedded [component::Measure $file_url $file_options]
        if {$server_url eq ""} {
            set socket [component::MeasurePrivateDaemon $scratch/served $server_options]
        } else {
            set socket [component::Measure $server_url $server_options]
        }
    } finally {
        file delete -force $scratch
    }
    dict set embedded paper_ratio 2
    dict set socket paper_ratio 3

    if {[dict get $options -json]} {
        puts [bench::json_object [list \
            embedded [bench::json_object $embedded] socket [bench::json_object $socket]]]
        return 1
    }
    puts "Fetching one record, in microseconds"
    bench::print_table [list {"" "one command" "eight commands" ratio "the paper's"} \
        {*}[lmap place {embedded socket} {
            lassign [dict values [set $place]] record_us component_us ratio paper_ratio
            list $place $record_us $component_us $ratio:1 $paper_ratio:1
        }]]
    return 1
}

bench::run main
