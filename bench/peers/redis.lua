-- TPC-B in one script.  KEYS: account, teller, branch, history.
-- ARGV: account, teller, branch, delta, time.
local delta = ARGV[4]
local balance = redis.call('HINCRBY', KEYS[1], 'balance', delta)
redis.call('HINCRBY', KEYS[2], 'balance', delta)
redis.call('HINCRBY', KEYS[3], 'balance', delta)
redis.call('RPUSH', KEYS[4],
    struct.pack('<i8i8i8i8i8c10', delta, ARGV[1], ARGV[2], ARGV[3], ARGV[5], '..........'))
return balance
