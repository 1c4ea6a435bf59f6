-- A Once record is one string:
--
--   1|when it stops being live, or 0|data
--
-- swap returns its answer, and the data of the record that blocked it, if any.
local function swap(key, value, live, old, new, keep)
  if not now then
    read_clock()
  end
  if value then
    local live_until, at = match(value, '^1|(%d+)|()')
    local data = at and sub(value, at) or ''
    if data == '' or (data ~= old and data ~= new) then
      local running = live_until and tonumber(live_until) > now
      return 'blocked ' .. (running and '1 ' or '0 ') .. call('PTTL', key), data
    end
  end

  -- When memory is full, work that has begun may finish, but no more may begin.
  local record, failure = '1|' .. (live and lease_end_text or '0') .. '|' .. new
  if value then
    failure = set(true, key, record, 'PX', keep)
  else
    failure = set(not live, key, record, 'PX', keep, 'NX')
  end
  if failure == 'foreign' then
    return 'blocked 0 ' .. call('PTTL', key), ''
  end
  return failure or 'done', ''
end
