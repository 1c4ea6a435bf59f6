-- The files of this folder are joined into one script, which runs a batch of
-- operations, one for each key. It has no shebang, because Redis refuses such
-- a script outright when memory is full.
--
-- KEYS: the epoch counter, then a key for each operation. While a cluster
--       moves a slot, a script can name only one key, and so has no counter.
-- ARGV: a verb for each operation and then '?' to report on the server's
--       settings, the lease in milliseconds, then each operation's arguments.

local KEYS, ARGV, call, match, format = KEYS, ARGV, redis.call, string.match, string.format
local verbs, lease = ARGV[1], ARGV[2]

-- found is what each key held at the start.
local found = call('MGET', unpack(KEYS))

-- This captures the ticket of a lock record that has nothing else in it. The
-- key expires with that ticket, so it has not lapsed.
local ONLY_TICKET = '^1|%x*||([^,]*),[^;]*;$'

-- A caller who is alone and meets no rival is answered before the rest of the
-- script is set up, which would take as long again. The reply is the epoch of
-- a grant, or 0 for a release.
if verbs == 'r' then
  if found[2] and match(found[2], ONLY_TICKET) == ARGV[3] then
    call('DEL', KEYS[2])
    return 0
  end
elseif (verbs == 'x' or verbs == 'X') and found[1] and found[2] == false then
  local time = call('TIME')
  local epoch = time[1] .. string.sub('00000' .. time[2], -6)
  if #epoch == #found[1] and epoch > found[1] and not redis.pcall('SET', KEYS[1], epoch).err then
    local micros = epoch + 0
    local record = format('1|||%s,x,%s,%.0f,%s;', ARGV[3], epoch, (micros - micros % 1000) / 1000 + lease, ARGV[4])
    if call('SET', KEYS[2], record, 'PX', lease, 'NX') then
      return micros
    end
    found[1] = epoch
  end
end
