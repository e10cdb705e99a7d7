-- Adds the key ARGV[1] to a job's set KEYS[1] and, if it is new there, to the index KEYS[2].
-- Answers how many keys have ever entered the index, or 0 if this one did not.
if redis.call('SADD', KEYS[1], ARGV[1]) == 0 then
  return 0
end
redis.call('HSET', KEYS[2], ARGV[1], '')
return redis.call('HINCRBY', KEYS[2], 'count', 1)
