"""The alert rules, under Prometheus's own evaluator."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

RULES = Path(__file__).parents[2] / "examples/alerts.yml"
OK, BUSY, FAILED = (
    f'graphtap_requests_total{{status="{status}",token="{token}",'
    for status, token in ((200, "reader"), (429, "admin"), (500, "reader"))
)
# An hour of a healthy server, minute by minute. It compiled at first, and has had a hiccup or two.
HEALTHY = {
    "up{": "1x58 0 0",
    "graphtap_ready{": "0x5 1x54",
    "graphtap_damaged_graphs{": "0x58 1 1",
    "graphtap_disk_free_bytes{": "200x60",
    "graphtap_disk_bytes{": "1000x60",
    "graphtap_failed_checkpoints_total{": "0x10 1x49",
    OK: "0+100x60",
    BUSY: "0+5x60",
    FAILED: "0x57 1x2",
}
TROUBLES = {
    "GraphtapDown": {"up{": "1x55 0x4"},
    "GraphtapNotReady": {"graphtap_ready{": "0x60"},
    "GraphtapDamagedGraphs": {"graphtap_damaged_graphs{": "0x50 2x9"},
    "GraphtapDiskAlmostFull": {"graphtap_disk_free_bytes{": "50x60"},
    "GraphtapCheckpointsFail": {"graphtap_failed_checkpoints_total{": "0x50 1x9"},
    "GraphtapRequestsFail": {FAILED: "0+1x60"},
    "GraphtapOverloaded": {BUSY: "0+50x60"},
}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
@pytest.mark.parametrize(
    "alert", [rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]]
)
def test_a_trouble_raises_its_own_alert_alone_and_only_for_its_server(alert, tmp_path):
    series = [
        {"series": f'{name}job="graphtap",instance="{server}"}}', "values": values}
        for server, own in (("well", HEALTHY), ("ill", HEALTHY | TROUBLES[alert]))
        for name, values in own.items()
    ]
    firing = {
        "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
        "eval_time": "60m",
        "exp_samples": [{"labels": f'{{alertname="{alert}",instance="ill"}}', "value": 1}],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (file := tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]})
    )
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
