-- Acknowledges one page of pending entries.
local key, start, group, count = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

local rows = redis.call('XPENDING', key, group, start, '+', count)
local n = #rows
if n == 0 then return false end
for i = 1, n do rows[i] = rows[i][1] end
redis.call('XACK', key, group, unpack(rows))
return { rows[n] }
