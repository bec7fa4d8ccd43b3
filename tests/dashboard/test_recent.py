from faultlens.dashboard.server.recent import Recent


def test_the_values_last_asked_for_are_kept_even_if_empty():
    recent, made = Recent(2), []
    for key in "abacab":
        assert recent.get(key, lambda key=key: made.append(key) or []) == []
    assert made == list("abcb")
