-- A lock record is one string:
--
--   1|trace of the last holder to leave|watch|ticket;ticket;
--
-- A ticket is session:id,mode,epoch,expiry,trace. Its mode is x or s, and its
-- epoch is 0 while it waits. The watch is empty, or as in watch.lua.

local kept = {} -- the tickets that update_queue keeps; reused from key to key

-- update_queue carries out any operation on a lock, and returns its answer. value
-- is the key's record, and the operation's arguments start at ARGV[arg]. With
-- force, even a new ticket is stored when memory is full.
local function update_queue(key, value, verb, arg, force)
  local own_name = ARGV[arg]

  -- Releasing all that a record has leaves nothing to go through, and nobody to grant.
  if verb == 'r' and value and match(value, '^1|%x*||([^,]*)[^;]*;$') == own_name then
    written[key] = false
    return 'done'
  elseif not now then
    read_clock()
  end

  local last_trace, watch, at, size = '', '', 1, 0
  if value then
    size, last_trace, watch, at = #value, match(value, '^1|(%x*)|([%d,]*)|()')
    if not at then
      return 'foreign'
    end
  end

  -- An acquire adds a ticket in this mode, unless it finds its ticket in the queue.
  local add = (verb == 'x' or verb == 'X') and 'x' or (verb == 's' or verb == 'S') and 's'
  local answer, length, latest = 'gone', 0, 0
  local head_mode, head_trace, all_shared, soonest, notices, prolonged, grows

  -- Go through the tickets in order, with the new one last.
  while at <= size or add do
    local name, mode, epoch, expiry, trace, ends
    local new = at > size
    if new then
      name, mode, epoch, expiry, trace, ends = own_name, add, '0', lease_end_text, '', lease_end
    else
      name, mode, epoch, expiry, trace, at = match(value, '^(%x+:%x+),([xs]),(%d+),(%d+),(%x*);()', at)
      if not name then
        return 'foreign'
      end
      ends = tonumber(expiry)
    end
    local stays = ends > now
    local admitted = length == 0 or all_shared and mode == 's'

    -- Apply the verb to the caller's own ticket. A renewal must name its epoch.
    -- A confirm must name its expiry, which shows that it has kept its turn, so
    -- that no later holder drew an epoch before it did.
    local own = stays and name == own_name
      and (verb ~= 'n' or epoch ~= '0' and epoch == ARGV[arg + 2])
      and (verb ~= 'c' or epoch ~= '0' or expiry == ARGV[arg + 3])
    if own then
      add, trace = false, ARGV[arg + 1] ~= '' and ARGV[arg + 1] or trace
      if verb == 'r' then
        stays, answer = false, 'done'
      elseif not admitted and (verb == 'X' or verb == 'S') then
        stays, answer = false, 'blocked 0 0 ' .. head_trace
      else
        expiry, ends, prolonged, grows = lease_end_text, lease_end, true, new
      end
    end

    if stays then
      -- This is the only grant. Without the counter the ticket is merely due:
      -- its session draws an epoch in another script, and confirms it.
      if admitted and epoch == '0' then
        epoch = counter and draw_epoch(key) or own and verb == 'c' and ARGV[arg + 2] or '0'
        if not own then
          notices = notices or {}
          notices[#notices + 1] = {ticket = name, epoch = epoch}
        end
      end

      if own then
        if verb == 'n' then
          answer = 'done'
        elseif epoch ~= '0' then
          answer = 'granted ' .. epoch .. ' 0 ' .. (new and '' or last_trace)
        elseif admitted then
          answer = 'due ' .. expiry
        else -- Nobody announces an expiry, so the waiter must ask again at the next one.
          local highest = math.max(tonumber(drawn or counter and initial[1]) or 0, micros - 1)
          answer = 'waiting ' .. digits(highest) .. ' ' .. soonest - now + 1 .. ' ' .. head_trace
        end
      end

      if length == 0 then
        head_mode, head_trace, soonest, latest = mode, trace, ends, ends
      else
        soonest, latest = ends < soonest and ends or soonest, ends > latest and ends or latest
      end
      length, all_shared = length + 1, admitted and mode == 's'
      kept[length] = name .. ',' .. mode .. ',' .. epoch .. ',' .. expiry .. ',' .. trace .. ';'
    elseif epoch ~= '0' then
      last_trace = trace
    end
  end

  if watch ~= '' or verb == 't' then
    local ends, watch_answer
    watch, ends, watch_answer = update_watch(watch, head_mode == 'x', verb, ARGV[arg])
    if not watch then
      return 'foreign'
    end
    answer, latest, grows = watch_answer or answer, math.max(latest, ends), grows or verb == 't' and watch ~= ''
  end

  -- Store the record, or delete it if it is empty. When memory is full, nothing
  -- may be added, but what is there may be renewed, released and handed on.
  if latest == 0 then
    if value then
      written[key] = false
    end
    return answer
  end
  local record = '1|' .. last_trace .. '|' .. watch .. '|' .. (length == 1 and kept[1] or table.concat(kept, '', 1, length))
  if record ~= value or prolonged then -- WAIT needs a write, even of the same record
    local ttl, failure = latest == lease_end and lease or string.format('%.0f', latest - now)
    if value or written[key] == false then
      failure = set(force or not grows, key, record, 'PX', ttl)
    else
      failure = set(force, key, record, 'PX', ttl, 'NX')
    end
    if failure then
      return failure
    end
  end

  for i = 1, notices and #notices or 0 do
    local session, id = match(notices[i].ticket, '(%x+):(%x+)')
    -- A user who may not publish still releases; the waiters poll.
    try('PUBLISH', 'tierlock:v1:wake:' .. session, '1|' .. id .. '|' .. notices[i].epoch .. '|' .. last_trace .. '|' .. key)
  end
  return answer
end
