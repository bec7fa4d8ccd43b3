"""Programs as `torch.export` writes them by default, for one batch size."""

import pytest
import torch
from helpers import Around, TinyTransformer, exactly_robust, linear_problem

import faultlens

pytestmark = pytest.mark.filterwarnings("ignore")
NETWORK, X, Y = linear_problem(shape=(3, 8, 8), count=21)


def exported(folder, network, *given, **named):
    torch.export.save(torch.export.export(network, given, named), folder / "m.pt2")
    return {"model": folder / "m.pt2", "trust_code": True}


def with_its_batch_size_written_in(x):
    return (x + torch.zeros(len(x), 1, 1, 1)).view(len(x), -1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batch", "before"), [(1, lambda x: x.view(len(x), -1)), (4, lambda x: x), (4, with_its_batch_size_written_in)]
)
def test_any_number_of_images_gets_the_exact_figure(batch, before, tmp_path):
    model = Around(NETWORK, before, lambda z: z.softmax(1))
    run = faultlens.generate(data=(X, Y), eps=0.01, **exported(tmp_path, model, X[:batch]))
    assert run.summary["broken"]["count"] == int((~exactly_robust(NETWORK, X, Y, 0.01)).sum()) > 0


@pytest.mark.slow
def test_a_transformer_that_was_exported_with_a_keyword_gives_its_own_answers(tmp_path):
    network = TinyTransformer().eval()
    run = faultlens.check(data=(X, Y), **exported(tmp_path, network, x=X[:1]))
    assert run.table("images")["confidence"].tolist() == pytest.approx(network(X).softmax(1).amax(1).tolist(), abs=1e-5)


def test_a_program_for_one_image_is_proved_and_names_the_size_that_it_takes(tmp_path):
    flags = exported(tmp_path, NETWORK, X[:1])
    run = faultlens.certify(data=(X, Y), eps=0.01, options={"curve": False}, **flags)
    assert run.summary["proved"]["count"] == int(exactly_robust(NETWORK, X, Y, 0.01).sum())
    with pytest.raises(faultlens.UserError, match=r"exported for images of shape \(3, 8, 8\).*--resize 8x8"):
        faultlens.check(data=torch.rand(2, 3, 9, 9), **flags)
