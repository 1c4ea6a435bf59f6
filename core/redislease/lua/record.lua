-- A Once record is one string:
--
--   1|when it stops being live, or 0|data
local function swap(key, value, live, old, new, keep)
  if value then
    local live_until, data = match(value, '^1|(%d+)|()')
    data = data and string.sub(value, data) or ''
    if data == '' or (data ~= old and data ~= new) then
      local running = live_until and tonumber(live_until) > now
      return {BLOCKED, running and 1 or 0, call('PTTL', key), data}
    end
  end
  -- With memory full, work that has begun may finish, but no more may begin.
  local failure = save(value or not live, key, value, '1|' .. (live and deadline or '0') .. '|' .. new, keep)
  if failure == FOREIGN then
    return {BLOCKED, 0, call('PTTL', key), ''}
  end
  return failure or DONE
end
