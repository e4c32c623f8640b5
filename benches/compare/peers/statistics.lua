-- One page's share of what STREAM.PENDINGSTATS EXACT reports, with idle times in buckets 1% wide.
local key, start, group, count, stuck_ms = KEYS[1], ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local floor, log = math.floor, math.log

local rows = redis.call('XPENDING', key, group, start, '+', count)
local n = #rows
if n == 0 then return false end

local idle_buckets, delivery_counts, stuck_by, most_deliveries_by = {}, {}, {}, {}
for i = 1, n do
  local row = rows[i]
  local owner, idle, deliveries = row[2], row[3], row[4]
  local bucket = floor(log(idle + 2) * 100)
  idle_buckets[bucket] = (idle_buckets[bucket] or 0) + 1
  delivery_counts[deliveries] = (delivery_counts[deliveries] or 0) + 1
  if idle >= stuck_ms then stuck_by[owner] = (stuck_by[owner] or 0) + 1 end
  if deliveries > (most_deliveries_by[owner] or -1) then most_deliveries_by[owner] = deliveries end
end

-- One range read finds the page's orphans, and is empty where the stream was trimmed past the page.
local orphans = n
local entries = redis.call('XRANGE', key, rows[1][1], rows[n][1])
if #entries > 0 then
  local present = {}
  for i = 1, #entries do present[entries[i][1]] = true end
  for i = 1, n do
    if present[rows[i][1]] then orphans = orphans - 1 end
  end
end

local function flat(map)
  local list = {}
  for name, value in pairs(map) do
    list[#list + 1] = name
    list[#list + 1] = value
  end
  return list
end
return { rows[n][1], n, orphans, flat(idle_buckets), flat(delivery_counts), flat(stuck_by), flat(most_deliveries_by) }
