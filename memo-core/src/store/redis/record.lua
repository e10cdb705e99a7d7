-- A read, insert, replace or remove of the record in the hash KEYS[1]. Redis expires the key.
-- ARGV: the operation; the expected owner and state, or for an insert the format and whether to
-- touch a record that exists; then the draft's state, owner, fingerprint, lease, expiry, retention,
-- note and value. An empty span means none.
-- Answers 1 if it wrote, 0 if it did not, or the record and the time.
local key, operation = KEYS[1], ARGV[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- Redis 7.2.0 to 7.2.4 would write a round number with an exponent.
local function digits(number)
  return string.format('%.0f', number)
end

if operation == 'replace' or operation == 'remove' then
  local format, state, owner, lease_until =
    unpack(redis.call('HMGET', key, 'format', 'state', 'owner', 'lease_until'))
  if (format ~= '1' and format ~= '2') or owner ~= ARGV[2] then
    return 0
  end
  local is_unknown = state == '0' and tonumber(lease_until) <= now
  if state ~= ARGV[3] and not (ARGV[3] == '2' and is_unknown) then
    return 0
  elseif operation == 'remove' then
    return redis.call('DEL', key)
  end
elseif redis.call('EXISTS', key) == 1 then
  local record = redis.call('HMGET', key, 'format', 'state', 'owner', 'fingerprint', 'started_at',
    'lease_until', 'retain', 'note')
  record[9] = operation == 'head' and '' or redis.call('HGET', key, 'value')
  record[10] = now
  if ARGV[3] == '1' then
    -- WAIT covers only what its own connection has written.
    redis.call('HSET', key, 'format', record[1])
  end
  return record
elseif operation ~= 'insert' then
  return 0
end

local fields = {'state', ARGV[4], 'owner', ARGV[5], 'fingerprint', ARGV[6],
  'lease_until', digits(now + ARGV[7]), 'retain', ARGV[9], 'note', ARGV[10], 'value', ARGV[11]}
if operation == 'insert' then
  redis.call('HSET', key, 'format', ARGV[2], 'started_at', digits(now), unpack(fields))
else
  redis.call('HSET', key, unpack(fields))
end
if ARGV[8] ~= '' then
  redis.call('PEXPIRE', key, ARGV[8])
elseif operation == 'replace' then
  redis.call('PERSIST', key)
end
return 1
