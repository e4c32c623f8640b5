-- Appends the payloads of one page of dead letters to their source, and removes the records.
local key, dlq, start, group, count = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3]
local SOURCE, GROUP, STATE, PAYLOAD = 2, 6, 16, 17
local call = redis.call

local records = call('XRANGE', dlq, start, '+', 'COUNT', count)
local n = #records
if n == 0 then return false end

local moved, m = {}, 0
for i = 1, n do
  local fields = records[i][2]
  if fields[SOURCE] == key and fields[GROUP] == group and fields[STATE] == 'intact' then
    call('XADD', key, '*', unpack(fields, PAYLOAD))
    m = m + 1
    moved[m] = records[i][1]
  end
end
if m > 0 then call('XDEL', dlq, unpack(moved)) end
return { records[n][1] }
