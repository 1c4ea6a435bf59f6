-- The files of this folder are joined into one script, which runs a batch of
-- operations, one for each key. It has no shebang, because Redis refuses such
-- a script outright when memory is full.
--
-- KEYS: the epoch counter, then a key for each operation. While a cluster
--       moves a slot, a script can name only one key, and so has no counter.
-- ARGV: a verb for each operation and then '?' to report on the server's
--       settings, the lease in milliseconds, then each operation's arguments.
--
-- Most calls take a key that is free, or free a key that nobody waits for.
-- plain.lua answers those before the rest is set up, with a short
-- reply: the epoch of the grants, which is the time, or 0 if there are none.
-- Whatever it leaves undone, or half done, main.lua runs from the start.

local KEYS, ARGV, call = KEYS, ARGV, redis.call
local verbs, lease = ARGV[1], ARGV[2]

-- This captures the ticket of a lock record that has nothing else in it. The
-- key expires with that ticket, so it has not lapsed.
local ONLY_TICKET = '^1|%x*||([^,]*),[^;]*;$'
