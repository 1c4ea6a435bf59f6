-- The files of this folder are joined into one script, in the order store, watch,
-- queue, record, main. Start reading at main.lua. The script has no shebang,
-- because Redis refuses such a script outright when memory is full.
--
-- Redis builds every function and table anew on each run, while a caller waits,
-- so the script has few of them.
--
-- This file has the clock, the reads and writes, and the epochs.

local KEYS, ARGV, call, try = KEYS, ARGV, redis.call, redis.pcall
local match, sub, tonumber = string.match, string.sub, tonumber

-- A session's channel is wake and its ID. script.go fills this in.
local wake = 'WAKE_PREFIX'

local verbs, lease = ARGV[1], ARGV[2]
local report = sub(verbs, -1) == '?'
local count = report and #verbs - 1 or #verbs
local counter = #KEYS > count and KEYS[1]

-- digits prints a time or an epoch. Lua itself would print 1.79e+15, '%.0f' is
-- slow, and a single '%d' overflows on a 32-bit server.
local function digits(n)
  return string.format('%d%08d', (n - n % 1e8) / 1e8, n % 1e8)
end

-- read_clock sets these, at the first operation that needs them.
local micros, now, lease_end, lease_end_text
local function read_clock()
  local time = call('TIME')
  micros = time[1] * 1000000 + time[2]
  now = (micros - micros % 1000) / 1000
  lease_end = now + lease
  lease_end_text = digits(lease_end)
end

-- initial has the value of each of KEYS at the start. A batch may name a key
-- twice, so written has each key's value since, or false if it is to be deleted.
-- Swaps have a script to themselves, and read their records one by one.
local initial, written = match(verbs, '^[wWfg]') and {} or call('MGET', unpack(KEYS)), {}

-- set runs SET with these options, and returns nil or a status. When memory is full,
-- only a forced write happens. Redis refuses nothing after a script's first write, so
-- a forced write starts with PERSIST, which is always allowed.
local full = false
local function set(force, key, value, ...)
  local reply = full or try('SET', key, value, ...)
  if full or reply and reply.err then
    full = full or match(reply.err, 'OOM ') ~= nil
    if full and not force then
      return 'full'
    elseif full then
      call('PERSIST', key)
    end
    -- Any other error is raised here, so that the client sees READONLY and the like.
    reply = call('SET', key, value, ...)
  end
  if not reply then
    return 'foreign' -- NX met a key of a type that MGET reads as absent
  end
  written[key] = value
end

-- draw_epoch returns an epoch above all that key has had: the time in
-- microseconds, or one more than the counter. Epochs need only rise key by key,
-- so the latest serves again for a key that this script has not written yet.
local drawn
local function draw_epoch(key)
  if not drawn or written[key] ~= nil then
    drawn = digits(math.max((tonumber(drawn or initial[1]) or 0) + 1, micros))
    set(true, counter, drawn)
  end
  return drawn
end
