"""Prefill and decode workers that were given without their router."""

from tests.support.front import Front


async def given(stub, rig, *roles):
    workers = [Front(role) for role in roles]
    for worker in workers:
        worker.stub = await stub(worker.routes)
    watching = rig(*(f"--{role}={w.stub.address}" for role, w in zip(roles, workers, strict=True)))

    async def level():
        for _ in range(3):
            output = await watching.poll()
        return watching.status.availability[0].level, output.sum("available")

    return workers, level


async def test_they_are_unavailable_once_a_whole_role_is_dead(stub, rig):
    (_, *decodes), level = await given(stub, rig, "prefill", "decode", "decode")
    assert await level() == ("available", 1)
    await decodes[0].stub.stop()
    assert await level() == ("degraded", 1)
    await decodes[1].stub.stop()
    assert await level() == ("unavailable", 0)


async def test_one_role_alone_says_nothing_of_the_deployment(stub, rig):
    (worker,), level = await given(stub, rig, "decode")
    await worker.stub.stop()
    assert await level() == ("unknown", None)
