# OO1 through SQLite's Tcl binding, with the steps of the mode "plain".  Prints JSON.

foreach name {bench oo1_rules} {
    source [file join [file dirname [info script]] .. lib $name.tcl]
}
package require sqlite3

namespace eval oo1::sqlite {
    # Both indexes cover the traversals, which never read the table of connections.
    variable schema {
        CREATE TABLE parts (id INTEGER PRIMARY KEY, type TEXT, x INT, y INT, build INT);
        CREATE TABLE connections (from_id INT, to_id INT, type TEXT, length INT);
        CREATE INDEX by_from ON connections (from_id, to_id);
        CREATE INDEX by_to ON connections (to_id, from_id)
    }

    proc lookup {ids} {
        set sum 0
        db transaction {
            foreach id $ids {
                lassign [db eval {SELECT x, y FROM parts WHERE id = $id}] x y
                ::oo1::visit $x $y
                incr sum [expr {$x + $y}]
            }
        }
        return [list [llength $ids] $sum]
    }

    proc Descend {id hops query} {
        variable visits
        variable sum
        lassign [db eval {SELECT x, y FROM parts WHERE id = $id}] x y
        ::oo1::visit $x $y
        incr visits
        incr sum [expr {$x + $y}]
        if {[incr hops -1] < 0} return
        foreach next [db eval $query] { Descend $next $hops $query }
    }

    proc traverse {id near far} {
        variable visits 0
        variable sum 0
        db transaction {
            Descend $id $::oo1::hops "SELECT ${far}_id FROM connections WHERE ${near}_id = \$id"
        }
        return [list $visits $sum]
    }

    proc insert {parts} {
        db transaction {
            foreach part $parts {
                lassign $part id record connections
                lassign [dict values $record] type x y build
                db eval {INSERT INTO parts VALUES ($id, $type, $x, $y, $build)}
                foreach connection $connections {
                    lassign [dict values $connection] from to type length
                    db eval {INSERT INTO connections VALUES ($from, $to, $type, $length)}
                }
            }
        }
    }

    proc remove {first_id} {
        db transaction {
            db eval {
                SELECT count(*), sum(x + y) FROM parts WHERE id >= $first_id;
                SELECT count(*) FROM connections WHERE from_id >= $first_id;
                DELETE FROM parts WHERE id >= $first_id;
                DELETE FROM connections WHERE from_id >= $first_id
            }
        }
    }

    proc chill {} {
        return 0
    }

    proc counters {moment} {
        return {round_trips 0 page_reads 0}
    }
}

proc main {} {
    set options [bench::options FILE 1 1 {-parts {count 20000 100} -runs {count 10 2}}]
    set parts [dict get $options -parts]
    sqlite3 ::db [lindex [dict get $options operands] 0] -nomutex 1
    db eval {
        PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
        PRAGMA cache_size = -262144
    }
    db transaction {
        if {[db exists {SELECT 1 FROM sqlite_schema WHERE name = 'parts'}]} {
            oo1::generate $parts ""
        } else {
            db eval $::oo1::sqlite::schema
            oo1::generate $parts ::oo1::sqlite::insert
        }
    }
    # With no cold runs, the cache starts full.
    db eval {PRAGMA quick_check}
    set results [oo1::measure ::oo1::sqlite $parts [dict get $options -runs]]
    puts [oo1::json $results [list version [bench::json_string "SQLite [db version]"]]]
    db close
    return [dict get $results consistent]
}

bench::run main
