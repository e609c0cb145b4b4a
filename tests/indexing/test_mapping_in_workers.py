from multiprocessing import current_process

from medalike.indexing.workers import map_in_workers


def test_a_daemonic_process_does_the_work_itself(monkeypatch):
    monkeypatch.setattr(current_process(), "daemon", True)
    assert list(map_in_workers(abs, [-1, -2], 2)) == [1, 2]
