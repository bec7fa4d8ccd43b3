"""The process that answers a page's short questions: `python -m faultlens.core.service.answerer WORKSPACE`."""

import os
import pickle
import sys
import traceback

from faultlens.core.base import UserError, brief
from faultlens.core.base.memory import lasting_objects, manage_memory
from faultlens.core.store.workspace import Workspace


def main(root: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a model prints goes to the log, not into a reply
    manage_memory()
    with lasting_objects():
        from faultlens.core.service.questions import answer

    while True:
        try:
            question, request, given = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        reply: tuple[object, str | None]
        try:
            reply = answer(Workspace(root), question, request, **given), None
        except UserError as error:
            reply = None, str(error)
        except Exception as error:
            traceback.print_exc()
            reply = None, f"This could not be worked out. {brief(error)}"
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1])
