import pytest

from faultlens.core.base.errors import UserError, as_user_error


def test_another_librarys_failure_is_reworded():
    with pytest.raises(UserError, match=r"^Cannot read: bad$"), as_user_error(lambda error: f"Cannot read: {error}"):
        raise ValueError("bad")


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA out of memory")])
def test_a_lack_of_memory_is_not_blamed_on_the_input(error):
    with pytest.raises(type(error)), as_user_error(str, reword_ours=True):
        raise error


@pytest.mark.parametrize(("reword_ours", "message"), [(False, "first"), (True, "second")])
def test_our_own_error_is_reworded_only_on_request(reword_ours, message):
    with pytest.raises(UserError, match=message), as_user_error(lambda _: "second", reword_ours=reword_ours):
        raise UserError("first")
