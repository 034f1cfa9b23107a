"""Makes the local runner use a process, however small the job and however busy the machine."""

from pipeline.local import pool, process
from tests.services import wait_for


def use_a_process(monkeypatch, kills=0):
    """For a job of two workers. The thread that stays waits until the process has done some work.

    Returns, for each process, how often it was asked to go on. The first `kills` die as they are.
    """
    work, advance, asked = pool._Stage._work, process.Process.advance, {}

    def tokenizes(stage):
        return any(type(call.dofn).__name__ == "Encode" for call in stage._calls)

    def work_in_turn(stage, number):
        if tokenizes(stage):
            before = sum(asked.values())
            has_worked = lambda: sum(asked.values()) > before + 2  # noqa: E731
            wait_for(lambda: stage._error or (stage._ready if number else has_worked()))
        work(stage, number)

    def advance_or_die(self, shares):
        asked[self] = asked.get(self, 0) + 1
        if len(asked) <= kills and asked[self] == 3:
            self._process.kill()
        return advance(self, shares)

    monkeypatch.setattr(pool._Stage, "_leaves_cores_idle", tokenizes)
    monkeypatch.setattr(pool._Stage, "_work", work_in_turn)
    monkeypatch.setattr(process.Process, "advance", advance_or_die)
    return asked
