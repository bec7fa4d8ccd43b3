import threading

from dashboards import wait_until

from faultlens.core.base.request import Request
from faultlens.core.service.questions import answer
from faultlens.core.store.answers import Answers
from faultlens.core.store.workspace import Workspace


def test_a_proof_gives_way_while_another_question_waits(home):
    workspace = Workspace(home)
    workspace.cache.mkdir(parents=True)
    request = Request(study="check", model="lenet1-pgd")
    shelf = answer(workspace, "shelf", request)
    given = {"image": shelf["images"][0], "label": shelf["labels"][0], "norm": "linf", "eps": 1e-6}
    answers = Answers(workspace)

    def wait_for_a_turn():
        with answers._ahead_of_those_that_give_way():
            pass

    waiter = threading.Thread(target=wait_for_a_turn)
    with answers._guard:
        waiter.start()
        wait_until(workspace.question_waiting.exists)
        assert answer(workspace, "is_proved", request, gives_way=True, **given) is None
        assert answer(workspace, "is_proved", request, **given) is True
    waiter.join()
    assert answer(workspace, "is_proved", request, gives_way=True, **given) is True
