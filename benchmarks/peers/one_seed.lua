-- For wrk: requests for one random seed each. It prints its figures as a line of JSON.
-- Arguments, after `--`: the number of nodes, `plain` or `scoring`, and the mean pause in ms.
local bodies = {
  plain = '{"seeds": [%d], "num_neighbors": [10, 10]}',
  scoring = '{"keys": ["n%d"], "num_neighbors": [10, 10], "time_attr": "t", "seed_time": [%d], '
    .. '"node_data": ["x"]}',
}
local nodes, body

function init(arguments)
  nodes, body = tonumber(arguments[1]), bodies[arguments[2]]
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  if arguments[2] == "scoring" then
    wrk.headers["Accept"] = "application/vnd.graphtap.frame"
  end
  local pause = tonumber(arguments[3])
  if pause > 0 then -- At random, or the connections would fall into step.
    delay = function() return math.floor(-pause * math.log(1 - math.random()) + 0.5) end
  end
end

function request()
  -- A time is from the later half of the edges' times.
  return wrk.format(nil, nil, nil, body:format(math.random(0, nodes - 1), math.random(5e5, 1e6)))
end

function done(summary, latency)
  local errors = summary.errors
  io.write(('{"per_second": %f, "median_ms": %f, "p99_ms": %f, "failures": %d}\n'):format(
    summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
