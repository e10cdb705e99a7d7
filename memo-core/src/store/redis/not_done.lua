-- Answers the positions, from 0, of the keys in ARGV that it does not find to be done records of a
-- known format. That includes any key that this server refuses to read. KEYS[1] only picks the server.
local positions = {}
for index = 1, #ARGV do
  local record = redis.pcall('HMGET', ARGV[index], 'format', 'state')
  if record[2] ~= '1' or (record[1] ~= '2' and record[1] ~= '1') then
    positions[#positions + 1] = index - 1
  end
end
return positions
