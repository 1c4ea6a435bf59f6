-- The verbs, and their arguments:
--
--   x s X S  acquire   ticket, trace
--   r        release   ticket, trace
--   n        renew     ticket, trace, epoch
--   c        confirm   ticket, trace, epoch, expiry
--   y        yield     ticket, trace, an acquire's verb, ticket, trace
--   t        stamp     a random number
--   v        validate  stamp
--   w W      swap      old, new, milliseconds to keep; W makes the record live
--
-- The reply is the first epoch drawn, an answer for each operation, and the
-- report if it was asked for.
local reply, at, operate, middle = {0}, 3, nil, nil

for i = 1, count do
  local verb, key = string.sub(verbs, i, i), KEYS[i + skip]
  local value = changed[key] or found[i + skip]
  local answer, arguments = nil, 2

  if verb == 'r' and value and value ~= true and match(value, ONLY_TICKET) == ARGV[at] then
    delete(key)
    answer = DONE
  else
    if not now then
      clock()
    end
    if not value and counter and (verb == 'x' or verb == 'X') then
      -- The key is free. A bare GRANTED stands for the first epoch drawn.
      middle = middle or ',x,' .. epoch_for(key) .. ',' .. deadline .. ','
      answer = save(false, key, false, '1|||' .. ARGV[at] .. middle .. ARGV[at + 1] .. ';', lease) or GRANTED
    elseif verb == 'w' or verb == 'W' then
      answer, arguments = swap(key, value, verb == 'W', ARGV[at], ARGV[at + 1], ARGV[at + 2]), 3
    else
      operate = operate or queue_operations()
      answer = operate(verb, key, value, unpack(ARGV, at, at + 4))
      arguments = (verb == 't' or verb == 'v') and 1 or verb == 'n' and 3 or verb == 'c' and 4 or verb == 'y' and 5 or 2
    end
  end
  reply[i + 1], at = answer, at + arguments
end

if count == 0 then -- the caller wants an epoch to confirm
  clock()
  epoch_for(counter)
end
reply[1] = tonumber(first or 0)

local deletions = 0
for i = 1, #doomed do
  if changed[doomed[i]] == true then -- or else it was written again
    deletions = deletions + 1
    doomed[deletions] = doomed[i]
  end
end
if deletions > 0 then
  call('DEL', unpack(doomed, 1, deletions))
end

if report then
  local info = redis.pcall('INFO', 'memory')
  local published = redis.pcall('PUBLISH', 'tierlock:v1:wake:', '')
  reply[count + 2] = {
    DONE,
    type(published) == 'number' and 1 or 0,
    0,
    type(info) == 'string' and match(info, 'maxmemory_policy:(%S+)') or '',
  }
end
return reply
