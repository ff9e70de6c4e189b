"""Many callers of `levee status`, and what it prints."""

import asyncio
import time

from levee import status, status_text


def test_callers_share_a_report_but_none_gets_one_from_before_it_asked():
    async def ask_during_a_report():
        begun, go_on = [], asyncio.Event()

        async def make():
            begun.append(number := len(begun))
            await go_on.wait()
            return number

        reporter = status.Reporter(make)
        first = asyncio.create_task(reporter.fresh())
        while not begun:
            await asyncio.sleep(0)
        others = asyncio.gather(*(reporter.fresh() for _ in range(20)))
        await asyncio.sleep(0)
        go_on.set()
        return await first, set(await others), await reporter.fresh()

    assert asyncio.run(ask_during_a_report()) == (0, {1}, 2)


def test_a_caller_that_never_rests_leaves_time_for_other_work():
    cost, begun = 0.01, []

    async def make():
        begun.append(time.monotonic())
        until = time.thread_time() + cost
        while time.thread_time() < until:
            pass

    async def keep_asking():
        reporter = status.Reporter(make)
        for _ in range(4):
            await reporter.fresh()

    asyncio.run(keep_asking())
    assert begun[3] - begun[2] > 3 * cost


def test_a_standby_is_not_called_unprotected(capsys):
    report = {"protected": False, "problems": [], "warnings": [], "services": [], "switches": []}
    for standing_by in (True, False):
        status_text.show(report | {"standing_by": standing_by})
    assert capsys.readouterr().out.splitlines() == ["Standing by", "Not protected as configured"]
