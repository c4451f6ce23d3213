#!/usr/bin/env bash
# The main job with curl alone, against a running `graphtap serve`.
set -euo pipefail
graph=${GRAPHTAP_URL:-http://127.0.0.1:8470}/v1/graphs/friends
call() { curl --silent --show-error --fail-with-body -H "Authorization: Bearer ${GRAPHTAP_TOKEN:-}" "$@" && echo; }

printf 'source,target\nann,bob\ncy,bob\n' | call -X PUT "$graph" -H 'Content-Type: text/csv' --data-binary @-
call "$graph/with_node_data" --json '{"node_data": {"age": [45, 28, 31]}}'
call "$graph/sample" --json '{"keys": ["bob"], "num_neighbors": [-1], "node_data": ["age"]}'
call "$graph/keys" --json '{"ids": [1, 0, 2]}'
