import pytest

from tests.support.front import FrontRouter


@pytest.fixture
def routed(stub):
    async def make(*workers):
        router = FrontRouter(*workers)
        for each in (*workers, router):
            each.stub = await stub(each.routes)
        return router

    return make
