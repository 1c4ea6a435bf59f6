local match, format = string.match, string.format

-- found is what each key held at the start.
local found = call('MGET', unpack(KEYS))

-- A plain batch has releases, up to KEYS[freed], and then exclusive acquires.
local freed = found[1] and #KEYS == #verbs + 1 and #verbs > 0 and match(verbs, '^r*()[xX]*$')
if freed then
  local plain = true
  for i = 2, freed do
    plain = plain and found[i] and match(found[i], ONLY_TICKET) == ARGV[2 * i - 1]
  end
  for i = freed + 1, #KEYS do
    plain = plain and not found[i]
  end

  local epoch = 0
  if plain and freed < #KEYS then
    local time = call('TIME')
    epoch = time[1] .. string.sub('00000' .. time[2], -6)
    plain = #epoch == #found[1] and epoch > found[1] and not redis.pcall('SET', KEYS[1], epoch).err
    local middle = format(',x,%s,%.0f,', epoch, string.sub(epoch, 1, -4) + lease)
    for i = freed + 1, #KEYS do
      plain = plain and call('SET', KEYS[i], '1|||' .. ARGV[2 * i - 1] .. middle .. ARGV[2 * i] .. ';', 'PX', lease, 'NX')
    end
    if not plain then -- a key may have come twice, or be of a type that MGET hides
      found = call('MGET', unpack(KEYS))
    end
  end
  if plain then
    if freed > 1 then
      call('DEL', unpack(KEYS, 2, freed))
    end
    return epoch
  end
end
