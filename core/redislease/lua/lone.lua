-- A caller who is alone waits for every step here, on a server whose caches
-- have gone cold. So times stay text: parsing or printing one costs as much as
-- a command.
if verbs == 'r' and KEYS[2] then
  local value = redis.pcall('GET', KEYS[2])
  if value and not value.err and string.match(value, ONLY_TICKET) == ARGV[3] then
    call('DEL', KEYS[2])
    return 0
  end
elseif (verbs == 'x' or verbs == 'X') and ARGV[5] then
  -- A direct acquire has three more arguments: the first and last microsecond
  -- in which it may run, and a lease from the last. At any other time it does
  -- nothing, and says -1.
  local time = call('TIME')
  local epoch = time[1] .. (#time[2] == 6 and time[2] or string.sub('00000' .. time[2], -6))
  if #epoch ~= #ARGV[5] or epoch < ARGV[5] or epoch > ARGV[6] then
    return -1
  end
  local last = redis.pcall('SET', KEYS[1], epoch, 'GET')
  if not last or (#epoch == #last and epoch > last) then
    if call('SET', KEYS[2], '1|||' .. ARGV[3] .. ',x,' .. epoch .. ',' .. ARGV[7] .. ',' .. ARGV[4] .. ';', 'PX', lease, 'NX') then
      return epoch
    end
  elseif not last.err then -- the counter was ahead of the clock
    call('SET', KEYS[1], last)
  end
end
