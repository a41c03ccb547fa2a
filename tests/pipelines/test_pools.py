import pytest

from lorakiln import UnavailableError, progress
from lorakiln.pipelines.cluster import connected
from lorakiln.pipelines.pools import Pool, size_pool
from tests.servers import free_port


@pytest.mark.parametrize(
    ("nodes", "uses_gpu", "actors", "tasks", "expected"),
    [
        ([(2, 0)], True, None, 99, Pool(1, 2, 0)),
        ([(2, 0)], True, 4, 99, Pool(4, 0.5, 0)),
        ([(32, 0)], True, None, 99, Pool(4, 8, 0)),
        ([(32, 0)], True, None, 1, Pool(1, 32, 0)),
        ([(16, 4)], True, None, 99, Pool(4, 4, 1)),
        ([(16, 1)], True, 3, 99, Pool(3, 5, 0.333)),
        ([(16, 1)], False, None, 99, Pool(2, 8, 0)),
        ([(4, 0), (8, 1), (48, 4)], True, None, 99, Pool(5, 8, 1)),
        ([(0, 0), (2, 0), (64, 0)], True, None, 99, Pool(9, 0.4, 0)),
    ],
)
def test_a_pool_takes_gpus_where_there_are_any_and_always_fits(
    nodes, uses_gpu, actors, tasks, expected
):
    assert size_pool(nodes, uses_gpu, actors, tasks) == expected


def test_a_named_cluster_that_is_down_is_worth_retrying():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=address), connected(address):
        pass


def test_a_log_gets_a_few_lines_with_an_estimate(monkeypatch, capsys):
    now = [1.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.stage_progress("Training", 100, visible=True) as show:
        for done in range(41):
            now[0] = 1.0 + done
            show(done)
    assert capsys.readouterr() == (
        "",
        "Training: 30%, about 0:01:10 left\nTraining: 40% in 0:00:40\n",
    )
