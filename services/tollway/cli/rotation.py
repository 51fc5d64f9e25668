"""`tollway rotation`."""

from tollway.chains.channels import authorizer_setting, contract_of
from tollway.cli.common import Arguments, Commands, add_command, add_networks, networks_of
from tollway.cli.connections import open_rpc, operating
from tollway.cli.output import plain, print_json
from tollway.clock import wall_clock
from tollway.operations.rotation.status import rotation_of
from tollway.operations.rotation.views import KeyView


def register(commands: Commands) -> None:
    summary = "show where each key's rotation stands, and what to do next"
    add_networks(add_command(commands, "rotation", show, summary), "a network to show")


async def show(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        networks = networks_of(settings, arguments.network)
        contracts = {
            n.id: contract_of(n, rpc(n), wall_clock) for n in networks if authorizer_setting(n)
        }
        rotation = await rotation_of(database, networks, contracts, most_channels=None)
    if arguments.json:
        print_json(rotation)
        return 0
    for keys in rotation.items:
        roles = {"treasury": keys.treasuries, "gas": keys.gas_keys, "authorizer": keys.authorizers}
        for role, views in roles.items():
            for view in views:
                print(plain(f"{keys.network}  {role}  {view.address}  {view.standing}"))
                if view.is_unfinished:
                    _print_next(view)
    return 0


def _print_next(view: KeyView) -> None:
    lines = [view.summary, view.waits_for and f"It waits for {view.waits_for}."]
    for step in view.steps:
        lines += [step.text, step.command and f"  {step.command}"]
    for line in filter(None, lines):
        print(plain(f"  {line}"))
