-- The script runs a batch of operations, each on one key.
--
-- KEYS: the epoch counter, then a key for each operation. While a cluster
--       moves a slot, a script can name only one key, and so has no counter.
-- ARGV: a verb for each operation and then '?' to report on the server's
--       settings, the lease in milliseconds, then each operation's arguments.
--
--   x s X S  acquire   ticket, trace; the mode, in upper case if it may not wait
--   r        release   ticket, trace
--   n        renew     ticket, trace, epoch
--   c        confirm   ticket, trace, epoch, expiry
--   y        yield     ticket, trace, an acquire's verb, ticket, trace
--   t        stamp     a random number
--   v        validate  stamp
--   w W      swap      old, new, milliseconds to keep, most bytes to answer with; W makes it live
--   f        swap      likewise, but leaves a record that is live
--   g        peek      likewise, with old and new empty; never writes
--   q        list      none
--   p        permits   ticket, "version,turn,held,wanted,limit", trace
--
-- The reply is a list of strings: an answer for each operation, and then the
-- report. An answer is "status number milliseconds text", and may end after any
-- part; op.go says what the parts mean. A yield has two answers, and that of a swap,
-- a peek or a list is followed by data.
-- A list of one is sent as that string, which costs Redis less.
local reply, n, arg, first = {}, 0, 3, #KEYS - count

for i = 1, count do
  local verb, key = sub(verbs, i, i), KEYS[first + i]
  local value = written[key]
  if value == nil then
    value = initial[first + i]
  end

  if verb == 'w' or verb == 'W' or verb == 'f' or verb == 'g' then
    reply[n + 1], reply[n + 2] = swap(key, verb, ARGV[arg], ARGV[arg + 1], ARGV[arg + 2], ARGV[arg + 3])
    n, arg = n + 2, arg + 4
  elseif verb == 'p' then
    reply[n + 1] = set_permits(key, value, ARGV[arg], ARGV[arg + 1], ARGV[arg + 2])
    n, arg = n + 1, arg + 3
  elseif verb == 'q' then
    if not now then
      read_clock()
    end
    reply[n + 1], reply[n + 2] = value and 'done ' .. digits(now) or 'gone', value or ''
    n = n + 2
  elseif verb == 'y' then
    reply[n + 1] = update_queue(key, value, 'r', arg)
    if written[key] ~= nil then
      value = written[key]
    end
    reply[n + 2] = update_queue(key, value, ARGV[arg + 2], arg + 3, true)
    n, arg = n + 2, arg + 5
  else
    reply[n + 1] = update_queue(key, value, verb, arg)
    n, arg = n + 1, arg + ((verb == 't' or verb == 'v') and 1 or verb == 'n' and 3 or verb == 'c' and 4 or 2)
  end
end

if count == 0 then -- the caller wants an epoch to confirm
  read_clock()
  reply[1] = 'done ' .. draw_epoch(counter)
end

-- Deletions come last, because after one Redis would not say that memory is full.
local empty = {}
for key, value in pairs(written) do
  if not value then
    empty[#empty + 1] = key
  end
end
if empty[1] then
  call('DEL', unpack(empty))
end

if report then
  local info = try('INFO', 'memory')
  local policy = type(info) == 'string' and match(info, 'maxmemory_policy:(%S+)') or ''
  local may_publish = type(try('PUBLISH', wake, '')) == 'number'
  reply[#reply + 1] = 'done ' .. (may_publish and '1' or '0') .. ' 0 ' .. policy
end
return reply[2] and reply or reply[1]
