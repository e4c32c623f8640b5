-- Takes over entries that have been idle for a lease, and otherwise reads new ones.
local key, group, consumer, lease_ms, count = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local claimed = redis.call('XAUTOCLAIM', key, group, consumer, lease_ms, '0-0', 'COUNT', count)[2]
if #claimed > 0 then return {{key, claimed}} end
return redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', count, 'STREAMS', key, '>')
