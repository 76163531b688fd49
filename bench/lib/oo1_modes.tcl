# OO1 on tp in each mode: stores, as oo1_rules.tcl describes them.

# One request for each step, as in the paper.  The mode "cached" is this over the client cache.
namespace eval oo1::plain {
    namespace export remove chill counters

    proc lookup {ids} {
        db transaction {
            set sum 0
            foreach id $ids {
                lassign [db get parts $id -fields {x y}] x y
                ::oo1::visit $x $y
                incr sum [expr {$x + $y}]
            }
        }
        return [list [llength $ids] $sum]
    }

    proc Descend {id hops index far} {
        variable visits
        variable sum
        lassign [db get parts $id -fields {x y}] x y
        ::oo1::visit $x $y
        incr visits
        incr sum [expr {$x + $y}]
        if {[incr hops -1] < 0} return
        foreach {- next} [db scan connections -index $index -equal $id -field $far] {
            Descend $next $hops $index $far
        }
    }

    proc traverse {id near far} {
        db transaction {
            variable visits 0
            variable sum 0
            Descend $id $::oo1::hops by_$near $far
        }
        return [list $visits $sum]
    }

    proc insert {parts} {
        db transaction {
            foreach part $parts {
                lassign $part id record connections
                db insert parts $id $record
                foreach connection $connections { db append connections $connection }
            }
        }
    }

    proc remove {first_id} {
        db transaction {
            set parts [db scan parts -from $first_id]
            set connections [db scan connections -index by_from -from $first_id]
            db batch [concat \
                [lmap id [dict keys $parts] {list delete parts $id}] \
                [lmap number [dict keys $connections] {list delete connections $number}]]
        }
        set sum [tcl::mathop::+ {*}[lmap record [dict values $parts] {::oo1::sum_of $record}]]
        return [list [dict size $parts] $sum [dict size $connections]]
    }

    proc chill {} {
        db cache empty
        return 1
    }

    # Asking for the statistics is a round trip too, which must fall outside the run.
    proc counters {moment} {
        set before [db roundtrips]
        set page_reads [dict get [db stats] page_reads]
        set round_trips [expr {$moment eq "start" ? [db roundtrips] : $before}]
        return [dict create round_trips $round_trips page_reads $page_reads]
    }
}

# One request for each hop.
namespace eval oo1::batched {
    namespace import ::oo1::plain::*

    proc VisitAll {ids parts} {
        set sum 0
        foreach id $ids {
            lassign [dict get $parts $id] x y
            ::oo1::visit $x $y
            incr sum [expr {$x + $y}]
        }
        return $sum
    }

    proc lookup {ids} {
        return [list [llength $ids] [VisitAll $ids [db mget parts $ids -fields {x y}]]]
    }

    # A part that a hop reaches twice is fetched once and visited twice.
    proc traverse {start near far} {
        db transaction {
            set visits 0
            set sum 0
            set ids [list $start]
            for {set hops $::oo1::hops} {[llength $ids] > 0} {incr hops -1} {
                set distinct [lsort -integer -unique $ids]
                set onward [expr {$hops > 0 ? $distinct : {}}]
                set requests [list [list mget parts $distinct -fields {x y}]]
                foreach id $onward {
                    lappend requests [list scan connections -index by_$near -equal $id -field $far]
                }
                set found [lassign [db batch $requests] parts]
                incr visits [llength $ids]
                incr sum [VisitAll $ids $parts]

                if {$hops == 0} break
                foreach id $onward connections $found { set next($id) [dict values $connections] }
                set reached {}
                foreach id $ids { lappend reached {*}$next($id) }
                set ids $reached
            }
        }
        return [list $visits $sum]
    }

    proc insert {parts} {
        set requests {}
        foreach part $parts {
            lassign $part id record connections
            lappend requests [list insert parts $id $record]
            foreach connection $connections {
                lappend requests [list append connections $connection]
            }
        }
        db batch $requests
    }
}

# Stored procedures.  Outside OO1's rules, which want each visit to reach the client.
namespace eval oo1::server {
    namespace import ::oo1::plain::*

    proc define {} {
        db proc oo1_lookup {ids} {
            set sum 0
            foreach id $ids {
                lassign [db get parts $id -fields {x y}] x y
                incr sum [expr {$x + $y}]
            }
            return [list [llength $ids] $sum]
        }
        db proc oo1_traverse {start hops index far} {
            set visits 0
            set sum 0
            for {set ids [list $start]} {$hops >= 0} {incr hops -1} {
                set reached {}
                foreach id $ids {
                    lassign [db get parts $id -fields {x y}] x y
                    incr visits
                    incr sum [expr {$x + $y}]
                    if {$hops == 0} continue
                    foreach {- next} [db scan connections -index $index -equal $id -field $far] {
                        lappend reached $next
                    }
                }
                set ids $reached
            }
            return [list $visits $sum]
        }
        db proc oo1_insert {parts} {
            foreach part $parts {
                lassign $part id record connections
                db insert parts $id $record
                foreach connection $connections { db append connections $connection }
            }
        }
    }

    proc lookup {ids} {
        db call oo1_lookup $ids
    }

    proc traverse {id near far} {
        db call oo1_traverse $id $::oo1::hops by_$near $far
    }

    proc insert {parts} {
        db call oo1_insert $parts
    }
}
