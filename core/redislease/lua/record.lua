-- A Once record is one string:
--
--   1|when it stops being live, or 0|data
--
-- A script stops once it has read or answered with so many bytes of records. It would
-- hold up Redis, and the link.
local may_read, may_answer = 4194304, 262144

-- swap returns its answer, and the data of the record that blocked it, if any.
local function swap(key, verb, old, new, keep, expected)
  if may_read <= 0 or may_answer <= 0 then
    return 'unread', ''
  elseif not now then
    read_clock()
  end
  local value = try('GET', key)
  if value and value.err then
    value = match(value.err, 'WRONGTYPE') and '' or call('GET', key) -- which raises any other error
  end
  local holds_claim = false
  if value then
    local live_until, at = match(value, '^1|(%d+)|()')
    local size = at and #value - at + 1 or 0
    may_read = may_read - #value
    if size > tonumber(expected) and size ~= #old and size ~= #new then
      return 'large ' .. size, ''
    end
    local data = at and sub(value, at) or ''
    local running = live_until and tonumber(live_until) > now
    if data == '' or (data ~= old and data ~= new) or running and verb == 'f' then
      may_answer = may_answer - size
      return 'blocked ' .. (running and '1 ' or '0 ') .. call('PTTL', key), data
    end
    holds_claim = data == new
  elseif verb == 'g' then
    return 'gone', ''
  end

  -- When memory is full, work that has begun may finish, but no more may begin.
  local live = verb == 'W'
  local record = '1|' .. (live and lease_end_text or '0') .. '|' .. new
  return set(not live or holds_claim, key, record, 'PX', keep) or 'done', ''
end
