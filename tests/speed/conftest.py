import pytest


@pytest.fixture
def learn(watch):
    """Watches a simulated worker at a steady rate."""

    async def run(engine, rate, seconds=300, watching=None):
        watching = watching or await watch(engine.page, routes=engine.routes)
        for _ in range(seconds // 5):
            engine.run(rate, 5)
            await watching.poll()
        return watching

    return run
