from tests.stack.chaos.run import chaos, parse


async def test_nothing_is_lost_or_doubled_while_every_process_is_killed(tmp_path):
    options = parse(["--payments", "112", "--kills", "16", "--keyless-share", "0.25"])
    assert await chaos(tmp_path, options) == []
