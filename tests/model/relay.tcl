# Runs `db` commands for sessions.py.  The arguments are those of tp::connect.
#
# A request is a line: "list" or "word", which is the shape of its result, then the command's words.
# The answer is a line too: "ok" and the result's words, or "error", the code and the message.
# Words travel as "x" and their UTF-8 in hex, which no byte can upset.

package require tp

proc Decode {word} {
    encoding convertfrom utf-8 [binary decode hex [string range $word 1 end]]
}

proc Encode {text} {
    return x[binary encode hex [encoding convertto utf-8 $text]]
}

tp::connect db {*}$argv
fconfigure stdout -buffering line
while {[gets stdin line] >= 0} {
    set words [lassign [split $line] shape]
    try {
        set result [db {*}[lmap word $words {Decode $word}]]
        if {$shape eq "word"} {
            set result [list $result]
        }
        puts [list ok {*}[lmap word $result {Encode $word}]]
    } trap TP {message options} {
        puts [list error [Encode [lindex [dict get $options -errorcode] 1]] [Encode $message]]
    }
}
db close
