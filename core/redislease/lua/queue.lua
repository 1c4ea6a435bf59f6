-- A lock record is one string:
--
--   1|trace of the last holder to leave|watch|ticket;ticket;
--
-- A ticket is session:id,mode,epoch,expiry,trace. Its mode is x or s, and its
-- epoch is 0 while it waits. One that waits far back has no trace, which would double
-- the length of a long queue. The watch is empty, or as in watch.lua.

-- grant returns the epoch of a ticket whose turn has come. Without the counter the
-- ticket is merely due: its session draws an epoch in another script, and confirms it.
local function grant(key, confirmed)
  return counter and draw_epoch(key) or confirmed or '0'
end

-- must_wait is the answer to an acquire that has about so many tickets ahead of it.
local function must_wait(may_queue, soonest, head_trace, ahead)
  if not may_queue then
    return 'blocked 0 0 ' .. head_trace
  end
  -- Nobody announces an expiry, so the waiter must ask again at the next one.
  local highest = math.max(tonumber(drawn or counter and initial[1]) or 0, micros - 1)
  return 'waiting ' .. digits(highest) .. ' ' .. soonest - now + 1 .. ' ' .. head_trace .. ' ' .. math.floor(ahead)
end

-- advance goes through a record's tickets in order. It drops those that have expired,
-- applies the verb to the caller's own, and grants those whose turn has come. mode is
-- that of an acquire, or nil. It returns nil if the record can't be read, or else:
--
--   the new record, which is value itself if nothing has changed;
--   when all of that expires, which is 0 if it is empty;
--   the answer, which for an acquire is nil if nothing is in its new ticket's way;
--   whether the caller's ticket was there;
--   the notices to send, or nil.
--
-- In a long queue it reads only the first few tickets, the caller's own, and those that
-- it may grant. The rest are copied as they are, and dropped when they near the front.
local function advance(key, value, verb, arg, mode)
  local header, last_trace, watch, at = match(value, '^(1|(%x*)|([%d,]*)|)()')
  if not at then
    return nil
  end
  -- The new record is parts, and then value from unchanged on.
  local parts, unchanged = {header}, at
  local latest, ahead, all_shared = 0, 0, true
  local answer, found, head_mode, head_trace, soonest, notices, own_at, skipped

  while at <= #value do
    local name, its_mode, epoch, expiry, trace, after = match(value, '^(%x+:%x+),([xs]),(%d+),(%d+),(%x*);()', at)
    if not name then
      return nil
    end
    local ends = tonumber(expiry)
    local stays, admitted = ends > now, not head_mode or all_shared and its_mode == 's'

    -- A renewal must name its epoch. A confirm must name its expiry, which shows that
    -- it has kept its turn, so that no later holder drew an epoch before it did.
    local own = stays and name == ARGV[arg]
      and (verb ~= 'n' or epoch ~= '0' and epoch == ARGV[arg + 2])
      and (verb ~= 'c' or epoch ~= '0' or expiry == ARGV[arg + 3])
    if own then
      found = true
      if ARGV[arg + 1] ~= '' and (admitted or ahead < 32) then
        trace = ARGV[arg + 1]
      end
      stays = verb ~= 'r' and (admitted or verb ~= 'X' and verb ~= 'S')
      expiry, ends = lease_end_text, lease_end
    end

    local due = stays and admitted and epoch == '0'
    if due then
      epoch = grant(key, own and verb == 'c' and ARGV[arg + 2])
      if not own then
        notices = notices or {}
        notices[#notices + 1] = {ticket = name, epoch = epoch}
      end
    end

    if own and (verb == 'r' or verb == 'n') then
      answer = 'done'
    elseif own and epoch ~= '0' then
      answer = 'granted ' .. epoch .. ' 0 ' .. last_trace
    elseif own then
      answer = admitted and 'due ' .. expiry or must_wait(stays, soonest, head_trace, ahead)
    end

    if own or due or not stays then
      parts[#parts + 1] = unchanged < at and sub(value, unchanged, at - 1) or nil
      parts[#parts + 1] = stays and name .. ',' .. its_mode .. ',' .. epoch .. ',' .. expiry .. ',' .. trace .. ';' or nil
      unchanged = after
    end
    if stays then
      head_mode, head_trace, all_shared = head_mode or its_mode, head_trace or trace, admitted and its_mode == 's'
      soonest, latest, ahead = math.min(ends, soonest or ends), math.max(ends, latest), ahead + 1
    elseif epoch ~= '0' then
      last_trace = trace
    end

    if ahead >= 8 and after <= #value then
      own_at = own_at or not found and string.find(value, ';' .. ARGV[arg] .. ',', after - 1, true) or #value
      local stop = own_at >= after - 1 and own_at or #value
      local waiter = all_shared and string.find(value, ',0,', after, true)
      if waiter then -- back up to the start of a ticket, whose name and mode are shorter than this
        stop = math.min(stop, (string.find(value, ';', math.max(after - 1, waiter - 40), true)))
      end
      ahead, after, skipped = ahead + (stop + 1 - after) / (after - at), stop + 1, true
    end
    at = after
  end

  if skipped then -- the key lasts as long as any of the tickets that were not read
    latest = math.max(latest, now + call('PTTL', key))
  end
  if mode and not found and head_mode and not (all_shared and mode == 's') then
    answer = must_wait(verb == mode, soonest, head_trace, ahead)
  end
  if watch ~= '' or verb == 't' then
    local ends, watch_answer
    watch, ends, watch_answer = update_watch(watch, (head_mode or mode) == 'x', verb, ARGV[arg])
    if not watch then
      return nil
    end
    answer, latest = watch_answer or answer, math.max(latest, ends)
  end
  if notices then
    notices.trace = last_trace
  end

  -- Redis hashes each string that Lua makes, and table.concat makes long ones over and over.
  parts[1] = '1|' .. last_trace .. '|' .. watch .. '|'
  if parts[4] then
    value = table.concat(parts) .. sub(value, unchanged)
  elseif parts[1] ~= header or unchanged > #header + 1 then
    value = parts[1] .. (parts[2] or '') .. (parts[3] or '') .. sub(value, unchanged)
  end
  return value, latest, answer, found, notices
end

-- update_queue carries out any operation on a lock, and returns its answer. value
-- is the key's record, and the operation's arguments start at ARGV[arg]. With
-- force, even a new ticket is stored when memory is full.
local function update_queue(key, value, verb, arg, force)
  local name = ARGV[arg]

  -- Releasing all that a record has leaves nothing to go through, and nobody to grant.
  if verb == 'r' and value and match(value, '^1|%x*||([^,]*),[^;]*;$') == name then
    written[key] = false
    return 'done'
  elseif not now then
    read_clock()
  end

  local mode = (verb == 'x' or verb == 'X') and 'x' or (verb == 's' or verb == 'S') and 's'
  local record, latest, answer, found, notices = '1|||', 0
  if value or not mode then
    record, latest, answer, found, notices = advance(key, value or record, verb, arg, mode)
    if not record then
      return 'foreign'
    end
  end

  -- An acquire whose ticket is not there adds it, unless it would wait and may not.
  local adds = mode and not found and (not answer or verb == mode)
  if adds then
    local epoch = answer and '0' or grant(key)
    local trace = answer and #record > 2048 and '' or ARGV[arg + 1]
    answer = answer or epoch ~= '0' and 'granted ' .. epoch or 'due ' .. lease_end_text
    record = record .. name .. ',' .. mode .. ',' .. epoch .. ',' .. lease_end_text .. ',' .. trace .. ';'
    latest = latest > lease_end and latest or lease_end
  end

  -- Store the record, or delete it if it is empty. When memory is full, nothing
  -- may be added, but what is there may be renewed, released and handed on.
  local failure
  if latest == 0 and value then
    written[key] = false
  elseif latest > 0 and (found or record ~= value) then -- WAIT needs a write, even of the same record
    local ttl = latest == lease_end and lease or string.format('%.0f', latest - now)
    if value or written[key] == false then
      failure = set(force or not (adds or verb == 't' and answer ~= 'blocked'), key, record, 'PX', ttl)
    else
      failure = set(force, key, record, 'PX', ttl, 'NX')
    end
  end
  if failure or not notices then
    return failure or answer or 'gone'
  end

  for _, notice in ipairs(notices) do
    local session, id = match(notice.ticket, '(%x+):(%x+)')
    -- A user who may not publish still releases; the waiters poll.
    try('PUBLISH', wake .. session, '1|' .. id .. '|' .. notice.epoch .. '|' .. notices.trace .. '|' .. key)
  end
  return answer or 'gone'
end
