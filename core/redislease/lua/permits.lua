-- A semaphore is one string, with its tickets in the order of their turns:
--
--   1|trace of the latest to hold or have room|held,wanted,highest,soonest,latest|ticket;ticket;
--
-- A ticket is session:id,version,turn,held,wanted,limit,expiry. The summary before
-- the tickets spares a call from reading them all: held and wanted are their sums, no
-- limit is above highest, and no expiry is before soonest or after latest.
--
-- set_permits stores a ticket, and returns its answer. request is the ticket's
-- version,turn,held,wanted,limit, a space, and the latest turn in which it took a permit.
-- It is one function, since every verb pays for building each.
local function set_permits(key, value, name, request, trace)
  if not now then
    read_clock()
  end
  local format, max, min = string.format, math.max, math.min
  local ticket_pattern = '^(%x+):(%x+),(%d+),(%d+),(%d+),(%d+),(%d+),(%d+);()'
  local last_trace, all_held, all_wanted, highest, soonest, latest, at =
    match(value or '1||0,0,0,0,0|', '^1|(%x*)|(%d+),(%d+),(%d+),(%d+),(%d+)|()')
  if not at then
    return 'foreign'
  end
  local tickets, expired = sub(value or '', at), false

  -- Once a ticket may have expired, drop those that have, and work out the summary anew.
  if tonumber(soonest) <= now then
    local kept = {}
    all_held, all_wanted, highest, soonest, latest, at = 0, 0, 0, lease_end, 0, 1
    while at <= #tickets do
      local _, _, _, _, held, wanted, limit, expiry, after = match(tickets, ticket_pattern, at)
      if not after then
        return 'foreign'
      end
      expiry = tonumber(expiry)
      if expiry > now then
        kept[#kept + 1] = sub(tickets, at, after - 1)
        all_held, all_wanted, highest = all_held + held, all_wanted + wanted, max(highest, tonumber(limit))
        soonest, latest = min(soonest, expiry), max(latest, expiry)
      else
        expired = true
      end
      at = after
    end
    tickets = table.concat(kept)
  end

  local fields, version, turn, held, wanted, limit, taken = match(request, '^((%d+),(%d+),(%d+),(%d+),(%d+)) (%d+)$')
  held, wanted = tonumber(held), tonumber(wanted)
  local removes = held + wanted == 0
  local ticket = removes and '' or name .. ',' .. fields .. ',' .. lease_end_text .. ';'

  -- Put the ticket in its place. The change frees so many permits for the tickets
  -- that were before it, and so many for those that were after it.
  local place, freed_before, freed_after = string.find(tickets, name .. ',', 1, true), 0, 0
  if place then
    local _, _, old_version, old_turn, old_held, old_wanted, _, _, after = match(tickets, ticket_pattern, place)
    if not after then
      return 'foreign'
    end
    -- Versions and turns are compared as text, since a Lua number has only 53 bits.
    if not removes and (#version < #old_version or #version == #old_version and version < old_version) then
      return 'counted ' .. all_held + all_wanted
    elseif held > 0 and (#old_turn < #taken or #old_turn == #taken and old_turn < taken) then
      return 'gone' -- this server was a replica that missed the turn
    end
    all_held, all_wanted, freed_before = all_held - old_held, all_wanted - old_wanted, old_held - held
    if #turn > #old_turn or #turn == #old_turn and turn > old_turn then
      tickets, freed_after = sub(tickets, 1, place - 1) .. sub(tickets, after) .. ticket, freed_before + old_wanted
    else
      tickets, freed_after = sub(tickets, 1, place - 1) .. ticket .. sub(tickets, after), freed_before + old_wanted - wanted
    end
  elseif held > 0 or removes then
    return 'gone'
  else
    tickets = tickets .. ticket
  end
  if tickets == '' then
    written[key] = false
    return 'done'
  end
  local ahead = all_held + all_wanted -- at most, and exactly if the ticket is the last
  all_held, all_wanted, highest = all_held + held, all_wanted + wanted, max(tonumber(highest), tonumber(limit))
  soonest, latest = min(tonumber(soonest), lease_end), max(tonumber(latest), lease_end)

  -- Go down the queue for as long as a ticket could have room. counted is all that
  -- is held, and all that is wanted by the tickets so far.
  local counted, notices = all_held, {}
  at = 1
  while at <= #tickets and counted - held < highest do
    local session, id, its_version, _, its_held, its_wanted, its_limit, _, after = match(tickets, ticket_pattern, at)
    if not after then
      return 'foreign'
    end
    local room, freed = its_limit - counted, place and at >= place and freed_after or freed_before
    if session .. ':' .. id == name then
      ahead = counted - held
    elseif its_wanted ~= '0' and room > 0 and (expired or freed > 0 and room - freed < tonumber(its_wanted)) then
      notices[#notices + 1] = {channel = wake .. session, text = format('1|%s|%s,%d|', id, its_version, counted - its_held)}
    end
    counted, at = counted + its_wanted, after
  end

  -- When memory is full, no ticket may be added, but those that are there may change.
  local new_trace = trace ~= '' and (held > 0 or removes or ahead < tonumber(limit)) and trace or last_trace
  local record = format('1|%s|%d,%d,%d,%s,%s|', new_trace, all_held, all_wanted, highest, digits(soonest), digits(latest)) .. tickets
  local ttl, failure = latest == lease_end and lease or format('%.0f', latest - now)
  if value or written[key] == false then
    failure = set(place, key, record, 'PX', ttl)
  else
    failure = set(false, key, record, 'PX', ttl, 'NX')
  end
  if failure then
    return failure
  end

  for _, notice in ipairs(notices) do
    try('PUBLISH', notice.channel, notice.text .. new_trace .. '|' .. key)
  end
  -- Nobody announces an expiry, so a waiter must ask again at the next one.
  return removes and 'done' or format('counted %d %.0f %s', ahead, soonest - now + 1, last_trace)
end
