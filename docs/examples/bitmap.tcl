# A transactional allocator of block numbers, on the lock and buffer commands.
#
#     tclsh bitmap.tcl URL allocate | free BLOCK | used
#
# Each page of the raw table "bitmap" holds a bit for each of 8 * page_bytes blocks: 1 if it is in
# use.  A new page is all zeros, so one that an abort leaves behind is simply free.  Inside a
# caller's transaction these procedures nest, and so commit or abort with the caller's other work.

package require tp

namespace eval bitmap {}

# Step 1: a raw table is a file that the buffer manager reads and writes.
proc bitmap::create {db} {
    $db create bitmap -type raw -ifnotexists
}

# Steps 2, 3 and 5: lock a page, get it, and unpin it after body, which sees it as 0s and 1s.
# An error fails the transaction, and that drops the pin.
proc bitmap::WithPage {db page access bitsName body} {
    upvar 1 $bitsName bits
    $db lock acquire page:bitmap:$page $access
    binary scan [$db buf get bitmap $page] b* bits
    uplevel 1 $body
    $db buf unpin bitmap $page
}

# Steps 4 and 6: a write logs the byte before and after, and those are its undo and redo.
proc bitmap::SetBit {db page bits index value} {
    set offset [expr {$index / 8}]
    set bits [string replace $bits $index $index $value]
    set byte [string range $bits [expr {8 * $offset}] [expr {8 * $offset + 7}]]
    $db buf write bitmap $page $offset [binary format b8 $byte]
}

proc bitmap::Size {db pagesName blocksName} {
    upvar 1 $pagesName pages $blocksName blocksPerPage
    set table [$db describe bitmap]
    set pages [dict get $table pages]
    set blocksPerPage [expr {8 * [dict get $table page_bytes]}]
}

# Take a free block, the lowest if there is one, and return its number.
proc bitmap::allocate {db} {
    $db transaction {
        Size $db pages blocksPerPage
        set page 0
        set index -1
        while {$index < 0} {
            set page [expr {$page < $pages ? $page + 1 : [$db buf alloc bitmap]}]
            WithPage $db $page write bits {
                set index [string first 0 $bits]
                if {$index >= 0} {
                    SetBit $db $page $bits $index 1
                }
            }
        }
        return [expr {($page - 1) * $blocksPerPage + $index}]
    }
}

proc bitmap::free {db block} {
    $db transaction {
        Size $db pages blocksPerPage
        if {![regexp {^(0|[1-9][0-9]*)$} $block] || $block >= $pages * $blocksPerPage} {
            throw {BITMAP UNUSED} "there is no block \"$block\""
        }
        set page [expr {$block / $blocksPerPage + 1}]
        set index [expr {$block % $blocksPerPage}]
        WithPage $db $page write bits {
            if {![string index $bits $index]} {
                throw {BITMAP UNUSED} "block $block is not in use"
            }
            SetBit $db $page $bits $index 0
        }
    }
    return
}

# The blocks in use, in order.
proc bitmap::used {db} {
    $db transaction {
        Size $db pages blocksPerPage
        set blocks {}
        for {set page 1} {$page <= $pages} {incr page} {
            WithPage $db $page read bits {
                foreach index [lsearch -all -exact [split $bits {}] 1] {
                    lappend blocks [expr {($page - 1) * $blocksPerPage + $index}]
                }
            }
        }
        return $blocks
    }
}

if {[info script] eq $::argv0} {
    set arguments [lassign $argv url command]
    if {[list $command [llength $arguments]] ni {{allocate 0} {free 1} {used 0}}} {
        puts stderr "usage: tclsh bitmap.tcl URL allocate | free BLOCK | used"
        exit 2
    }
    try {
        tp::connect db $url
        bitmap::create db
        puts [bitmap::$command db {*}$arguments]
        db close
    } on error message {
        puts stderr "bitmap: $message"
        exit 1
    }
}
