-- This file holds the clock, the counter and the writes.

local report = string.sub(verbs, -1) == '?'
local count = report and #verbs - 1 or #verbs
local skip = #KEYS - count
local counter = skip == 1 and KEYS[1]

-- An operation answers with a status, or {status, number, milliseconds, text}.
-- script.go has the same list.
local GONE, DONE, GRANTED, WAITING, DUE, BLOCKED, FOREIGN, FULL = 0, 1, 2, 3, 4, 5, 6, 7

-- changed has what this script did to a key: its new value, or true if it is
-- to be deleted at the end.
local changed, doomed = {}, {}

-- Lua would print a 16-digit number as 1.79e+15, so numbers that are stored
-- go through '%.0f' and then stay strings.
local micros, now, deadline
local function clock()
  local time = call('TIME')
  micros = time[1] * 1000000 + time[2]
  now = math.floor(micros / 1000)
  deadline = format('%.0f', now + lease)
end

-- put runs SET, and returns nil or a status. When memory is full, only a write
-- that must happen does. Redis refuses nothing after a script's first write,
-- so PERSIST, which it always allows, opens the way. For the same reason the
-- deletions come last: they would hide that memory is full.
local full = false
local function put(must, key, ...)
  if not full then
    local reply = redis.pcall('SET', key, ...)
    if not reply then
      return FOREIGN -- NX met a key that MGET could not read
    elseif not reply.err then
      return nil
    end
    full = match(reply.err, 'OOM ') ~= nil
  end
  if full then
    if not must then
      return FULL
    end
    call('PERSIST', key)
  end
  -- Any other error is raised here, so that the client sees READONLY and the like.
  if not call('SET', key, ...) then
    return FOREIGN
  end
end

-- save stores value for ttl milliseconds in a key that held old.
local function save(must, key, old, value, ttl)
  local failure
  if old then
    failure = put(must, key, value, 'PX', ttl)
  else
    failure = put(must, key, value, 'PX', ttl, 'NX')
  end
  if not failure then
    changed[key] = value
  end
  return failure
end

local function delete(key)
  changed[key] = true
  doomed[#doomed + 1] = key
end

-- Epochs need only rise key by key, so one draw serves every key that this
-- script has not changed yet.
local last = counter and tonumber(found[1]) or 0
local first
local function epoch_for(key)
  if first and not changed[key] then
    return first
  end
  last = math.max(last + 1, micros)
  local epoch = format('%.0f', last)
  put(true, counter, epoch)
  first = first or epoch
  return epoch
end
