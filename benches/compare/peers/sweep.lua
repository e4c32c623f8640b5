-- Dead-letters what qualifies in one page of pending entries, writing the records that the module writes.
local key, dlq, start, group, count = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3]
local min_idle, max_deliveries = tonumber(ARGV[4]), tonumber(ARGV[5])
local call, format = redis.call, string.format

local rows = call('XPENDING', key, group, start, '+', count)
local n = #rows
if n == 0 then return false end

local payloads = {}
local entries = call('XRANGE', key, rows[1][1], rows[n][1])
for i = 1, #entries do payloads[entries[i][1]] = entries[i][2] end

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local moved, m = {}, 0
for i = 1, n do
  local row = rows[i]
  local id, idle, deliveries = row[1], row[3], row[4]
  local fields = payloads[id]
  if fields and idle >= min_idle and deliveries >= max_deliveries then
    -- Formatting integers here is cheaper than letting the server print them as floating point.
    call('XADD', dlq, '*', 'dlq:source', key, 'dlq:source_id', id, 'dlq:group', group, 'dlq:consumer', row[2],
      'dlq:retry_count', format('%d', deliveries), 'dlq:last_delivered_ms', format('%d', now - idle),
      'dlq:reason', 'max-deliveries', 'dlq:payload', 'intact', unpack(fields))
    m = m + 1
    moved[m] = id
  end
end
if m > 0 then call('XACK', key, group, unpack(moved)) end
return { rows[n][1] }
