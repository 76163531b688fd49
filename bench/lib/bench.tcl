# What the Tcl benchmarks share: options, connecting, progress, tables and JSON.

namespace eval bench {
    variable dir [file dirname [file dirname [file normalize [info script]]]]
    variable build [file join [file dirname $dir] build]
    if {[info exists ::env(TP_BUILD)]} {
        set build [file join [file dirname $dir] $::env(TP_BUILD)]
    }

    # Passed on to tp::connect.  A password comes from TP_PASSWORD.
    variable connect_options {
        -cachesize {text "" SIZE}
        -sync {choice "" {full write off}}
        -user {text "" NAME}
        -cafile {text "" FILE}
    }
}

# Run a benchmark's main procedure, which returns whether its check passed, and exit.
proc bench::run {main} {
    set name [file tail $::argv0]
    try {
        exit [expr {![::$main]}]
    } trap {BENCH USAGE} message {
        puts stderr "$name: $message"
        exit 2
    } trap {BENCH} message - trap {TP} message {
        puts stderr "$name: $message"
        exit 1
    }
}

# Read the command line into a dict; the words that are not options are under "operands".
# spec maps each option to {kind default hint}, where kind is flag, text, choice (hint lists
# them), count (hint is the least) or number (above 0; hint names the unit).
proc bench::options {operands least most spec} {
    set usage "usage: [file tail $::argv0] $operands"
    set options [dict create operands {}]
    dict for {name rule} $spec {
        lassign $rule kind default hint
        dict set options $name $default
        set shown [dict create flag {} count N choice [join $hint |] number $hint text $hint]
        append usage "\n    ?[string trim "$name [dict get $shown $kind]"]?"
    }
    set words $::argv
    while {[llength $words] > 0} {
        set words [lassign $words word]
        if {$word in {-help --help -h}} {
            puts $usage
            exit 0
        } elseif {![string match -* $word]} {
            dict lappend options operands $word
        } elseif {![dict exists $spec $word]} {
            throw {BENCH USAGE} "unknown option \"$word\"\n$usage"
        } elseif {[lindex [dict get $spec $word] 0] eq "flag"} {
            dict set options $word 1
        } elseif {[llength $words] == 0} {
            throw {BENCH USAGE} "$word needs a value"
        } else {
            set words [lassign $words value]
            dict set options $word [Checked $word $value {*}[dict get $spec $word]]
        }
    }
    set given [llength [dict get $options operands]]
    if {$given < $least || $given > $most} {
        throw {BENCH USAGE} "expected $operands\n$usage"
    }
    return $options
}

proc bench::Checked {name value kind default hint} {
    if {$kind eq "choice" && $value ni $hint} {
        throw {BENCH USAGE} "$name must be one of [join $hint {, }], not \"$value\""
    }
    if {$kind eq "count"} {
        if {![regexp {^[0-9]{1,9}$} $value] || [scan $value %d] < $hint} {
            throw {BENCH USAGE} "$name must be a whole number from $hint, not \"$value\""
        }
        return [scan $value %d]
    }
    if {$kind eq "number"} {
        if {![regexp {^[0-9]{0,9}\.?[0-9]{1,9}$} $value] || [scan $value %f] == 0} {
            throw {BENCH USAGE} "$name must be a number above 0, not \"$value\""
        }
        return [scan $value %f]
    }
    return $value
}

# Make the command ::db, with the installed package or else the one built in this checkout.
proc bench::connect {url options args} {
    variable build
    variable connect_options
    if {[catch {package require tp}]} {
        lappend ::auto_path [file join $build lib]
        package require tp
    }
    foreach name [dict keys $connect_options] {
        if {[dict exists $options $name] && [dict get $options $name] ne ""} {
            lappend args $name [dict get $options $name]
        }
    }
    if {"-user" in $args && [info exists ::env(TP_PASSWORD)]} {
        lappend args -password $::env(TP_PASSWORD)
    }
    uplevel #0 [list tp::connect db $url {*}$args]
}

proc bench::read_file {path} {
    set channel [open $path]
    try {
        return [read $channel]
    } finally {
        close $channel
    }
}

# Redraw one line on a terminal; elsewhere write a line for each quarter.
proc bench::progress {what done total} {
    variable shown
    set is_terminal [dict exists [fconfigure stderr] -mode]
    set step [expr {$is_terminal ? 1 : 25}]
    set line "$what: [expr {100 * $done / $total / $step * $step}]% of $total"
    if {[info exists shown] && $shown eq $line} {
        return
    }
    set shown $line
    puts -nonewline stderr $line[expr {$is_terminal && $done < $total ? "\r" : "\n"}]
}

proc bench::median {numbers} {
    set sorted [lsort -real $numbers]
    set count [llength $sorted]
    set low [lindex $sorted [expr {($count - 1) / 2}]]
    return [expr {($low + [lindex $sorted [expr {$count / 2}]]) / 2.0}]
}

# What each counter has gained.
proc bench::gains {before after} {
    return [dict map {name value} $after {
        if {![string is entier -strict $value]} continue
        expr {$value - [dict get $before $name]}
    }]
}

# The first column is set left and the others right.
proc bench::print_table {rows} {
    set widths {}
    foreach row $rows {
        set widths [lmap cell $row width $widths {
            expr {max([string length $cell], $width eq "" ? 0 : $width)}
        }]
    }
    lset widths 0 -[lindex $widths 0]
    foreach row $rows {
        set cells [lmap cell $row width $widths {format "%*s" $width $cell}]
        puts "  [string trimright [join $cells {   }]]"
    }
}

# The values must be JSON already: numbers are, and the procedures below make the rest.
proc bench::json_object {members} {
    return "{[join [lmap {name value} $members {format {"%s": %s} $name $value}] {, }]}"
}

proc bench::json_string {text} {
    set escaped ""
    foreach character [split $text ""] {
        set code [scan $character %c]
        set is_plain [expr {$code >= 32 && $code < 127 && $character ni {\" \\}}]
        append escaped [expr {$is_plain ? $character : [format {\u%04x} $code]}]
    }
    return "\"$escaped\""
}

proc bench::json_boolean {value} {
    return [expr {$value ? "true" : "false"}]
}

proc bench::ratio {dividend divisor {places 2}} {
    if {$divisor == 0} {
        return null
    }
    return [format %.*f $places [expr {double($dividend) / $divisor}]]
}
