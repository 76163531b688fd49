set balance [db incr accounts $account $delta -field balance]
db incr tellers $teller $delta -field balance
db incr branches $branch $delta -field balance
db append history [list account $account teller $teller branch $branch delta $delta time $time \
    filler ........]
return $balance
