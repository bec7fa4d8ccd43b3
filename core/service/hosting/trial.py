"""Loads a saved model in a new process, as the dashboard will, to see that it is still the caller's model.

`python -m faultlens.core.service.hosting.trial WORKSPACE` reads the settings as JSON, and prints the model's logits.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping

from faultlens.core.base import UserError, brief
from faultlens.core.service.hosting.handover import Handover, load
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner.loader import CallerInputs
from faultlens.core.studies.runner.provenance import same_answers, some_answers

_ADVICE = 'Put its class in a file, and give model="FILE.py:NAME", its weights, and trust_code=True.'


def require_same_model(handover: Handover, environment: Mapping[str, str]) -> None:
    """A class that can be imported is saved by its name, so what was patched or edited since would be lost."""
    if not handover.saved_model:
        return
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(handover.workspace.root)],
        input=json.dumps([handover.settings, handover.trusts_code]).encode(),
        capture_output=True,
        env=environment,
        check=False,
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"The dashboard's process cannot load this model. {cause} {_ADVICE}")
    if not same_answers(handover.answers, json.loads(done.stdout)):
        raise UserError(
            "In the dashboard's process this model gives other answers than here. Was its class patched, or its file "
            f"edited after it was imported? {_ADVICE}"
        )


def main(root: str) -> None:
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the model prints is no part of the reply
    settings, trusts_code = json.load(sys.stdin)
    try:
        subject = load(settings, Workspace(root), CallerInputs(trusted=trusts_code or (settings["model"],)))
        answers = some_answers(subject)
    except Exception as error:
        sys.exit(" ".join(str(error).split()) if isinstance(error, UserError) else brief(error))
    with reply:
        json.dump(answers, reply)


if __name__ == "__main__":
    main(sys.argv[1])
