import pytest
import torch

from faultlens.core.engine.runtime.devices import run_conditions

BACKENDS = torch.backends
SWITCHES = (BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul)


@pytest.mark.parametrize(
    "callers_own",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
        lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
    ],
)
def test_precision_is_full_a_model_may_read_it_and_the_callers_comes_back(callers_own):
    with run_conditions(torch.device("cpu"), 0):  # only so that the test leaves no setting behind
        BACKENDS.cudnn.allow_tf32 = True
        callers_own()
        before = [switch.fp32_precision for switch in SWITCHES]
        with run_conditions(torch.device("cpu"), 0):
            assert {switch.fp32_precision for switch in SWITCHES} == {"ieee"}
            with BACKENDS.cudnn.flags(enabled=False):
                assert torch.get_float32_matmul_precision() == "highest"
            assert not BACKENDS.cudnn.allow_tf32 and not BACKENDS.cuda.matmul.allow_tf32
        assert [switch.fp32_precision for switch in SWITCHES] == before
