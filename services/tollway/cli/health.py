"""`tollway health`."""

from tollway.cli.common import Arguments, Commands, add_command
from tollway.cli.connections import operating
from tollway.cli.output import plain, print_json, print_table
from tollway.clock import wall_clock


def register(commands: Commands) -> None:
    add_command(commands, "health", run, "say whether each network takes payments and pays out")


async def run(arguments: Arguments) -> int:
    """Exits with 1 if some network is stopped, or its readings are old."""
    from tollway.operations.health.remedies import remedies
    from tollway.operations.health.verdict import assess
    from tollway.operations.health.views import Condition

    async with operating(arguments) as (settings, database):
        report = await assess(database, settings, wall_clock())
    if arguments.json:
        print_json(report)
    else:
        print(f"{report.summary}\n")
        rows = ((each.network, each.takes_payments, each.pays_out) for each in report.networks)
        print_table(("NETWORK", "TAKES PAYMENTS", "PAYS OUT"), rows)
        untold = dict(remedies())
        for concern in report.concerns:
            said = f"{concern.count or ''} {concern.message}: {concern.detail or ''}"
            print(f"\n{plain(said.strip(': '))}")
            for step in untold.pop(concern.topic).steps if concern.topic in untold else ():
                print(f"  - {step}")
    return 0 if report.condition in (Condition.HEALTHY, Condition.ATTENTION) else 1
