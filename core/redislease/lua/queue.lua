-- A lock record is one string:
--
--   1|trace of the last holder to leave|stamp,watchers,expiry|ticket;ticket;
--
-- A ticket is session:id,mode,epoch,expiry,trace. Its mode is x or s, and its
-- epoch is 0 while it waits. The stamp's part is empty if nobody watches.
--
-- Redis builds a script's functions anew on each run. Those in here are built
-- only for a batch that needs them, which an uncontended one doesn't.
local function queue_operations()
  local STAMP_LIFE = 60000

  -- load returns a key's queue less what has expired, or nil if it can't be read.
  local function load(key, value)
    local q = {key = key, value = value, trace = ''}
    if not value or value == true then
      return q
    end
    local trace, marker, at = match(value, '^1|(%x*)|([%d,]*)|()')
    if not trace then
      return nil
    end
    q.trace = trace
    if marker ~= '' then
      local stamp, watchers, expiry = match(marker, '^(%d+),(%d+),(%d+)$')
      if not stamp then
        return nil
      elseif tonumber(expiry) > now then
        q.marker = {stamp = stamp, watchers = tonumber(watchers), expiry = expiry}
      end
    end
    while at <= #value do
      local owner, mode, epoch, expiry, span, rest = match(value, '^(%x+:%x+),([xs]),(%d+),(%d+),(%x*);()', at)
      if not owner then
        return nil
      elseif tonumber(expiry) > now then
        q[#q + 1] = {owner = owner, mode = mode, epoch = epoch, expiry = expiry, trace = span}
      else
        q.dirty = true
        if epoch ~= '0' then
          q.trace = span
        end
      end
      at = rest
    end
    return q
  end

  local function find(q, owner)
    for i = 1, #q do
      if q[i].owner == owner then
        return q[i], i
      end
    end
  end

  local function admits(q, i)
    return i == 1 or (q[i].mode == 's' and q[1].mode == 's' and q[i - 1].admitted)
  end

  -- settle grants the tickets whose turn has come. Without the counter it can
  -- only tell their sessions, which then fetch an epoch and confirm it.
  local function settle(q)
    local epoch
    for i = 1, #q do
      if not admits(q, i) then
        return
      end
      local t = q[i]
      t.admitted = true
      if t.mode == 'x' then
        q.marker = nil
      end
      if t.epoch == '0' then
        t.woken, q.dirty = true, true
        if counter then
          epoch = epoch or epoch_for(q.key)
          t.epoch = epoch
        end
      end
    end
  end

  -- commit writes the queue back, and then wakes whoever was granted, but for
  -- the ticket that the answer is about. It returns nil or a status.
  local function commit(q, must, asker)
    if not q.dirty then
      return nil
    end
    local m = q.marker
    if #q == 0 and not m then
      if q.value then
        delete(q.key)
      end
      return nil
    end
    local parts = {'1|' .. q.trace .. '|' .. (m and format('%s,%d,%s', m.stamp, m.watchers, m.expiry) or '') .. '|'}
    local latest = m and tonumber(m.expiry) or 0
    for i = 1, #q do
      local t = q[i]
      parts[i + 1] = t.owner .. ',' .. t.mode .. ',' .. t.epoch .. ',' .. t.expiry .. ',' .. t.trace .. ';'
      latest = math.max(latest, tonumber(t.expiry))
    end
    local failure = save(must, q.key, q.value, table.concat(parts), format('%.0f', latest - now))
    if failure then
      return failure
    end
    for i = 1, #q do
      local t = q[i]
      if t.woken and t ~= asker then
        local session, id = match(t.owner, '(%x+):(%x+)')
        -- A user who may not publish still releases; the waiters poll.
        redis.pcall('PUBLISH', 'tierlock:v1:wake:' .. session, '1|' .. id .. '|' .. t.epoch .. '|' .. q.trace .. '|' .. q.key)
      end
    end
  end

  local function prolong(q, t, trace)
    t.expiry, q.dirty = deadline, true
    if trace ~= '' then
      t.trace = trace
    end
  end

  local function remove(q, owner, trace)
    local t, i = find(q, owner)
    if not t then
      return false
    end
    table.remove(q, i)
    q.dirty = true
    if t.epoch ~= '0' then
      q.trace = trace ~= '' and trace or t.trace
    end
    return true
  end

  -- acquire's verb is x or s, in upper case if the ticket may not wait.
  local function acquire(q, verb, owner, trace, must)
    local mode = string.lower(verb)
    local t, i = find(q, owner)
    local known = t ~= nil
    if not known then
      t, i = {owner = owner, mode = mode, epoch = '0', trace = ''}, #q + 1
      q[i] = t
    end
    settle(q)
    if not t.admitted and verb ~= mode then
      table.remove(q, i)
      q.dirty = q.dirty or known
      local culprit = q[1].trace
      settle(q)
      return commit(q, true) or {BLOCKED, 0, 0, culprit}
    end
    prolong(q, t, trace)
    local failure = commit(q, must or known, t)
    if failure then
      return failure
    elseif t.epoch ~= '0' then
      return {GRANTED, tonumber(t.epoch), 0, known and q.trace or ''}
    elseif t.admitted then
      return {DUE, tonumber(t.expiry), 0, ''}
    end
    -- Nobody announces an expiry, so the waiter must come and look.
    local soonest = tonumber(q[1].expiry)
    for j = 2, i - 1 do
      soonest = math.min(soonest, tonumber(q[j].expiry))
    end
    return {WAITING, math.max(last, micros - 1), soonest - now + 1, q[1].trace}
  end

  local operations = {}

  function operations.r(q, owner, trace)
    local removed = remove(q, owner, trace)
    settle(q)
    return commit(q, true) or (removed and DONE or GONE)
  end

  -- Yield's answer has a fifth part: whether there was a ticket to release.
  function operations.y(q, owner, trace, verb, next_owner, next_trace)
    local removed = remove(q, owner, trace)
    local answer = acquire(q, verb, next_owner, next_trace, true)
    if type(answer) == 'table' then
      answer[5] = removed and DONE or GONE
    end
    return answer
  end

  function operations.n(q, owner, trace, epoch)
    local t = find(q, owner)
    if not t or t.epoch ~= epoch or epoch == '0' then
      return GONE
    end
    prolong(q, t, trace)
    settle(q)
    return commit(q, true) or DONE
  end

  -- Confirm gives a ticket that was DUE an epoch drawn since. The unchanged
  -- expiry shows that it kept its turn, so no later holder drew before it.
  function operations.c(q, owner, trace, epoch, expiry)
    local t = find(q, owner)
    if not t or (t.epoch == '0' and t.expiry ~= expiry) then
      return GONE
    elseif t.epoch == '0' then
      t.epoch = epoch
    end
    return acquire(q, t.mode, owner, trace)
  end

  -- A stamp is the time plus a random number, so that neither a second run of
  -- this call nor another server's clock brings back one that was cancelled.
  function operations.t(q, salt)
    settle(q)
    if q[1] and q[1].mode == 'x' then
      return commit(q, true) or BLOCKED
    end
    local m = q.marker or {stamp = format('%.0f', micros + salt), watchers = 0}
    m.watchers, m.expiry = m.watchers + 1, format('%.0f', now + STAMP_LIFE)
    q.marker, q.dirty = m, true
    return commit(q, false) or {DONE, tonumber(m.stamp), 0, ''}
  end

  function operations.v(q, stamp)
    local m = q.marker
    if not m or m.stamp ~= stamp then
      return GONE
    end
    m.watchers, q.dirty = m.watchers - 1, true
    if m.watchers == 0 then
      q.marker = nil
    end
    settle(q)
    return commit(q, true) or DONE
  end

  return function(verb, key, value, a, b, c, d, e)
    local q = load(key, value)
    if not q then
      return FOREIGN
    elseif operations[verb] then
      return operations[verb](q, a, b, c, d, e)
    end
    return acquire(q, verb, a, b)
  end
end
