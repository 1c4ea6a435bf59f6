-- While optimistic readers watch a key, its lock record has this part:
--
--   stamp,watchers,expiry
--
-- update_watch returns the new watch, its expiry, and the answer to a stamp or a
-- validate that has one. It returns nil if the watch can't be read.
local function update_watch(watch, held_exclusively, verb, argument)
  local stamp, watchers, expiry = match(watch, '^(%d+),(%d+),(%d+)$')
  if not stamp and watch ~= '' then
    return nil
  elseif held_exclusively then
    return '', 0, verb == 't' and 'blocked'
  elseif not stamp or tonumber(expiry) <= now then
    stamp, watchers = nil, 0
  end

  local answer
  if verb == 't' then
    -- A stamp is the time plus a random number, so that neither a second run of
    -- this call nor another server's clock brings back one that was cancelled.
    stamp, watchers, expiry = stamp or digits(micros + argument), watchers + 1, digits(now + 60000)
    answer = 'done ' .. stamp
  elseif verb == 'v' and stamp == argument then
    watchers, answer = watchers - 1, 'done'
  end
  if watchers == 0 then
    return '', 0, answer
  end
  return stamp .. ',' .. watchers .. ',' .. expiry, tonumber(expiry), answer
end
