-- For redis_exporter's --script. prometheus.yml turns each name into a metric with labels.
-- An error here would make the exporter report the whole server as down, so it becomes up = 0.
local figures = redis.pcall('STREAM.METRICS')
if figures.err then
    return { 'up', '0' }
end
table.insert(figures, 'up')
table.insert(figures, '1')
return figures
