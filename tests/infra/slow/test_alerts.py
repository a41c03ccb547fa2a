"""The alert rules, in the real promtool. Each case is a change to a healthy day."""

import subprocess

import pytest
import yaml

from tests.infra.files import ROOT, alerts, filled
from tests.infra.slow.rig import TOOLS

HOUR, DAY = 3600, 86400
END = 12 * 60
"""The series have a sample each minute, and are judged after this many."""
NOW = END * 60


def gauge(before, after=None, minutes=30):
    after = before if after is None else after
    return f"{before}+0x{END - minutes} {after}+0x{minutes}"


def counter(before, after=None, minutes=30):
    """Grows by so much a minute."""
    calm, after = END - minutes, before if after is None else after
    return f"0+{before}x{calm - 1} {before * calm}+{after}x{minutes}"


def server(name, instance="a", **labels):
    labels |= {"job": "lorakiln-server", "instance": instance}
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def requests(status, route="/v1/chat/completions"):
    return server("lorakiln_requests_total", route=route, status=status)


def within(seconds):
    return server("lorakiln_request_seconds_bucket", route="/v1/chat/completions", le=seconds)


def answers(outcome):
    return server("lorakiln_answers_total", mode="auto", outcome=outcome)


def cron(field, name="nightly"):
    return f'kube_cronjob_{field}{{cronjob="lorakiln-{name}",namespace="default"}}'


CREATED = "lorakiln_snapshot_created_timestamp_seconds"
STARTED, SUCCEEDED = "status_last_schedule_time", "status_last_successful_time"
HEALTHY = {
    server("up"): gauge(1),
    server("up", "b"): gauge(1),
    server("lorakiln_store_up"): gauge(1),
    server("lorakiln_model_up", role="reader"): gauge(1),
    server("lorakiln_keys_up"): gauge(1),
    server("lorakiln_adapter_endpoint_up"): gauge(1),
    server("lorakiln_adapter_endpoint_decoded_total"): counter(60),
    server("lorakiln_adapter_endpoint_failed_total"): counter(1),
    server(CREATED): gauge(100),
    server(CREATED, "b"): gauge(100),
    requests(200): counter(100),
    requests(400): counter(50),
    within("10.0"): counter(98),
    within("30.0"): counter(100),
    within("+Inf"): counter(100),
    answers("supported"): counter(60),
    answers("abstained"): counter(40),
    server("lorakiln_question_log_dropped_total"): gauge(7),
    cron("created"): gauge(NOW - 9 * DAY),
    cron(STARTED): gauge(NOW - 3 * HOUR),
    cron(SUCCEEDED): gauge(NOW - 2 * HOUR),
    cron("status_active"): gauge(0),
}
GONE = None
YESTERDAY = {cron(SUCCEEDED): gauge(NOW - 26 * HOUR)}
CASES = {
    "a healthy day": ({}, ""),
    "a server is starting": ({server("up"): gauge(1, 0, 14)}, ""),
    "a server is down": ({server("up"): gauge(1, 0)}, "ReplicaDown"),
    "all are down": ({server("up", each): gauge(1, 0, 5) for each in "ab"}, "Down"),
    "there is no server": ({server("up", each): GONE for each in "ab"}, "Down"),
    "the store blinks": ({server("lorakiln_store_up"): gauge(1, 0, 2)}, ""),
    "the store is away": ({server("lorakiln_store_up"): gauge(1, 0)}, "StoreUnreachable"),
    "a model is missing": (
        {server("lorakiln_model_up", role="reader"): gauge(1, 0)},
        "ModelMissing",
    ),
    "the keys file is broken": ({server("lorakiln_keys_up"): gauge(1, 0)}, "KeysStale"),
    "vLLM is away": ({server("lorakiln_adapter_endpoint_up"): gauge(1, 0)}, "VllmDown"),
    "vLLM lacks adapters": (
        {server("lorakiln_adapter_endpoint_failed_total"): counter(1, 30)},
        "VllmFailing",
    ),
    "a server is loading": ({server(CREATED): gauge(100, 200, 5)}, ""),
    "a server is behind": ({server(CREATED): gauge(100, 200)}, "SnapshotStuck"),
    "nothing is new": (
        {server(CREATED, each): gauge(NOW - 15 * DAY) for each in "ab"},
        "SnapshotOld",
    ),
    "a few requests fail": ({requests(503): counter(2)}, ""),
    "only probes fail": ({requests(503, "/readyz"): counter(100)}, ""),
    "many requests fail": ({requests(503): counter(0, 20)}, "Errors"),
    "the queue is full": ({requests(429): counter(0, 5)}, "Overloaded"),
    "answers are slow": ({within("10.0"): counter(98, 80)}, "Slow"),
    "abstentions rise": ({answers("abstained"): counter(40, 160, 90)}, "Abstaining"),
    "a quiet hour abstains": (
        {answers("supported"): counter(60, 0, 90), answers("abstained"): counter(1, 0.1, 90)},
        "",
    ),
    "the log drops rows": (
        {server("lorakiln_question_log_dropped_total"): gauge(7, 9, 10)},
        "QuestionsDropped",
    ),
    "the bake is running": (YESTERDAY | {cron("status_active"): gauge(1)}, ""),
    "the bake failed": (YESTERDAY, "JobFailed"),
    "the first gc failed": ({cron(STARTED, "gc"): gauge(NOW - HOUR)}, "JobFailed"),
    "the first bake is to come": (
        {cron("created"): gauge(NOW - HOUR), cron(STARTED): GONE, cron(SUCCEEDED): GONE},
        "",
    ),
    "no bake ever worked": ({cron(SUCCEEDED): GONE}, "JobFailed BakeMissing"),
    "the bake is suspended": (
        {cron(STARTED): gauge(NOW - 34 * HOUR), cron(SUCCEEDED): gauge(NOW - 33 * HOUR)},
        "BakeMissing",
    ),
    "the CronJob is gone": ({name: GONE for name in HEALTHY if "cronjob" in name}, "BakeMissing"),
}


def promtool(*arguments):
    command = [TOOLS / "prometheus/bin/promtool", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_are_valid_and_each_has_a_case():
    promtool("check", "rules", "--lint-fatal", ROOT / "infra/monitoring/alerts.yaml")
    tested = {f"Lorakiln{name}" for _, names in CASES.values() for name in names.split()}
    assert tested == alerts().keys()


def test_the_operator_gets_the_same_rules():
    printed = subprocess.check_output(["sh", ROOT / "infra/monitoring/prometheusrule.sh"])
    assert yaml.safe_load(printed)["spec"] == yaml.safe_load(filled("infra/monitoring/alerts.yaml"))


@pytest.mark.parametrize("case", CASES)
def test_exactly_the_right_alerts_fire(case, tmp_path):
    changes, names = CASES[case]
    series = [{"series": s, "values": v} for s, v in (HEALTHY | changes).items() if v is not GONE]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{END}m",
        "exp_samples": [
            {"labels": f'{{alertname="Lorakiln{name}"}}', "value": 1} for name in names.split()
        ],
    }
    test = {
        "rule_files": [str(ROOT / "infra/monitoring/alerts.yaml")],
        "evaluation_interval": "4m",
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [firing]}],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(test))
    promtool("test", "rules", tmp_path / "test.yaml")
