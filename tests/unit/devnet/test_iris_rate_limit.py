from tollway.devnet.iris.behaviour import Behaviour, RateLimit


def test_the_thirty_sixth_request_in_a_second_starts_the_penalty():
    limit, behaviour = RateLimit(), Behaviour(penalty_seconds=300)

    assert all(limit.admits(n / 34.9, behaviour) for n in range(100))
    assert all(limit.admits(10 + n / 100, behaviour) for n in range(35))
    assert not limit.admits(10.9, behaviour)
    assert not limit.admits(310.8, behaviour)
    assert limit.admits(311, behaviour)
